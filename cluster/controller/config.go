package controller

import (
	"cmp"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/topicconfig"
)

// TopicDefaults returns the settings that a new topic gets in a cluster of these brokers.
func TopicDefaults(brokers []*stored.Broker) *arusv1.TopicConfig {
	staying := 0
	for _, b := range brokers {
		if stays(b) {
			staying++
		}
	}
	return defaults(defaultReplicas(staying))
}

func defaultReplicas(brokers int) int32 { return int32(min(3, max(1, brokers))) }

func defaults(replicas int32) *arusv1.TopicConfig {
	return &arusv1.TopicConfig{
		Partitions:     new(int32(1)),
		Replicas:       &replicas,
		Partitioner:    arusv1.Partitioner_PARTITIONER_MURMUR2.Enum(),
		Retention:      &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(topicconfig.DefaultAge)}},
		RetentionBytes: new(int64(0)),
		SegmentBytes:   new(int64(topicconfig.MaxSegmentBytes)),
		MaxRecordBytes: new(int32(batch.DefaultMaxRecordBytes)),
	}
}

// overlay returns a config that takes each setting from top if it is set there, and otherwise from base. If top turns
// compaction on, base's retention and size limit are dropped, so that they delete no key's last record.
func overlay(base, top *arusv1.TopicConfig) *arusv1.TopicConfig {
	top = cmp.Or(top, base)
	if top.GetCompact() && !base.GetCompact() {
		base = overlay(base, &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}, RetentionBytes: new(int64(0))})
	}
	return &arusv1.TopicConfig{
		Partitions:     cmp.Or(top.Partitions, base.Partitions),
		Replicas:       cmp.Or(top.Replicas, base.Replicas),
		Partitioner:    cmp.Or(top.GetPartitioner(), base.GetPartitioner()).Enum(),
		Retention:      cmp.Or(top.Retention, base.Retention),
		RetentionBytes: cmp.Or(top.RetentionBytes, base.RetentionBytes),
		SegmentBytes:   cmp.Or(top.SegmentBytes, base.SegmentBytes),
		MaxRecordBytes: cmp.Or(top.MaxRecordBytes, base.MaxRecordBytes),

		Compact:            cmp.Or(top.Compact, base.Compact),
		TombstoneRetention: cmp.Or(top.TombstoneRetention, base.TombstoneRetention),
	}
}

// completeCompaction sets both settings of compaction if the topic is compacted or has a tombstone retention, and otherwise neither.
func completeCompaction(c *arusv1.TopicConfig) {
	switch {
	case c.TombstoneRetention != nil:
		c.Compact = new(c.GetCompact())
	case c.GetCompact():
		c.TombstoneRetention = durationpb.New(topicconfig.DefaultTombstoneAge)
	default:
		c.Compact = nil
	}
}

func check(c *arusv1.TopicConfig) error {
	invalid, age := errs.InvalidRequest.New, c.GetRetention().GetAge()
	switch {
	case c.GetPartitions() < 1 || c.GetPartitions() > topicconfig.MaxPartitions:
		return invalid("a topic has from 1 to %d partitions, not %d", topicconfig.MaxPartitions, c.GetPartitions())
	case arusv1.Partitioner_name[int32(c.GetPartitioner())] == "":
		return invalid("partitioner %d is unknown; use murmur2 or java-hashcode", c.GetPartitioner())
	case !c.GetRetention().GetForever() && !c.GetRetention().GetUntilAcked() && (age.CheckValid() != nil || age.AsDuration() < topicconfig.MinAge):
		return invalid("retention must be forever, until acked, or a valid duration of at least a second")
	case c.TombstoneRetention != nil && (c.TombstoneRetention.CheckValid() != nil || c.TombstoneRetention.AsDuration() < 0):
		return invalid("tombstone retention must be a valid duration of 0 or more")
	case c.GetRetentionBytes() < 0:
		return invalid("retention bytes must be positive, or 0 for no limit, not %d", c.GetRetentionBytes())
	case c.GetSegmentBytes() < topicconfig.MinSegmentBytes || c.GetSegmentBytes() > topicconfig.MaxSegmentBytes:
		return invalid("segment bytes must be from 4 KiB to 1 GiB, not %d", c.GetSegmentBytes())
	case c.GetMaxRecordBytes() < topicconfig.MinRecordBytes || c.GetMaxRecordBytes() > batch.MaxRecordBytes:
		return invalid("the record limit must be from 1 KiB to 16 MiB, not %d bytes", c.GetMaxRecordBytes())
	}
	return nil
}

func checkChange(old, updated *arusv1.TopicConfig) error {
	switch {
	case updated.GetPartitions() < old.GetPartitions():
		return errs.InvalidRequest.New("the topic has %d partitions, and they can only be added to", old.GetPartitions())
	case updated.GetPartitioner() != old.GetPartitioner():
		return errs.InvalidRequest.New("a topic's partitioner cannot change, since that would reorder its keys; make a new topic")
	}
	return nil
}
