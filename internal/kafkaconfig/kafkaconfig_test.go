package kafkaconfig

import (
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// topicWith returns a topic of three replicas that has the default settings, but for those in protobuf's text format.
func topicWith(t testing.TB, settings string) *arusv1.Topic {
	t.Helper()
	config := new(arusv1.TopicConfig)
	if err := prototext.Unmarshal([]byte(settings), config); err != nil {
		t.Fatal(err)
	}
	topic := &arusv1.Topic{Config: &arusv1.TopicConfig{
		Replicas: new(int32(3)), RetentionBytes: new(int64(0)), SegmentBytes: new(int64(1 << 30)), MaxRecordBytes: new(int32(1 << 20)),
	}}
	if config.Retention == nil {
		config.Retention = &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(7 * 24 * time.Hour)}}
	}
	proto.Merge(topic.Config, config)
	return topic
}

// apply changes a topic as the controller does.
func apply(topic *arusv1.Topic, change Change) error {
	err := change.Apply(topic)
	DropStale(topic)
	return err
}

func setting(name, value string) Change { return Change{Edits: []Edit{{Set, name, value}}} }

// overrides returns the configs that a topic sets, as NAME=VALUE.
func overrides(topic *arusv1.Topic) string {
	var set []string
	for _, e := range Describe(topic) {
		if e.Set {
			set = append(set, e.Name+"="+e.Value)
		}
	}
	return strings.Join(set, " ")
}

const untilAcked = "retention {until_acked: true} retention_bytes: 5000"

func TestAConfigChangesItsSettingAndIsReportedAsItWasSet(t *testing.T) {
	for _, c := range []struct{ name, value, settings string }{
		{"retention.ms", "86400500", "retention {age {seconds: 86400 nanos: 500000000}}"},
		{"retention.ms", "604800000", ""},
		{"retention.ms", "-1", "retention {forever: true}"},
		{"retention.ms", "9223372036854775807", "retention {forever: true}"},
		{"retention.ms", "0", "retention {age {seconds: 1}}"},
		{"retention.bytes", "1000", "retention_bytes: 1000"},
		{"retention.bytes", "0", "retention_bytes: 1"},
		{"retention.bytes", "-7", ""},
		{"segment.bytes", "52428800", "segment_bytes: 52428800"},
		{"segment.bytes", "2147483647", ""},
		{"max.message.bytes", "1048588", "max_record_bytes: 1048588"},
		{"min.insync.replicas", "1", ""},
		{"min.insync.replicas", "2", ""},
		{"cleanup.policy", "delete", ""},
		{"segment.ms", "1000", ""},
		{"leader.replication.throttled.replicas", "0:1,1:2", ""},
	} {
		topic := topicWith(t, "")
		if err := apply(topic, setting(c.name, c.value)); err != nil {
			t.Errorf("%s=%s: %v", c.name, c.value, err)
		}
		if !proto.Equal(topic.Config, topicWith(t, c.settings).Config) || overrides(topic) != c.name+"="+c.value {
			t.Errorf("%s=%s gave %v, reported as %q", c.name, c.value, topic.Config, overrides(topic))
		}
		err := apply(topic, Change{Edits: []Edit{{Op: Delete, Name: c.name}}})
		if err != nil || !proto.Equal(topic, topicWith(t, "")) {
			t.Errorf("deleting %s gave %v, %v", c.name, topic, err)
		}
	}
}

