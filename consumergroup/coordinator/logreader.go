package coordinator

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

// A logReader reads partitions for the coordinator, wherever their replicas are. It knows nothing of the
// groups' current state, and needs no lock.
type logReader struct{ node *cluster.Node }

// records walks those records of a partition that are in the ranges and still exist. The ranges must be in order, and
// ranges that lie close together share a read. The caller can keep the records, since their bytes are not reused. An
// error ends the walk.
func (l logReader) records(ctx context.Context, topicID string, index int32, wanted []*stored.Range) iter.Seq2[batch.Item, error] {
	return func(yield func(batch.Item, error) bool) {
		p, err := l.node.Partition(ctx, topicID, index)
		if err == nil { // Catch up with the leader, or the end of a replica that is behind would look like the partition's end.
			_, err = p.Bounds(ctx)
		}
		if err != nil {
			yield(batch.Item{}, err)
			return
		}
		for rest := newRangeCursor(wanted); !rest.done(); {
			frames, bounds, err := p.Read(ctx, nil, rest.next, rest.readBytes())
			if err != nil {
				yield(batch.Item{}, err)
				return
			}
			if len(frames) == 0 && rest.next >= bounds.Start {
				return
			}
			for item, err := range batch.Items(frames, rest.next) {
				if err != nil {
					yield(batch.Item{}, err)
					return
				}
				rest.skipTo(item.Offset)
				if rest.done() {
					return
				}
				if item.Offset == rest.next {
					if !yield(item, nil) {
						return
					}
					rest.skipTo(item.Offset + 1)
				}
			}
			rest.skipTo(max(bounds.Start, batch.End(frames)))
		}
	}
}

// deadLetters walks the wanted records of a group's dead-letter topic, as records does.
func (l logReader) deadLetters(ctx context.Context, group string, wanted []*stored.Range) iter.Seq2[batch.Item, error] {
	topic, err := l.node.Topic(ctx, names.DeadLetterTopic(group), "")
	if err != nil {
		return func(yield func(batch.Item, error) bool) {
			if !errors.Is(err, errs.TopicNotFound) { // The topic does not exist until the first dead letter.
				yield(batch.Item{}, err)
			}
		}
	}
	return l.records(ctx, topic.GetId(), 0, wanted)
}

func (l logReader) boundsOf(ctx context.Context, status consumergroup.PartitionView) (cluster.Bounds, error) {
	p, err := l.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return cluster.Bounds{}, err
	}
	return p.Bounds(ctx)
}

func (l logReader) timeAt(ctx context.Context, status consumergroup.PartitionView, offset int64) (time.Time, error) {
	p, err := l.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return time.Time{}, err
	}
	return p.TimeAt(ctx, offset)
}

// A matchCount is how many records of a range match a group's bindings.
type matchCount struct {
	records   int64
	first     int64 // the offset of the oldest matching record
	atMost    bool  // records is an upper bound, since some were counted without filtering
	bytesRead int
}

// mustReadToCount reports whether some of a partition's offsets may have no record for the group.
func (l logReader) mustReadToCount(status consumergroup.PartitionView) bool {
	return status.Filtered || l.node.MayHaveHoles(status.TopicID)
}

// countMatching counts the records in a range that match the group's filters. It reads up to budget bytes, and counts
// every record after that as matching. With no budget it reads nothing.
func (l logReader) countMatching(ctx context.Context, status consumergroup.PartitionView, r *stored.Range, budget int) (matchCount, error) {
	if !l.mustReadToCount(status) || r.Start >= r.End {
		return matchCount{records: max(0, r.End-r.Start), first: r.Start}, nil
	}
	count := matchCount{first: r.End}
	matcher, err := filter.NewAny(status.Filters)
	if err != nil {
		return count, err
	}
	p, err := l.node.Partition(ctx, status.TopicID, status.Partition)
	if err != nil {
		return count, err
	}
	next := r.Start
	for next < r.End && budget > 0 {
		frames, err := readRetained(ctx, p, next, min(budget, pageBytes))
		if err != nil || len(frames) == 0 {
			return count, err
		}
		size := 0 // includes the records before next, which had to be read too
		stop := batch.End(frames)
		for item, err := range batch.Items(frames, 0) {
			if err != nil {
				return count, err
			}
			size += 1 + len(item.Encoded)
			if item.Offset < next {
				continue
			}
			if item.Offset >= r.End || budget <= 0 {
				stop = item.Offset
				break
			}
			budget -= 1 + len(item.Encoded)
			if matcher.Matches(item.Encoded) {
				count.records++
				count.first = min(count.first, item.Offset)
			}
		}
		if size == 0 { // The frames are holes.
			budget -= len(frames)
		}
		next = stop
		count.bytesRead += max(size, len(frames), minReadCost)
	}
	if next < r.End {
		count.records += r.End - next
		count.first = min(count.first, next)
		count.atMost = true
	}
	return count, nil
}

