package consumergroup

import (
	"cmp"

	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

const (
	defaultPrefetch    = 100
	defaultWindowBytes = 64 << 20
)

func checkCount(what string, n int) error {
	if n < 0 || n > queue.MaxHeld {
		return errs.InvalidRequest.New("%s must be from 0 to %d, not %d", what, queue.MaxHeld, n)
	}
	return nil
}

func (c Join) checkQueueLimits() error {
	held := 0
	for _, records := range c.Holding.GetRecords() {
		held += max(1, len(records.GetOffsets()))
	}
	return cmp.Or(checkCount("the prefetch", c.Prefetch), checkCount("the concurrency", c.Concurrency), checkCount("the records held", held))
}

// joinQueue sets the limits of a queue member that has just connected. The member keeps the records that it says it
// still has, and its other records go back to the queue.
func (s *step) joinQueue(m *member, c Join) {
	m.worker.SetLimits(queue.Limits{
		Subscribes: m.mayTakeFrom,
		Prefetch:   cmp.Or(c.Prefetch, c.Concurrency, defaultPrefetch),
		Adaptive:   c.Prefetch == 0 && c.Concurrency > 0,
		Bytes:      cmp.Or(c.WindowBytes, defaultWindowBytes),
		Lease:      c.ReleaseTimeout,
	})
	if m.isShareSession() {
		m.worker.SetPrefetch(0)
	}
	kept := map[*queue.Record]bool{}
	event := Joined{Term: uint64(s.lastEpoch >> epochCounterBits), Lease: c.ReleaseTimeout}
	for _, b := range m.group.Bindings {
		if m.subscribes(b.Topic) {
			event.Topics = append(event.Topics, b.Topic)
		}
	}
	for _, claimed := range c.Holding.GetRecords() {
		if held := s.reclaim(m, claimed, kept); len(held) > 0 {
			event.Held = append(event.Held, &arusv1.Offsets{Epoch: claimed.GetEpoch(), Offsets: held})
		}
	}
	if c.Holding == nil {
		s.returnRecords(m)
	}
	for _, r := range m.worker.Records() {
		if !kept[r] { // The client never received it, or dropped it before starting on it.
			r.Return()
		}
	}
	m.worker.Finished(0)
	m.clientAtFault, m.retiring = false, false
	delete(m.group.inherited, m)
	s.notify(m, event)
	s.catchUpWithTrims(m.group)
	s.rebalanceLater(m.group)
}

// reclaim checks the records that a joining member says it has. It returns the offsets of those that the member may
// keep, and adds them to kept.
func (s *step) reclaim(m *member, claimed *arusv1.Offsets, kept map[*queue.Record]bool) (held []int64) {
	w := m.group.queue.Window(claimed.GetEpoch())
	if w == nil || !m.subscribes(w.Topic()) && !names.IsRetryTopic(w.Topic()) {
		return nil
	}
	for _, offset := range claimed.GetOffsets() {
		r, _ := w.Peek(offset)
		if m.group.inherited[m] {
			r = w.Find(offset)
		}
		if r == nil || kept[r] || r.GivenUp() {
			continue
		}
		if m.group.inherited[m] {
			m.worker.Claim(r, s.now)
		}
		if r.Holder() == m.worker {
			m.worker.Extend(r, s.now)
			held, kept[r] = append(held, offset), true
		}
	}
	return held
}

// returnRecords takes back all records of a member that is gone. If its client was at fault, any of the records might
// have crashed the client. So each record becomes a suspect, which is delivered alone. If the member held just one
// record, that record also uses an attempt.
func (s *step) returnRecords(m *member) {
	g, records := m.group, m.worker.Records()
	for _, r := range records {
		switch p := g.epochs[Epoch(r.Window().Epoch())]; {
		case !m.clientAtFault || !failureCounts(r):
			r.Return()
		case len(records) > 1:
			r.Suspect()
		default:
			failure := s.decideFailure(p, r.FailureState(), Fail{Offset: r.Offset(), Error: lostAlone(m)})
			failure.Suspect = true
			r.Fail(failure)
		}
	}
	delete(g.inherited, m)
}

// tickQueue ends backoffs, and evicts the members that have let a lease expire. It evicts the member, and does not
// just take back the record, because a stuck member would otherwise be given suspects and fail them.
func (s *step) tickQueue(g *group) {
	for _, m := range g.members {
		if r := m.worker.Overdue(s.now); r != nil && m.session != 0 {
			s.notify(m, Dismissed{errs.MemberEvicted.New("member %q held the record at offset %d for %v with no word of it; "+
				"settle sooner, extend its lease, or join with a longer progress timeout", m.id, r.Offset(), m.releaseTimeout())})
			m.clientAtFault = true
			s.remove(m)
		}
	}
	if g.awaitsWithdrawn {
		s.limitLater(g)
	}
	g.queue.RollRatePeriod(s.now)
	g.queue.SetAsideSlowKeys(g.unsettledLimit(), s.now)
	s.dispatchLater(g)
}

// queueMember returns the member that a session is, if its group is a queue.
func (s *step) queueMember(session Session) (*member, error) {
	m, err := s.member(session)
	if err == nil && m.worker == nil {
		return nil, errs.ModeMismatch.New("group %q is a stream group, whose members hold partitions and not records; commit offsets", m.group.name)
	}
	return m, err
}

// Prefetch sets a fixed limit on the records that a queue's member may hold.
type Prefetch struct {
	Session Session
	Count   int
}

func (c Prefetch) run(s *step) error {
	m, err := s.queueMember(c.Session)
	if err = cmp.Or(err, checkCount("the prefetch", c.Count)); err == nil && !m.retiring {
		m.worker.SetPrefetch(c.Count)
		s.dispatchLater(m.group)
	}
	return err
}

// Retire stops all grants to a queue's member. The member is sent Retired once it holds nothing.
type Retire struct{ Session Session }

func (c Retire) run(s *step) error {
	m, err := s.queueMember(c.Session)
	if err == nil {
		m.retiring = true
		m.worker.SetPrefetch(0)
		s.noteFinished(m, 0)
	}
	return err
}

// noteFinished ends a command that may have freed some of a member's records. finished is how many of them it
// processed. It schedules a dispatch, and sends Retired to a retiring member that now holds nothing.
func (s *step) noteFinished(m *member, finished int) {
	m.worker.Finished(finished)
	s.dispatchLater(m.group)
	if m.retiring && m.worker.Held() == 0 {
		s.notify(m, Retired{})
	}
}
