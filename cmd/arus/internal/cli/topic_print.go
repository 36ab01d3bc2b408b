package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/arusmq/arus/cmd/arus/internal/cli/flagval"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/replication/replica"
)

type topicObject struct {
	Name             string   `json:"name"`
	ID               string   `json:"id"`
	Partitions       int32    `json:"partitions"`
	Replicas         int32    `json:"replicas"`
	Partitioner      string   `json:"partitioner"`
	RetentionSeconds *float64 `json:"retention_seconds"` // null is forever, or until acked
	UntilAcked       bool     `json:"until_acked"`
	RetentionBytes   int64    `json:"retention_bytes"`
	SegmentBytes     int64    `json:"segment_bytes"`
	MaxRecordBytes   int32    `json:"max_record_bytes"`

	// These two are left out unless the topic is compacted.
	Compact                   bool     `json:"compact,omitempty"`
	TombstoneRetentionSeconds *float64 `json:"tombstone_retention_seconds,omitempty"`

	KafkaConfigs map[string]string `json:"kafka_configs,omitempty"`
}

func topicObjectOf(topic *arusv1.Topic) topicObject {
	config := topic.GetConfig()
	o := topicObject{
		Name:           topic.GetName(),
		ID:             topic.GetId(),
		Partitions:     config.GetPartitions(),
		Replicas:       config.GetReplicas(),
		Partitioner:    partitionerName(config),
		UntilAcked:     config.GetRetention().GetUntilAcked(),
		RetentionBytes: config.GetRetentionBytes(),
		SegmentBytes:   config.GetSegmentBytes(),
		MaxRecordBytes: config.GetMaxRecordBytes(),
		KafkaConfigs:   topic.GetKafkaConfigs(),
	}
	if age := config.GetRetention().GetAge(); age != nil {
		o.RetentionSeconds = new(seconds(age))
	}
	if config.GetCompact() {
		o.Compact, o.TombstoneRetentionSeconds = true, new(seconds(config.GetTombstoneRetention()))
	}
	return o
}

type partitionObject struct {
	Partition   int32    `json:"partition"`
	Leader      uint64   `json:"leader"`
	StartOffset *int64   `json:"start_offset"` // These three are null while the partition is offline.
	EndOffset   *int64   `json:"end_offset"`
	Bytes       *int64   `json:"bytes"`
	Error       *string  `json:"error"`
	Replicas    []uint64 `json:"replicas"`
	InSync      []uint64 `json:"in_sync"`
	Leaving     []uint64 `json:"leaving"`

	CompactedOffset  int64 `json:"compacted_offset,omitempty"`
	UncompactedBytes int64 `json:"uncompacted_bytes,omitempty"`
	Scheduled        int64 `json:"scheduled,omitempty"`

	HeldBack *heldBackObject `json:"held_back,omitempty"`
}

type heldBackObject struct {
	Offset   int64  `json:"offset"`
	Producer string `json:"producer"`
	Since    string `json:"since"`
}

func partitionObjectOf(p *arusv1.PartitionStatus) partitionObject {
	o := partitionObject{
		Partition: p.GetPartition(),
		Leader:    p.GetLeader(),
		Error:     messageOf(p.GetError()),
		Replicas:  idArray(p.GetReplicas()),
		InSync:    idArray(p.GetInSync()),
		Leaving:   idArray(p.GetLeaving()),

		CompactedOffset:  p.GetCompactedOffset(),
		UncompactedBytes: p.GetUncompactedBytes(),
		Scheduled:        p.GetScheduled(),
	}
	if !isOffline(p) {
		o.StartOffset = new(p.GetStartOffset())
		o.EndOffset = new(p.GetEndOffset())
		o.Bytes = new(p.GetBytes())
	}
	if by := p.GetHeldBack(); by != nil {
		o.HeldBack = &heldBackObject{by.GetOffset(), by.GetProducer(), timeText(by.GetSince())}
	}
	return o
}

// isOffline reports whether a partition has no leader. Only a leader knows its offsets and its size.
func isOffline(p *arusv1.PartitionStatus) bool { return p.GetLeader() == 0 }

func countOffline(partitions []*arusv1.PartitionStatus) (count int) {
	for _, p := range partitions {
		if isOffline(p) {
			count++
		}
	}
	return count
}

func countScheduled(partitions []*arusv1.PartitionStatus) (count int64) {
	for _, p := range partitions {
		count += p.GetScheduled()
	}
	return count
}

func partitionerName(config *arusv1.TopicConfig) string {
	for name, partitioner := range partitioners {
		if partitioner == config.GetPartitioner() {
			return name
		}
	}
	return config.GetPartitioner().String()
}