func TestBadEditsAreRefused(t *testing.T) {
	longList := "0:1"
	for i := int64(1); len(longList) < maxStoredBytes-10; i++ {
		longList += "," + text(i) + ":1"
	}
	for _, c := range []struct {
		settings string
		change   Change
		says     string
	}{
		{"", setting("retention.days", "1"), "not a topic config"},
		{"", setting("retention.ms", "-2"), "whole number from -1"},
		{"", setting("retention.ms", "1h"), "whole number"},
		{"", setting("max.message.bytes", "52428800"), "to 16777216"},
		{"", setting("min.cleanable.dirty.ratio", "NaN"), "from 0 to 1"},
		{"", setting("cleanup.policy", ""), "must have compact, delete or both"},
		{"", Change{Edits: []Edit{{Subtract, "cleanup.policy", "delete"}}}, "must have compact, delete or both"},
		{untilAcked, setting("cleanup.policy", "compact"), "until they are acked"},
		{"compact: true", Change{Replace: true}, "leaves out cleanup.policy"},
		{"", Change{Edits: []Edit{{Append, "segment.ms", "1"}}}, "only a list"},
		{"", setting("min.insync.replicas", "3"), "2 of the topic's 3"},
		{"", setting("unclean.leader.election.enable", "TRUE"), "never elected"},
		{"", setting("remote.storage.enable", "true"), "no tiered storage"},
		{"", setting("leader.replication.throttled.replicas", longList), "at most 2048 bytes"},
		{"", Change{Edits: make([]Edit, maxEdits+1)}, "too many"},
		{untilAcked, setting("retention.ms", "604800000"), "until they are acked"},
		{untilAcked, setting("retention.bytes", "-1"), "until they are acked"},
		{untilAcked, Change{Edits: []Edit{{Op: Delete, Name: "retention.ms"}}}, "until they are acked"},
		{"retention {forever: true}", Change{Replace: true}, "leaves out retention.ms"},
		{"retention {age {seconds: 604801}}", Change{Replace: true}, "leaves out retention.ms"},
	} {
		err := apply(topicWith(t, c.settings), c.change)
		if !errors.Is(err, errs.InvalidRequest) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want it to say %q", err, c.says)
		}
	}
}

// Tools write back every config, only the ones that are set, or only the ones that may be changed.
func TestWritingBackWhatWasReadChangesNoSetting(t *testing.T) {
	choices := []func(Entry) bool{
		func(Entry) bool { return true }, func(e Entry) bool { return e.Set }, func(e Entry) bool { return e.Set && !e.ReadOnly },
	}
	for _, settings := range []string{
		"", untilAcked, "retention {forever: true}", "retention {age {seconds: 1 nanos: 1}}", "retention {age {seconds: 31557600000}}",
		"replicas: 1 retention_bytes: 1 segment_bytes: 4096 max_record_bytes: 16777216",
	} {
		for _, chosen := range choices {
			topic, change := topicWith(t, settings), Change{Replace: true}
			for _, e := range Describe(topic) {
				if chosen(e) {
					change.Edits = append(change.Edits, Edit{Set, e.Name, e.Value})
				}
			}
			if err := apply(topic, change); err != nil || !proto.Equal(topic.Config, topicWith(t, settings).Config) {
				t.Errorf("%s became %v, %v", settings, topic.Config, err)
			}
		}
	}
}

func TestReplacingResetsTheOtherConfigs(t *testing.T) {
	topic := topicWith(t, "retention {age {seconds: 60}} retention_bytes: 9")
	topic.KafkaConfigs = map[string]string{"flush.ms": "1"}
	err := apply(topic, Change{Replace: true, Edits: []Edit{{Set, "preallocate", " True "}}})
	if err != nil || overrides(topic) != "preallocate=true" {
		t.Errorf("got %q, %v", overrides(topic), err)
	}
}

func TestListsAreAppendedToAndSubtractedFrom(t *testing.T) {
	const name = "follower.replication.throttled.replicas"
	topic := topicWith(t, "")
	err := apply(topic, Change{Edits: []Edit{{Append, name, "0:1, 1:1"}, {Append, name, "1:1,2:1"}, {Subtract, name, "0:1,7:7"}}})
	if err != nil || overrides(topic) != name+"=1:1,2:1" {
		t.Errorf("got %q, %v", overrides(topic), err)
	}
}

func TestAStoredConfigIsDroppedOnceItIsNotInForce(t *testing.T) {
	topic := topicWith(t, "replicas: 1")
	if err := apply(topic, Change{Edits: []Edit{{Set, "min.insync.replicas", "3"}, {Set, "retention.ms", "-1"}, {Set, "flush.ms", "1"}}}); err != nil {
		t.Fatal(err)
	}
	topic.Config = topicWith(t, "retention {age {seconds: 60}}").Config
	DropStale(topic)
	if got := overrides(topic); got != "flush.ms=1 retention.ms=60000" || len(topic.KafkaConfigs) != 1 {
		t.Errorf("got %q, and %v is stored", got, topic.KafkaConfigs)
	}
}

// MirrorMaker sends such a change for a topic of Kafka 3, which has configs that Kafka 4 has dropped.
func TestDeletingAnUnknownConfigDoesNotFailTheChange(t *testing.T) {
	topic := topicWith(t, "")
	err := apply(topic, Change{Edits: []Edit{{Delete, "message.format.version", ""}, {Set, "retention.ms", "60000"}}})
	if got := overrides(topic); err != nil || got != "retention.ms=60000" {
		t.Fatalf("the topic has the configs %q, after the error %v", got, err)
	}
}