// scanUpTo carries out a scan as far as the record at last. It stops early at a gap, at the scan's limit, or after rejectScanBytes.
func (l logReader) scanUpTo(ctx context.Context, work consumergroup.Scan, last int64, items *itemMaker) (consumergroup.Scanned, error) {
	report := consumergroup.Scanned{Next: work.From}
	matcher, err := filter.NewAny(work.Filters)
	if err != nil {
		return report, err
	}
	p, err := l.node.Partition(ctx, work.TopicID, work.Partition)
	if err != nil {
		return report, err
	}
	for size := 0; report.Next <= last; {
		frames, err := readRetained(ctx, p, report.Next, pageBytes)
		if err != nil {
			return report, err
		}
		report.GrownTo = p.GrownTo()
		full := false
		end, err := batch.Walk(frames, report.Next, func(item batch.Item) bool {
			chosen := matcher.Matches(item.Encoded)
			full = item.Offset > last || size > rejectScanBytes || chosen && len(report.Items) == work.Limit
			if chosen && !full {
				report.Items = append(report.Items, items.itemOf(item))
			}
			size += 1 + len(item.Encoded)
			return !full
		})
		report.Next, report.Gap = min(end, last+1), end == report.Next && !full
		if err != nil || full || report.Gap {
			return report, err
		}
	}
	return report, nil
}

func (l logReader) checkRecordExists(ctx context.Context, p consumergroup.PartitionView, offset int64) error {
	bounds, err := l.boundsOf(ctx, p)
	switch {
	case err != nil:
		return err
	case offset >= bounds.End && offset < bounds.LogEnd():
		return errs.OffsetOutOfRange.New("offset %d of partition %d of topic %q is held back by an open transaction", offset, p.Partition, p.Topic)
	case offset >= bounds.End:
		return errs.OffsetOutOfRange.New("partition %d of topic %q has no record at offset %d; its next one will get offset %d", p.Partition, p.Topic, offset, bounds.LogEnd())
	case offset < bounds.Start && offset >= p.CommittedOffset:
		// This case leaves out offsets below the committed offset. For those, the machine gives the more useful error
		// that the record is settled.
		return errs.OffsetOutOfRange.New("offset %d of partition %d of topic %q is gone: retention has removed it", offset, p.Partition, p.Topic)
	case offset >= bounds.Start && l.node.MayHaveHoles(p.TopicID):
		for _, err := range l.records(ctx, p.TopicID, p.Partition, []*stored.Range{{Start: offset, End: offset + 1}}) {
			return err
		}
		return errs.OffsetOutOfRange.New("offset %d of partition %d of topic %q is gone: it was compacted, erased or aborted", offset, p.Partition, p.Topic)
	}
	return nil
}

// readRetained returns the first batches that still exist at or after an offset, or none if there are none.
func readRetained(ctx context.Context, p *cluster.Partition, from int64, maxBytes int) ([]byte, error) {
	confirmed := false
	for {
		frames, bounds, err := p.Read(ctx, nil, from, maxBytes)
		switch {
		case err != nil || len(frames) > 0:
			return frames, err
		case from < bounds.Start:
			from = bounds.Start
		case confirmed:
			return nil, nil
		default: // This broker might just be behind, so catch up with the leader and read again.
			if _, err := p.Bounds(ctx); err != nil {
				return nil, err
			}
			confirmed = true
		}
	}
}
