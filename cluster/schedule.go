package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	// scheduledPageBytes is the size of records at which a page of a list ends.
	scheduledPageBytes = 1 << 20
	// These bound the records that one call to a leader counts or cancels, since its Raft group waits meanwhile.
	selectionPageRecords = 4096
	selectionPageBytes   = 8 << 20
)

// A scheduleService lists and cancels the scheduled records of a topic's partitions.
type scheduleService struct {
	partitions *partitionService
}

// Now returns the time of day, checked against the other brokers' clocks.
func (n *Node) Now() time.Time { return n.clock.Now() }

// ReleasedRecords returns how many scheduled records this broker has appended since it started.
func (n *Node) ReleasedRecords() int64 { return n.replicas.Released() }

// A ScheduledPosition is a place in the list of a topic's scheduled records. Its zero value is the start.
type ScheduledPosition struct {
	DueMs     int64
	Partition int32
	Offset    int64
}

func (p ScheduledPosition) compare(other ScheduledPosition) int {
	return cmp.Or(cmp.Compare(p.DueMs, other.DueMs), cmp.Compare(p.Partition, other.Partition), cmp.Compare(p.Offset, other.Offset))
}

// in returns the due time and the offset that a partition's records at or after p begin with.
func (p ScheduledPosition) in(partition int32) (dueMs, offset int64) {
	switch {
	case partition < p.Partition:
		return p.DueMs + 1, 0
	case partition > p.Partition:
		return p.DueMs, 0
	}
	return p.DueMs, p.Offset
}

// A ScheduledRecord is a record that waits in a partition.
type ScheduledRecord struct {
	*peerpb.ScheduleEntry
	Partition int32
}

func (r ScheduledRecord) position() ScheduledPosition {
	return ScheduledPosition{r.GetDueMs(), r.Partition, r.GetOffset()}
}

// A ScheduledPage is a part of the list of a topic's scheduled records.
type ScheduledPage struct {
	Records []ScheduledRecord
	// Next is where the next page begins, or nil after the last.
	Next *ScheduledPosition
	// Total counts all of the topic's scheduled records.
	Total int64
}

// ListScheduled returns up to limit of a topic's scheduled records, from a position on. If key is not nil, they have that key.
//
// It first chooses the page from the records' positions and sizes, and then fetches only those records. So its memory does
// not grow with the number of partitions.
func (s *scheduleService) ListScheduled(ctx context.Context, topic *arusv1.Topic, key []byte, from ScheduledPosition, limit int) (ScheduledPage, error) {
	var page ScheduledPage
	var mu sync.Mutex
	more := false
	err := s.forEach(ctx, topic, func(ctx context.Context, index int32, p *Partition) error {
		query := &peerpb.ScheduleQuery{Key: key, MaxRecords: int32(limit), MaxBytes: scheduledPageBytes}
		query.FromDueMs, query.FromOffset = from.in(index)
		part, err := p.ListScheduled(ctx, query)
		mu.Lock()
		defer mu.Unlock()
		page.Total += part.GetTotal()
		for _, entry := range part.GetEntries() {
			page.Records = append(page.Records, ScheduledRecord{entry, index})
		}
		found := len(page.Records)
		page.Records = firstPage(page.Records, limit)
		more = more || part.GetMore() || len(page.Records) < found
		return err
	})
	if err != nil {
		return ScheduledPage{}, err
	}
	if more {
		page.Next = new(page.Records[len(page.Records)-1].position())
		page.Next.Offset++
	}
	page.Records, err = s.fetch(ctx, topic, page.Records)
	return page, err
}

// firstPage sorts records, and returns those that fit a page.
func firstPage(records []ScheduledRecord, limit int) []ScheduledRecord {
	slices.SortFunc(records, func(a, b ScheduledRecord) int { return a.position().compare(b.position()) })
	count := 0
	for size := 0; count < min(limit, len(records)) && size < scheduledPageBytes; count++ {
		size += int(records[count].GetBytes())
	}
	return records[:count]
}

