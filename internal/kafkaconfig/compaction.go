package kafkaconfig

import (
	"math"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/topicconfig"
)

const (
	cleanupPolicy    = "cleanup.policy"
	dirtyRatio       = "min.cleanable.dirty.ratio"
	minCompactionLag = "min.compaction.lag.ms"
	maxCompactionLag = "max.compaction.lag.ms"
	segmentMs        = "segment.ms"

	// compactOnly is the policy under which Kafka keeps retention.ms and retention.bytes, but does not apply them. Arus
	// stores them too, and its own settings then have no retention.
	compactOnly = "compact"
)

var ofCompaction = []definition{
	{
		name: cleanupPolicy, format: list(oneOf("delete", "compact")), fallback: "delete", get: getPolicy, set: setPolicy,
		doc: "With compact, only the last record of each key is kept. With delete, retention.ms and retention.bytes apply.",
	},
	{
		name: "delete.retention.ms", format: long(0), fallback: text(topicconfig.DefaultTombstoneAge.Milliseconds()),
		get: getTombstoneAge, set: setTombstoneAge,
		doc: "How long a tombstone is kept, at least, after every replica has removed the older records of its key.",
	},
	{name: dirtyRatio, format: ratio, fallback: "0.5", doc: "The share of a compacted log that must be new for a compaction to begin."},
	{name: minCompactionLag, format: long(0), fallback: "0", doc: "No record is compacted until it is this old, by the broker's time."},
	{
		name: maxCompactionLag, format: long(1), fallback: text(topicconfig.DefaultMaxCompactionLag.Milliseconds()),
		doc: "A compaction begins once a record has waited this long for one.",
	},
	{
		name: segmentMs, format: long(1), fallback: "604800000",
		doc: "In a compacted topic, the active segment may be compacted once its first record is this old. It has no other effect.",
	},
}

// Compaction returns when a topic's records are compacted, or nil if they are not.
func Compaction(topic *arusv1.Topic) *topicconfig.Compaction {
	if !topic.GetConfig().GetCompact() {
		return nil
	}
	share, _ := strconv.ParseFloat(valueOf(topic, dirtyRatio), 64) // The value has been checked.
	return &topicconfig.Compaction{
		TombstoneAge: topic.GetConfig().GetTombstoneRetention().AsDuration(),
		DirtyRatio:   share,
		SegmentAge:   duration(valueOf(topic, segmentMs)),
		MinLag:       duration(valueOf(topic, minCompactionLag)),
		MaxLag:       duration(valueOf(topic, maxCompactionLag)),
	}
}

func valueOf(topic *arusv1.Topic, name string) string {
	d, _ := find(name)
	return d.valueIn(topic)
}

// duration converts milliseconds. Any value over 100 years counts as that.
func duration(millis string) time.Duration {
	const longest = 100 * 365 * 24 * time.Hour
	return time.Duration(min(number(millis), longest.Milliseconds())) * time.Millisecond
}

func getPolicy(c *arusv1.TopicConfig) string {
	switch {
	case !c.GetCompact():
		return "delete"
	case c.GetRetention().GetForever() && c.GetRetentionBytes() == 0:
		return compactOnly
	}
	return "compact,delete"
}

func setPolicy(c *arusv1.TopicConfig, value string) error {
	switch {
	case value == "":
		return invalid("it must have compact, delete or both; to keep every record, set retention.ms to -1")
	case value == compactOnly && c.GetRetention().GetUntilAcked():
		return errUntilAcked
	case value == compactOnly:
		c.Retention, c.RetentionBytes = &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}, new(int64(0))
	}
	if compact := slices.Contains(itemsOf(value), "compact"); compact != c.GetCompact() {
		c.Compact = &compact
	}
	return nil
}

func getTombstoneAge(c *arusv1.TopicConfig) string {
	if c.GetTombstoneRetention() == nil {
		return text(topicconfig.DefaultTombstoneAge.Milliseconds())
	}
	return text(int64(math.Ceil(c.GetTombstoneRetention().AsDuration().Seconds() * 1000)))
}

func setTombstoneAge(c *arusv1.TopicConfig, value string) error {
	if value != getTombstoneAge(c) {
		c.TombstoneRetention = durationpb.New(duration(value))
	}
	return nil
}

// isRetention reports whether a config has no effect under the policy compactOnly.
func isRetention(name string) bool { return name == retentionMs || name == retentionBytes }

// applyPolicy makes a topic's retention agree with its cleanup.policy, whatever the order in which its configs were edited.
func applyPolicy(topic *arusv1.Topic, wasCompactOnly bool) error {
	stored, c := topic.GetKafkaConfigs(), topic.GetConfig()
	if stored[cleanupPolicy] == compactOnly {
		return setPolicy(c, compactOnly)
	}
	for name, value := range stored {
		if d, _ := find(name); wasCompactOnly && isRetention(name) {
			if err := d.set(c, value); err != nil {
				return err
			}
		}
	}
	return nil
}
