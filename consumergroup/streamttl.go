package consumergroup

import (
	"time"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// In a stream group only the member's session reads the records. It skips those that have expired, once it has had their
// dead letters' intents committed. The member's epoch goes on meanwhile, so it need not commit first. The partition
// remembers the skipped offsets until the group has committed past them, because the next epoch would find them again.

const (
	// MaxSkippedExpired bounds the records in a SkipExpired.
	MaxSkippedExpired = 1_024
	// maxExpiredRanges is how many separate runs of expired records a partition remembers before it waits for a commit.
	maxExpiredRanges = 1_024
	// maxExpiryBacklog is how many of a group's dead letters may wait to be stored before more records wait to expire.
	maxExpiryBacklog = 16_384
)

// SkipExpired dead-letters the expired records that a stream member's session has read, unless that was done already.
type SkipExpired struct {
	Session Session
	Epoch   Epoch
	// Start is the offset at which the read began.
	Start   int64
	Records []ExpiredRecord // in order
}

// An ExpiredRecord is a record that has outlived its time to live.
type ExpiredRecord struct {
	Offset int64
	TTL    time.Duration
	// Start is at most Offset. The offsets from Start up to Offset have no record for the group.
	Start int64
}

func (c SkipExpired) run(s *step) error {
	p, err := s.current(c.Session, c.Epoch)
	switch {
	case err != nil:
		return err
	case len(p.group.intents) >= maxExpiryBacklog:
		return errs.Unavailable.New("group %q has too many dead letters waiting to be stored", p.group.name)
	case len(p.Expired) >= maxExpiredRanges && c.Start > p.Committed: // At the committed offset there is no commit to wait for.
		return errs.Unavailable.New("group %q must commit in %s before it skips more expired records", p.group.name, p.name())
	}
	var skipped []*stored.Range
	for _, r := range c.Records {
		if r.Offset < p.Committed || ranges.Set(p.Expired).Contains(r.Offset) {
			continue
		}
		var before *stored.FailureState
		if r.Offset == p.Committed {
			before = p.Failure
		}
		s.giveUpExpired(p, r.Offset, r.TTL, before)
		skipped = append(skipped, &stored.Range{Start: r.Start, End: r.Offset + 1})
	}
	p.Expired = ranges.Set(p.Expired).With(skipped)
	s.save(p)
	return nil
}

// forgetCommittedExpiries drops the skipped offsets that the group has committed.
func (p *partition) forgetCommittedExpiries() {
	if len(p.Expired) > 0 {
		p.Expired = ranges.Set(p.Expired).Without(ranges.Set{{End: p.Committed}})
	}
}
