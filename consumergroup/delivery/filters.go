package delivery

import (
	"cmp"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/names"
)

const (
	maxFilters = 100 // the most filters in a reader's source, or in a fetch
	// filterBytes is how many decompressed bytes one turn filters.
	filterBytes = 4 << 20
)

func newFilter(filters []*arusv1.Filter) (filter.Any, error) {
	if len(filters) > maxFilters {
		return nil, errs.LimitExceeded.New("a reader has at most %d filters for a topic, not %d", maxFilters, len(filters))
	}
	return filter.NewAny(filters)
}

// filterFor returns an epoch's filter: the one that was asked for, narrowed to the records that the caller may read.
func (s *Session) filterFor(a consumergroup.Assignment) (filter.Any, error) {
	wanted, err := filter.NewAny(a.Filters)
	if s.member != nil {
		return wanted, cmp.Or(err, s.checkAssignedTopic(a.Topic))
	}
	allowed, refusal := s.caller.Access.Reads(a.Topic)
	return wanted.Within(allowed), cmp.Or(err, refusal)
}

// checkAssignedTopic fails unless a member may read all of a topic that its group gives it. The retry topic passes,
// because redriven records are checked one by one.
func (s *Session) checkAssignedTopic(topic string) error {
	if names.IsRetryTopic(topic) {
		return nil
	}
	return s.caller.Access.ReadsAll(topic)
}

// filterRecords calls take with each matching record in a run of stored frames, starting at the offset from. It stops
// when take returns false, at a gap, or after filterBytes. It returns the offset that it stopped at.
func filterRecords(run []byte, from int64, matcher filter.Any, take func(batch.Item) bool) (next int64, err error) {
	size := 0
	next, err = batch.Walk(run, from, func(item batch.Item) bool {
		if size >= filterBytes || matcher.Matches(item.Encoded) && !take(item) {
			return false
		}
		size += 1 + len(item.Encoded)
		return true
	})
	if err != nil {
		return next, errs.StorageFailed.New("offset %d cannot be read: %v", next, err)
	}
	return next, nil
}

// excerptMatching is excerpt for a reader that has a filter, an expiry check or a limit on records, and for sparse frames.
// It sets t.count, t.shown, t.next and t.expired.
func (b *buffers) excerptMatching(
	t *turn, run []byte, from int64, matcher filter.Any, expiry *expiryCheck, maxBytes, maxRecords int,
) (frames []byte, err error) {
	b.cutter.Reset(b.plain)
	t.next, err = filterRecords(run, from, matcher, func(item batch.Item) bool {
		if ttl := expiry.expiredAfter(item); ttl != 0 {
			return t.skipExpired(from, item.Offset, ttl)
		}
		fits := t.count < maxRecords && b.cutter.Fits(item, maxBytes)
		if fits {
			b.cutter.Add(item)
			t.count++
			t.shown = item.Offset + 1
		}
		return fits
	})
	b.plain = b.cutter.Frames()
	return b.plain, err
}
