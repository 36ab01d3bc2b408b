package consumergroup

import (
	"fmt"
	"math"
	"time"

	"github.com/arusmq/arus/internal/stored"
)

// A loss is a stream member's client vanishing with uncommitted records. One of those records might have crashed the
// client, but the broker cannot tell which. After two losses in a row, those records are suspects: the first is
// delivered alone, and the rest a few at a time. A loss uses one of a record's attempts only if the member held just
// that record, and the previous loss began at the same record.

// lossesToSuspect is how many losses in a row make a partition's records suspects.
const lossesToSuspect = 2

// Uncommitted is the range of an epoch's records that a stream member was sent and has not committed.
type Uncommitted struct {
	Epoch Epoch
	First int64 // no uncommitted record is before this offset
	End   int64 // the offset after the last uncommitted record
}

// losses returns the consecutive member losses at the partition's uncommitted records, or nil if there are none. The
// stored value may be out of date, because a coordinator of release 1 commits and seeks without clearing it.
func (p *partition) losses() *stored.Losses {
	if p.Committed < p.Losses.GetCommitted() || p.Committed >= p.Losses.GetEnd() {
		return nil
	}
	return p.Losses
}

// countLoss notes the loss of a stream member in the partitions whose records it held when its
// client vanished. It does nothing if the member's session ended in any other way.
func (s *step) countLoss(m *member) {
	clientLost := m.clientLost
	m.clientLost = ClientLost{}
	g := m.group
	var held []Uncommitted
	for _, u := range clientLost.Uncommitted {
		if p := g.epochs[u.Epoch]; p != nil {
			u.First = max(u.First, p.Committed) // A commit might have been applied since the session listed these records.
		}
		if u.First < u.End {
			held = append(held, u)
		}
	}
	if len(held) > 0 {
		g.failures.Losses++
	}
	for _, u := range held {
		p := g.epochs[u.Epoch]
		if p == nil || p.Owner != m.id || p.deadLettering() || len(p.pending) > 0 {
			continue
		}
		before := p.losses()
		alone := len(held) == 1 && u.End-u.First == 1
		if alone && before != nil && before.First == u.First && !clientLost.Inconclusive {
			s.chargeAttempt(p, m, u.First)
		}
		p.Losses = &stored.Losses{Count: min(before.GetCount(), math.MaxInt32-1) + 1, Committed: p.Committed, First: u.First, End: u.End}
		s.save(p)
	}
}

// chargeAttempt uses an attempt of the only record that a lost member held.
func (s *step) chargeAttempt(p *partition, m *member, offset int64) {
	if offset > p.Committed { // The records before it are gone, or the group's filters leave them out.
		s.moveTo(p, offset)
	}
	// No backoff is applied, for two reasons. Detecting the loss has taken time already. And the record must be
	// delivered alone, which is easiest right away, before the next member has received records of other partitions.
	p.Failure = s.decideFailure(p, p.Failure, Fail{Offset: offset, Error: lostAlone(m), Delay: new(time.Duration)})
	if p.deadLettering() {
		s.clearOwner(p)
	}
}

func lostAlone(m *member) string {
	return fmt.Sprintf("member %q was lost while it held only this record", m.id)
}
