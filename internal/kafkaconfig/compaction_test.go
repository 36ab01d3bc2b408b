package kafkaconfig

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/topicconfig"
)

// edits sets each name=value.
func edits(text string) (c Change) {
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		c.Edits = append(c.Edits, Edit{Set, name, value})
	}
	return c
}

func TestRetentionAppliesOnlyUnderAPolicyWithDelete(t *testing.T) {
	const forEver, aSecond = "compact: true retention {forever: true}", "compact: true retention {age {seconds: 1}}"
	for _, c := range []struct {
		from     string
		requests []string
		want     string
	}{
		{"", []string{"cleanup.policy=compact"}, forEver},
		{"", []string{"cleanup.policy=compact retention.ms=1000 retention.bytes=5"}, forEver},
		{"", []string{"retention.ms=1000 retention.bytes=5 cleanup.policy=compact"}, forEver},
		{"", []string{"cleanup.policy=compact", "retention.ms=1000"}, forEver},
		{forEver, []string{"retention.ms=1000"}, forEver},
		{"", []string{"cleanup.policy=compact,delete"}, "compact: true"},
		{"", []string{"cleanup.policy=delete,compact retention.ms=1000"}, aSecond},
		{"", []string{"cleanup.policy=compact,delete retention.ms=-1", "retention.ms=1000"}, aSecond},
		{"", []string{"cleanup.policy=compact retention.ms=1000", "cleanup.policy=compact,delete"}, aSecond},
		{"", []string{"cleanup.policy=compact", "cleanup.policy=delete"}, "compact: false retention {forever: true}"},
		{"", []string{"cleanup.policy=compact delete.retention.ms=100"}, forEver + " tombstone_retention {nanos: 100000000}"},
	} {
		topic := topicWith(t, c.from)
		for _, request := range c.requests {
			if err := apply(topic, edits(request)); err != nil {
				t.Fatalf("%q: %v", c.requests, err)
			}
			for _, e := range edits(request).Edits {
				if got := valueOf(topic, e.Name); got != e.Value {
					t.Errorf("%q: %s is reported as %s", c.requests, e.Name, got)
				}
			}
		}
		if !proto.Equal(topic.Config, topicWith(t, c.want).Config) {
			t.Errorf("%q gave %v, want %s", c.requests, topic.Config, c.want)
		}
	}
}

func TestKafkasConfigsTuneCompaction(t *testing.T) {
	topic := topicWith(t, "")
	change := edits("cleanup.policy=compact delete.retention.ms=1 min.cleanable.dirty.ratio=0.25 segment.ms=2 min.compaction.lag.ms=3 max.compaction.lag.ms=4")
	if err := apply(topic, change); err != nil {
		t.Fatal(err)
	}
	const ms = time.Millisecond
	if got, want := *Compaction(topic), (topicconfig.Compaction{TombstoneAge: ms, DirtyRatio: 0.25, SegmentAge: 2 * ms, MinLag: 3 * ms, MaxLag: 4 * ms}); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}
