package arus

import (
	"context"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A tableScan is one reading of a table's topic. It loads the records up to the ends that the partitions had when it
// opened, and then follows them. Its other job is to notice when it may have missed a tombstone, which would leave a
// deleted key in the table:
//
//   - Past those ends, any offset that it skips may have been a tombstone. See outdated.
//   - Before them, holes are normal. A tombstone matters there only if it was removed during the load, after the scan had
//     read an older value of its key. See overtaken.
type tableScan struct {
	client  *Client
	reader  *Reader
	began   time.Time
	before  *arusv1.DescribeTopicResponse // the topic just before the reader opened
	cursors map[int32]*cursor             // for the partitions that the reader opened with
	behind  int                           // how many of them have yet to reach their ends
	sawGap  bool

	// outdated is set when the scan skips an offset past the ends. It is also set by a record of a new partition: keys
	// have then moved, and only a load puts a key's records from several partitions in order.
	outdated bool
}

// openTableScan begins a scan of the topic that has this name and this id.
func (c *Client) openTableScan(ctx context.Context, topic, topicID string) (*tableScan, error) {
	s := &tableScan{client: c, began: time.Now(), cursors: map[int32]*cursor{}}
	var err error
	if s.before, err = c.Admin().DescribeTopic(ctx, topic); err != nil {
		return nil, err
	}
	cfg := ReaderConfig{Topics: []string{topic}, OnGap: s.noteGap, topicIDs: map[string]string{topic: topicID}, onSkip: s.skipTo}
	var assigned []*arusv1.Assignment
	if s.reader, assigned, err = c.openReader(ctx, cfg); err != nil {
		return nil, err
	}
	for _, a := range assigned {
		if a.EndOffset == nil {
			s.close()
			return nil, endUnknown(a)
		}
		s.cursors[a.GetPartition()] = &cursor{TopicPartition: partitionOf(a), next: a.GetOffset(), end: a.GetEndOffset()}
		if a.GetOffset() < a.GetEndOffset() {
			s.behind++
		}
	}
	return s, nil
}

func (s *tableScan) close() { _ = s.reader.Close() }

// readToEnds gives records to take until every partition has reached its end.
func (s *tableScan) readToEnds(ctx context.Context, take func(*Record) error) error {
	return s.readUntil(ctx, func() bool { return s.behind == 0 }, take)
}

// follow gives records to take until the scan is outdated.
func (s *tableScan) follow(ctx context.Context, take func(*Record) error) error {
	return s.readUntil(ctx, func() bool { return s.outdated }, func(r *Record) error {
		if s.outdated { // The reload will read this record, in order with what was missed.
			return nil
		}
		return take(r)
	})
}

func (s *tableScan) readUntil(ctx context.Context, finished func() bool, take func(*Record) error) error {
	for ctx.Err() == nil && !finished() {
		record, err := s.reader.nextOrSkip(ctx)
		if err != nil {
			return err
		}
		if record == nil {
			continue
		}
		s.skipTo(record.Partition, record.Offset)
		s.advance(record.Partition, record.Offset+1)
		if record.Key == nil { // It was stored before the topic was compacted.
			continue
		}
		if err := take(record); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *tableScan) noteGap(g Gap) {
	s.sawGap = true
	logGap(s.client.log)(g)
	s.skipTo(g.Partition, g.EndOffset)
}

// skipTo notes that a partition has no more records before an offset.
func (s *tableScan) skipTo(partition int32, offset int64) {
	if c := s.cursors[partition]; c == nil || offset > max(c.next, c.end) {
		s.outdated = true
	}
	s.advance(partition, offset)
}

func (s *tableScan) advance(partition int32, offset int64) {
	c := s.cursors[partition]
	if c == nil {
		return
	}
	if !c.finished() && offset >= c.end {
		s.behind--
	}
	c.next = max(c.next, offset)
}

// overtaken reports whether the load may have read a key's value and then missed its tombstone. That takes one of two
// things during the load: retention or a trim passed the reader, or the topic was compacted and the tombstone retention
// ran out. A gap alone does not show the first, because a repair leaves a gap that every load meets.
func (s *tableScan) overtaken(ctx context.Context) (bool, error) {
	topic := s.before.GetTopic()
	slow := time.Since(s.began) >= topic.GetConfig().GetTombstoneRetention().AsDuration()
	if !slow && !s.sawGap {
		return false, nil
	}
	after, err := s.client.Admin().DescribeTopic(ctx, topic.GetName())
	if err != nil {
		return false, err
	}
	if len(after.GetPartitions()) != len(s.before.GetPartitions()) {
		return true, nil
	}
	for i, now := range after.GetPartitions() {
		was := s.before.GetPartitions()[i]
		trimmed := s.sawGap && now.GetStartOffset() != was.GetStartOffset()
		compacted := slow && now.GetCompactedOffset() != was.GetCompactedOffset()
		if trimmed || compacted || now.GetError() != nil {
			return true, nil
		}
	}
	return false, nil
}
