// Package kafkaconfig translates between a topic's settings and Kafka's topic configs. Of this module it calls only gen
// and other leaves.
//
// A topic stores the configs that Kafka's clients have set, as they set them. Some of those also stand for a setting in
// its TopicConfig, which is what the broker acts on. When that setting is changed by other means, the stored config is
// dropped. So a stored config is always in force, except for retention under the policy that only compacts.
package kafkaconfig

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

const (
	// maxStoredBytes bounds the names and values that one topic stores. Every config fits at once, with a usual value.
	maxStoredBytes = 2 << 10
	// maxEdits bounds one change.
	maxEdits = 100
)

var invalid = errs.InvalidRequest.New

// An Entry is one config of a topic.
type Entry struct {
	Name, Value string
	Type        Type
	// Default is the value of a topic that does not set the config. Set means that this topic does.
	Default string
	Set     bool
	// ReadOnly means that any other value is refused.
	ReadOnly bool
	// Doc says what the config does here.
	Doc string
}

// Describe returns all of a topic's configs, in the order of their names.
func Describe(topic *arusv1.Topic) []Entry {
	config := topic.GetConfig()
	entries := make([]Entry, len(definitions))
	for i, d := range definitions {
		e := Entry{Name: d.name, Value: d.valueIn(topic), Type: d.kind, Default: d.defaultIn(config), ReadOnly: d.lockedIn(config), Doc: d.doc}
		_, stored := topic.GetKafkaConfigs()[d.name]
		e.Set = stored || e.Value != e.Default
		if e.ReadOnly {
			e.Doc = untilAckedDoc
		}
		entries[i] = e
	}
	return entries
}

// An Op is what an Edit does. The numbers are Kafka's.
type Op int8

// The operations. Append and Subtract are for lists.
const (
	Set Op = iota
	Delete
	Append
	Subtract
)

// An Edit changes one config.
type Edit struct {
	Op          Op
	Name, Value string
}

// A Change is edits that are made together, in order.
type Change struct {
	Edits []Edit
	// Replace also deletes every config that no edit names.
	Replace bool
}

// Apply changes a topic's settings and its stored configs. After an error, the topic must be discarded.
func (c Change) Apply(topic *arusv1.Topic) error {
	if len(c.Edits) > maxEdits {
		return invalid("a topic has %d configs, so %d edits are too many", len(definitions), len(c.Edits))
	}
	// The policy is stored before the edits, since setting retention.ms would otherwise change what it is reported as.
	wasCompactOnly := (len(c.Edits) > 0 || c.Replace) && valueOf(topic, cleanupPolicy) == compactOnly
	if wasCompactOnly {
		store(topic, cleanupPolicy, compactOnly)
	}
	for _, e := range c.Edits {
		if err := e.apply(topic); err != nil {
			return err
		}
	}
	if c.Replace {
		if err := c.deleteUnnamed(topic); err != nil {
			return err
		}
	}
	if len(c.Edits) > 0 {
		if err := applyPolicy(topic, wasCompactOnly); err != nil {
			return err
		}
	}
	size := 0
	for name, value := range topic.GetKafkaConfigs() {
		size += len(name) + len(value)
	}
	if size > maxStoredBytes {
		return invalid("a topic stores at most %d bytes of configs, not %d", maxStoredBytes, size)
	}
	return nil
}

// deleteUnnamed returns the configs that no edit names to their defaults. It fails if that would shorten retention or end
// compaction, because callers often do not expect a request about one config to reset the others.
func (c Change) deleteUnnamed(topic *arusv1.Topic) error {
	for _, d := range definitions {
		named := slices.ContainsFunc(c.Edits, func(e Edit) bool { return e.Name == d.name })
		if named || d.lockedIn(topic.GetConfig()) {
			continue
		}
		if d.name == cleanupPolicy && topic.GetConfig().GetCompact() {
			return invalid("the request replaces all configs and leaves out cleanup.policy, which would end the topic's compaction; " +
				"include cleanup.policy, or use IncrementalAlterConfigs")
		}
		if d.name == retentionMs && keepsLongerThanDefault(topic.GetConfig()) && valueOf(topic, cleanupPolicy) != compactOnly {
			return invalid("the request replaces all configs and leaves out retention.ms, which would go from %s to the default of %s "+
				"and delete records; include retention.ms, or use IncrementalAlterConfigs", d.valueIn(topic), d.fallback)
		}
		if err := (Edit{Op: Delete, Name: d.name}).apply(topic); err != nil {
			return err
		}
	}
	return nil
}