func retentionText(config *arusv1.TopicConfig) string {
	text := "forever"
	if age := config.GetRetention().GetAge(); age != nil {
		text = flagval.FormatDuration(age.AsDuration())
	} else if config.GetRetention().GetUntilAcked() {
		text = "until-acked"
	}
	if config.GetRetentionBytes() > 0 {
		text += ", " + ui.Bytes(config.GetRetentionBytes())
	}
	return text
}

var topicListing = listing[*arusv1.Topic]{
	titles: []any{"NAME", "PARTITIONS", "REPLICAS", "RETENTION", "PARTITIONER"},
	row: func(t *arusv1.Topic) []any {
		config := t.GetConfig()
		retention := retentionText(config)
		if config.GetCompact() {
			retention += ", compacted"
		}
		return []any{t.GetName(), config.GetPartitions(), config.GetReplicas(), retention, partitionerName(config)}
	},
	object: func(t *arusv1.Topic) any { return topicObjectOf(t) },
	empty:  "There are no topics. Make one with `arus topic create NAME`.",
}

func (a *app) printTopic(described *arusv1.DescribeTopicResponse) error {
	topic, config := described.GetTopic(), described.GetTopic().GetConfig()
	if a.json() {
		return a.printJSON(struct {
			topicObject
			PartitionStatus []partitionObject `json:"partition_status"`
			Holds           []holdObject      `json:"holds"`
			HoldsError      *string           `json:"holds_error"`
		}{
			topicObjectOf(topic), mapped(described.GetPartitions(), partitionObjectOf),
			mapped(described.GetHolds(), holdObjectOf), messageOf(described.GetHoldsError()),
		})
	}
	table := ui.NewTable(a.stdout)
	table.Row("Name", topic.GetName())
	table.Row("Id", topic.GetId())
	table.Row("Replicas", config.GetReplicas())
	table.Row("Partitioner", partitionerName(config))
	table.Row("Retention", retentionText(config))
	if config.GetCompact() {
		table.Row("Compacted", compactionText(config, described.GetPartitions()))
	}
	table.Row("Segment", segmentText(config))
	table.Row("Max record", ui.Bytes(config.GetMaxRecordBytes()))
	for _, name := range slices.Sorted(maps.Keys(topic.GetKafkaConfigs())) {
		table.Row("Kafka config", name+"="+topic.GetKafkaConfigs()[name])
	}
	if count := countScheduled(described.GetPartitions()); count > 0 {
		table.Row("Scheduled", ui.Count(count, "record"))
	}
	holdRows(table, described)
	table.Row()
	table.Row("PARTITION", "START", "END", "SIZE", "LEADER", "REPLICAS", "IN SYNC", "STATE")
	for _, p := range described.GetPartitions() {
		var start, end, size any = "?", "?", "?"
		if !isOffline(p) {
			start, end, size = p.GetStartOffset(), p.GetEndOffset(), ui.Bytes(p.GetBytes())
		}
		table.Row(p.GetPartition(), start, end, size,
			idText(p.GetLeader()), idList(p.GetReplicas()), idList(p.GetInSync()), partitionState(p, config))
	}
	return table.Flush()
}

func partitionState(p *arusv1.PartitionStatus, config *arusv1.TopicConfig) string {
	state := replicaState(p, config)
	if by := p.GetHeldBack(); by != nil {
		state += fmt.Sprintf(", held back at %d by a transaction of %s for %s",
			by.GetOffset(), cmp.Or(by.GetProducer(), "another producer"), since(by.GetSince().AsTime()))
	}
	return state
}

func replicaState(p *arusv1.PartitionStatus, config *arusv1.TopicConfig) string {
	switch {
	case p.GetError() != nil:
		return p.GetError().GetMessage()
	case len(p.GetInSync()) < int(config.GetReplicas()):
		return "under-replicated"
	case len(p.GetLeaving()) > 0:
		return "moving off " + idList(p.GetLeaving())
	}
	return "ok"
}

func segmentText(config *arusv1.TopicConfig) string {
	limit := replica.RetentionOf(&arusv1.Topic{Config: config}).SegmentLimit()
	if limit == config.GetSegmentBytes() {
		return ui.Bytes(limit)
	}
	reason := "acks free"
	if config.GetCompact() {
		reason = "compaction frees"
	}
	return fmt.Sprintf("%s, not the %s of its setting, so that %s the disk sooner", ui.Bytes(limit), ui.Bytes(config.GetSegmentBytes()), reason)
}

// recordsInOffsets gives a count of a topic's offsets as a count of its records.
func recordsInOffsets(offsets int64, mayHaveHoles bool) string {
	if mayHaveHoles && offsets > 0 {
		return "up to " + ui.Count(offsets, "record")
	}
	return ui.Count(offsets, "record")
}
