package arus

import (
	"context"
	"errors"
	"fmt"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// holeCheckInterval is the least time between two of a following table's questions about holes. A topic can have a hole
// for each of its transactions.
const holeCheckInterval = time.Second

// A tableScan is one reading of a table's topic. It loads the records up to the ends that the partitions had when it
// opened, and then follows them. Its other job is to notice when it may have missed a tombstone, which would leave a
// deleted key in the table:
//
//   - Past those ends, a gap may have had a tombstone. See outdated.
//   - Holes are normal, since compaction and transactions leave them. One matters only if a tombstone was removed from it
//     after the scan had read an older value of its key. See overtaken.
//
// An erasure removes a key with no tombstone, so the broker reports those. One that comes during the load lets the load
// finish first, or a run of erasures could keep the table from ever catching up.
type tableScan struct {
	client  *Client
	reader  *Reader
	before  *arusv1.DescribeTopicResponse // the topic just before the reader opened
	cursors map[int32]*cursor             // for the partitions that the reader opened with
	behind  int                           // how many of them have yet to reach their ends
	sawGap  bool
	// heldBack names a transaction that the load has to wait for, or is empty.
	heldBack string
	// firstHoles has, by partition, the first offset that the scan has skipped since it last asked the broker, and that
	// could have had a tombstone when the scan opened.
	firstHoles map[int32]int64
	nextCheck  time.Time // when a following scan may ask again

	// outdated is set when a following scan meets a gap, or is overtaken. It is also set by a record of a new partition:
	// keys have then moved, and only a load puts a key's records from several partitions in order.
	outdated bool
}

// openTableScan begins a scan of the topic that has this name and this id.
func (c *Client) openTableScan(ctx context.Context, topic, topicID string) (*tableScan, error) {
	s := &tableScan{client: c, cursors: map[int32]*cursor{}, firstHoles: map[int32]int64{}}
	var err error
	if s.before, err = c.Admin().DescribeTopic(ctx, topic); err != nil {
		return nil, err
	}
	cfg := ReaderConfig{
		Topics: []string{topic}, OnGap: s.noteGap,
		topicIDs: map[string]string{topic: topicID}, erasureVersion: new(s.before.GetErasureVersion()), onSkip: s.skipTo,
	}
	var assigned []*arusv1.Assignment
	if s.reader, assigned, err = c.openReader(ctx, cfg); err != nil {
		return nil, err
	}
	for _, a := range assigned {
		if a.EndOffset == nil {
			s.close()
			return nil, endUnknown(a)
		}
		c := &cursor{TopicPartition: partitionOf(a), next: a.GetOffset(), end: s.loadEnd(a)}
		s.cursors[c.Partition] = c
		if !c.finished() {
			s.behind++
		}
	}
	return s, nil
}

// loadEnd returns the offset up to which the load must read a partition. That is past the assignment's end if a
// transaction is open, because records after that transaction's first may have been acknowledged already.
func (s *tableScan) loadEnd(a *arusv1.Assignment) int64 {
	if int(a.GetPartition()) >= len(s.before.GetPartitions()) {
		return a.GetEndOffset()
	}
	status := s.before.GetPartitions()[a.GetPartition()]
	if status.GetHeldBack() == nil || status.GetEndOffset() <= a.GetEndOffset() {
		return a.GetEndOffset()
	}
	s.heldBack = fmt.Sprintf("a transaction of the producer %q, which was open in partition %d when the load began",
		status.GetHeldBack().GetProducer(), a.GetPartition())
	return status.GetEndOffset()
}

func (s *tableScan) close() { _ = s.reader.Close() }

// readToEnds gives records to take until every partition has reached its end.
func (s *tableScan) readToEnds(ctx context.Context, take func(*Record) error) error {
	return s.readUntil(ctx, func() bool { return s.behind == 0 }, take)
}

// follow gives records to take until the scan is outdated, or a key is erased.
func (s *tableScan) follow(ctx context.Context, take func(*Record) error) error {
	stale := func() bool { return s.outdated || s.reader.erased.Load() }
	takeFresh := func(r *Record) error {
		if err := s.checkHoles(ctx); err != nil || s.outdated { // The reload will read this record, in order with what was missed.
			return err
		}
		return take(r)
	}
	clear(s.firstHoles) // The load has checked those.
	for !stale() {
		if err := s.readUntil(ctx, func() bool { return stale() || len(s.firstHoles) > 0 }, takeFresh); err != nil {
			return err
		}
		untilCheck, cancel := context.WithDeadline(ctx, s.nextCheck)
		err := s.readUntil(untilCheck, stale, takeFresh)
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if err := s.checkHoles(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkHoles asks the broker whether the holes that a following scan has met make it outdated, unless it is too soon to
// ask again.
func (s *tableScan) checkHoles(ctx context.Context) error {
	if s.outdated || len(s.firstHoles) == 0 || time.Now().Before(s.nextCheck) {
		return nil
	}
	after, err := s.client.Admin().DescribeTopic(ctx, s.before.GetTopic().GetName())
	if err != nil {
		return err
	}
	s.outdated = s.overtakenAs(after) || after.GetErasureVersion() != s.before.GetErasureVersion()
	s.nextCheck = time.Now().Add(holeCheckInterval)
	clear(s.firstHoles)
	return nil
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
	if c := s.cursors[g.Partition]; c != nil && g.EndOffset > max(c.next, c.end) {
		s.outdated = true
	}
	s.skipTo(g.Partition, g.EndOffset)
}

// skipTo notes that a partition has no more records before an offset.
func (s *tableScan) skipTo(partition int32, offset int64) {
	c := s.cursors[partition]
	if c == nil {
		s.outdated = true
	} else if offset > c.next {
		s.noteHole(partition, c.next, offset)
	}
	s.advance(partition, offset)
}

// noteHole notes that the scan has skipped the offsets from start up to end. Tombstones that were dropped before the scan
// opened do not matter, since no replica still had the values that they deleted.
func (s *tableScan) noteHole(partition int32, start, end int64) {
	if before := s.before.GetPartitions(); int(partition) < len(before) {
		start = max(start, before[partition].GetTombstonesDroppedOffset())
	}
	if _, noted := s.firstHoles[partition]; !noted && start < end {
		s.firstHoles[partition] = start
	}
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

// overtaken reports whether the scan may have read a key's value and then missed its tombstone. That takes one of two
// things since it opened: retention or a trim passed the reader, or tombstones were dropped where it found a hole. A gap
// alone does not show the first, because a repair leaves a gap that every load meets.
func (s *tableScan) overtaken(ctx context.Context) (bool, error) {
	if len(s.firstHoles) == 0 {
		return false, nil
	}
	after, err := s.client.Admin().DescribeTopic(ctx, s.before.GetTopic().GetName())
	if err != nil {
		return false, err
	}
	return s.overtakenAs(after), nil
}

// overtakenAs is overtaken, given the topic as it is after the scan met its holes.
func (s *tableScan) overtakenAs(after *arusv1.DescribeTopicResponse) bool {
	if len(after.GetPartitions()) != len(s.before.GetPartitions()) {
		return true
	}
	for partition, hole := range s.firstHoles {
		if int(partition) >= len(after.GetPartitions()) { // The broker that described the topic has yet to hear of it.
			return true
		}
		was, now := s.before.GetPartitions()[partition], after.GetPartitions()[partition]
		trimmed := s.sawGap && now.GetStartOffset() != was.GetStartOffset()
		if trimmed || hole < now.GetTombstonesDroppedOffset() || now.GetError() != nil {
			return true
		}
	}
	return false
}