func (e Edit) apply(topic *arusv1.Topic) error {
	d, known := find(e.Name)
	// As in Kafka, any name may be deleted. MirrorMaker deletes every config that its source topic leaves at the default,
	// and a source that runs another release has other configs.
	if !known && e.Op == Delete {
		return nil
	}
	if !known {
		return invalid("%.64q is not a topic config", e.Name)
	}
	value, err := e.result(d, topic)
	if err == nil {
		err = d.enforce(topic, value)
	}
	if err != nil {
		return invalid("%s cannot be %.64q: %v", d.name, value, err)
	}
	if e.Op == Delete {
		delete(topic.KafkaConfigs, d.name)
		return nil
	}
	store(topic, d.name, value)
	return nil
}

func store(topic *arusv1.Topic, name, value string) {
	if topic.KafkaConfigs == nil {
		topic.KafkaConfigs = map[string]string{}
	}
	topic.KafkaConfigs[name] = value
}

// result returns the value that an edit gives its config, and whether that is a valid one.
func (e Edit) result(d definition, topic *arusv1.Topic) (string, error) {
	switch {
	case e.Op == Delete:
		return d.defaultIn(topic.GetConfig()), nil
	case len(e.Value) > maxStoredBytes:
		return e.Value, invalid("it has more than %d bytes", maxStoredBytes)
	case e.Op == Set:
		return d.parse(e.Value)
	case d.kind != List:
		return e.Value, invalid("only a list can be appended to or subtracted from")
	}
	items, given := itemsOf(d.valueIn(topic)), itemsOf(e.Value)
	if e.Op == Append {
		items = append(items, given...)
	} else {
		items = slices.DeleteFunc(items, func(item string) bool { return slices.Contains(given, item) })
	}
	return d.parse(strings.Join(items, ","))
}

// DropStale removes the stored configs that no longer agree with a topic's settings.
func DropStale(topic *arusv1.Topic) {
	retentionUnused := topic.GetKafkaConfigs()[cleanupPolicy] == compactOnly && getPolicy(topic.GetConfig()) == compactOnly
	maps.DeleteFunc(topic.GetKafkaConfigs(), func(name, value string) bool {
		d, _ := find(name)
		if d.set == nil || retentionUnused && isRetention(name) {
			return false
		}
		changed := proto.CloneOf(topic.GetConfig())
		return d.set(changed, value) != nil || !proto.Equal(changed, topic.GetConfig())
	})
}

// RecordLimit returns the size of the largest record that a Kafka producer may send, before compression.
func RecordLimit(topic *arusv1.Topic) int {
	limit := int(topic.GetConfig().GetMaxRecordBytes())
	if value, stored := topic.GetKafkaConfigs()[maxDecompressed]; stored {
		return min(limit, int(number(value)))
	}
	return limit
}

// UsesAppendTime reports whether the records of Kafka's producers get the time of their append in place of their own.
func UsesAppendTime(topic *arusv1.Topic) bool {
	return topic.GetKafkaConfigs()[timestampType] == "LogAppendTime"
}

// TimestampLimits returns how many milliseconds before and after the broker's time a Kafka producer's timestamps may be.
// limited is false if any timestamp is allowed.
func TimestampLimits(topic *arusv1.Topic) (before, after int64, limited bool) {
	limit := func(name string) int64 {
		value, stored := topic.GetKafkaConfigs()[name]
		if !stored {
			return unlimited
		}
		return number(value)
	}
	before, after = limit(timestampBeforeMax), limit(timestampAfterMax)
	return before, after, before != unlimited || after != unlimited
}

// number returns the integer in a value that has been checked.
func number(value string) int64 {
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

func text[T int32 | int64](n T) string { return strconv.FormatInt(int64(n), 10) }
