package controller

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

const (
	maxTopicPartitions = 10_000
	minSegmentBytes    = 4 << 10
	maxSegmentBytes    = 1 << 30
	minRecordBytes     = 1 << 10
)

func defaults(replicas int32) *arusv1.TopicConfig {
	return &arusv1.TopicConfig{
		Partitions:     new(int32(1)),
		Replicas:       &replicas,
		Partitioner:    arusv1.Partitioner_PARTITIONER_MURMUR2.Enum(),
		Retention:      &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: durationpb.New(7 * 24 * time.Hour)}},
		RetentionBytes: new(int64(0)),
		SegmentBytes:   new(int64(maxSegmentBytes)),
		MaxRecordBytes: new(int32(batch.DefaultMaxRecordBytes)),
	}
}

// overlay returns a config that takes each setting from top if it is set there, and otherwise from base.
func overlay(base, top *arusv1.TopicConfig) *arusv1.TopicConfig {
	top = cmp.Or(top, base)
	return &arusv1.TopicConfig{
		Partitions:     cmp.Or(top.Partitions, base.Partitions),
		Replicas:       cmp.Or(top.Replicas, base.Replicas),
		Partitioner:    cmp.Or(top.GetPartitioner(), base.GetPartitioner()).Enum(),
		Retention:      cmp.Or(top.Retention, base.Retention),
		RetentionBytes: cmp.Or(top.RetentionBytes, base.RetentionBytes),
		SegmentBytes:   cmp.Or(top.SegmentBytes, base.SegmentBytes),
		MaxRecordBytes: cmp.Or(top.MaxRecordBytes, base.MaxRecordBytes),
	}
}

func check(c *arusv1.TopicConfig) error {
	invalid, age := errs.InvalidRequest.New, c.GetRetention().GetAge()
	switch {
	case c.GetPartitions() < 1 || c.GetPartitions() > maxTopicPartitions:
		return invalid("a topic has from 1 to %d partitions, not %d", maxTopicPartitions, c.GetPartitions())
	case arusv1.Partitioner_name[int32(c.GetPartitioner())] == "":
		return invalid("partitioner %d is unknown; use murmur2 or java-hashcode", c.GetPartitioner())
	case !c.GetRetention().GetForever() && !c.GetRetention().GetUntilAcked() && (age.CheckValid() != nil || age.AsDuration() < time.Second):
		return invalid("retention must be forever, until acked, or a valid duration of at least a second")
	case c.GetRetentionBytes() < 0:
		return invalid("retention bytes must be positive, or 0 for no limit, not %d", c.GetRetentionBytes())
	case c.GetSegmentBytes() < minSegmentBytes || c.GetSegmentBytes() > maxSegmentBytes:
		return invalid("segment bytes must be from 4 KiB to 1 GiB, not %d", c.GetSegmentBytes())
	case c.GetMaxRecordBytes() < minRecordBytes || c.GetMaxRecordBytes() > batch.MaxRecordBytes:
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