// fetch returns a page's records with their contents. It leaves out those that have been released or cancelled since.
func (s *scheduleService) fetch(ctx context.Context, topic *arusv1.Topic, chosen []ScheduledRecord) ([]ScheduledRecord, error) {
	offsets := map[int32][]int64{}
	for _, r := range chosen {
		offsets[r.Partition] = append(offsets[r.Partition], r.GetOffset())
	}
	var fetched []ScheduledRecord
	var mu sync.Mutex
	err := s.forEach(ctx, topic, func(ctx context.Context, index int32, p *Partition) error {
		if len(offsets[index]) == 0 {
			return nil
		}
		query := &peerpb.ScheduleQuery{Offsets: offsets[index], MaxRecords: int32(len(chosen)), MaxBytes: scheduledPageBytes, WithRecords: true}
		part, err := p.ListScheduled(ctx, query)
		mu.Lock()
		defer mu.Unlock()
		for _, entry := range part.GetEntries() {
			fetched = append(fetched, ScheduledRecord{entry, index})
		}
		return err
	})
	return firstPage(fetched, len(chosen)), err
}

// A ScheduledSelection chooses some of a topic's scheduled records. Its zero value chooses all.
type ScheduledSelection struct {
	// Key, if it is not nil, chooses the records with that key.
	Key []byte
	// Offsets, if it is not nil, has the records' offsets by partition.
	Offsets map[int32][]int64
}

// CountScheduled returns how many records a cancellation would choose now.
func (s *scheduleService) CountScheduled(ctx context.Context, topic *arusv1.Topic, chosen ScheduledSelection) (int64, error) {
	return s.countPages(ctx, topic, chosen, (*Partition).ListScheduled)
}

// CancelScheduled discards scheduled records, and returns how many. It leaves those of open transactions.
func (s *scheduleService) CancelScheduled(ctx context.Context, topic *arusv1.Topic, chosen ScheduledSelection) (int64, error) {
	count, err := s.countPages(ctx, topic, chosen, (*Partition).CancelScheduled)
	// One partition's failure interrupts the others, whose entries may yet commit.
	untouched := count == 0 && topic.GetConfig().GetPartitions() == 1 && ctx.Err() == nil
	if err == nil || untouched || errors.Is(err, errs.TopicNotFound) {
		return count, err
	}
	return count, errs.OutcomeUnknown.New("at least %d records are cancelled, and others may be left; cancel them again: %v", count, err)
}

// A scheduleCall asks a partition's leader for one page.
type scheduleCall func(*Partition, context.Context, *peerpb.ScheduleQuery) (*peerpb.SchedulePage, error)

// countPages makes a call for each page of a selection, and counts their records.
func (s *scheduleService) countPages(ctx context.Context, topic *arusv1.Topic, chosen ScheduledSelection, call scheduleCall) (int64, error) {
	var count atomic.Int64
	err := s.forEach(ctx, topic, func(ctx context.Context, index int32, p *Partition) error {
		query := &peerpb.ScheduleQuery{Key: chosen.Key, MaxRecords: selectionPageRecords, MaxBytes: selectionPageBytes}
		query.Offsets = slices.Compact(slices.Sorted(slices.Values(chosen.Offsets[index])))
		for chosen.Offsets == nil || len(query.Offsets) > 0 {
			page, err := call(p, ctx, query)
			if err != nil {
				return err
			}
			count.Add(int64(len(page.GetEntries())))
			if !page.GetMore() {
				break
			}
			last := page.GetEntries()[len(page.GetEntries())-1]
			query.FromDueMs, query.FromOffset = last.GetDueMs(), last.GetOffset()+1
			query.Offsets = query.Offsets[slices.Index(query.Offsets, last.GetOffset())+1:]
		}
		return nil
	})
	return count.Load(), err
}

func (s *scheduleService) forEach(ctx context.Context, topic *arusv1.Topic, do func(context.Context, int32, *Partition) error) error {
	return ForEach(ctx, int(topic.GetConfig().GetPartitions()), func(ctx context.Context, i int) error {
		p, err := s.partitions.Partition(ctx, topic.GetId(), int32(i))
		if err != nil {
			return err
		}
		return do(ctx, int32(i), p)
	})
}
