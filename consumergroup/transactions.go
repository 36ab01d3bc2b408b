package consumergroup

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup/internal/queue"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A group takes part in a transaction in two steps. Prepare stores the offsets or acks that the transaction is to commit, and
// EndTransaction applies or drops them. In between, nobody else is given those records, whatever becomes of their member.
// Otherwise they could be processed twice.

// untilMarker is the delay of an epoch that must deliver nothing before a transaction ends. Its marker begins another epoch.
const untilMarker = 24 * time.Hour

// A pendingCommit is what a group is to settle if a transaction commits.
type pendingCommit struct {
	*stored.PendingCommit
	group *group
	gone  bool
}

// Prepare adds a stream member's Commits, or a queue member's Acks, to a transaction. It is refused unless the member holds
// all of their records and has settled none. The caller has checked that the commits' records were delivered, and has made
// the group a participant of the transaction.
type Prepare struct {
	Session     Session
	Transaction *arusv1.Transaction
	Commits     []*arusv1.Commit
	Acks        []*arusv1.Offsets
}

func (c Prepare) run(s *step) error {
	m, err := s.member(c.Session)
	if err != nil {
		return err
	}
	pending := &pendingCommit{PendingCommit: &stored.PendingCommit{Transaction: c.Transaction, Acks: c.Acks}, group: m.group}
	for _, commit := range c.Commits {
		p, err := s.current(c.Session, Epoch(commit.GetEpoch()))
		if err != nil {
			return err
		}
		pending.Offsets = append(pending.Offsets, &stored.PendingOffset{
			TopicId: p.binding.TopicId, Partition: p.index, Epoch: commit.GetEpoch(), Offset: commit.GetOffset(),
		})
	}
	if earlier := m.group.pending[c.Transaction.GetEpoch()]; earlier != nil {
		if proto.Equal(earlier.PendingCommit, pending.PendingCommit) { // The commit is being repeated.
			return nil
		}
		return errs.InvalidRequest.New("the transaction has other commits or acks of group %q already", m.group.name)
	}
	if err := cmp.Or(pending.checkOffsets(), c.checkAcks(s)); err != nil {
		return err
	}
	s.attach(pending)
	s.save(pending)
	return nil
}

func (pending *pendingCommit) checkOffsets() error {
	for p, o := range pending.partitions {
		if err := p.checkNoTransaction(); err != nil {
			return err
		}
		if o.GetOffset() <= p.Committed {
			return errs.CommitBehind.New("%s is committed up to %d already, so a transaction that commits %d would repeat work",
				p.name(), p.Committed, o.GetOffset())
		}
	}
	return nil
}

func (c Prepare) checkAcks(s *step) error {
	for _, acked := range c.Acks {
		epoch := Epoch(acked.GetEpoch())
		h, err := s.findHeld(Records{c.Session, epoch, acked.GetOffsets()})
		if err = cmp.Or(err, h.notHeld); err != nil {
			return err
		}
		for _, offset := range acked.GetOffsets() {
			switch r := h.window.Find(offset); {
			case r == nil || r.Withdrawn() || r.GivenUp():
				return errs.NotAssigned.New("the record at offset %d of epoch %d is settled already, so the transaction would repeat work", offset, epoch)
			case r.Locked():
				return errs.Unavailable.New("another transaction is acking the record at offset %d of epoch %d; try again", offset, epoch)
			}
		}
	}
	return nil
}

// partitions yields the partitions that the group still reads, each with its offset.
func (pending *pendingCommit) partitions(yield func(*partition, *stored.PendingOffset) bool) {
	for _, o := range pending.Offsets {
		if p := pending.group.partition(o.GetTopicId(), o.GetPartition()); p != nil && !yield(p, o) {
			return
		}
	}
}

// records yields the acked records that the queue still has.
func (pending *pendingCommit) records(yield func(*queue.Record) bool) {
	for _, acked := range pending.Acks {
		w := pending.group.queue.Window(acked.GetEpoch())
		for _, offset := range acked.GetOffsets() {
			if w == nil {
				break
			}
			if r := w.Find(offset); r != nil && !yield(r) {
				return
			}
		}
	}
}

// attach makes a pending commit known to its group, its partitions and its records.
func (s *step) attach(pending *pendingCommit) {
	s.countMetadata(pending.group, kafkaCost(pending.Offsets))
	pending.group.pending[pending.Transaction.GetEpoch()] = pending
	for p, o := range pending.partitions {
		p.pending = append(p.pending, o)
	}
	for r := range pending.records {
		r.Lock()
	}
}

// detach undoes attach, and deletes the pending commit. It leaves the records locked.
func (s *step) detach(pending *pendingCommit) {
	s.countMetadata(pending.group, -kafkaCost(pending.Offsets))
	delete(pending.group.pending, pending.Transaction.GetEpoch())
	for p, o := range pending.partitions {
		p.pending = slices.DeleteFunc(p.pending, func(other *stored.PendingOffset) bool { return other == o })
	}
	pending.gone = true
	s.save(pending)
}

// dropPending deletes all of a group's pending commits, as the group or the Machine is about to be dropped.
func (s *step) dropPending(g *group) {
	for _, pending := range g.pending {
		s.detach(pending)
	}
}

// checkNoTransaction fails while a transaction might yet commit an offset of the partition, or ack one of its records.
func (p *partition) checkNoTransaction() error {
	inTransaction := len(p.pending) > 0
	if p.window != nil {
		for _, pending := range p.group.pending {
			inTransaction = inTransaction || slices.ContainsFunc(pending.Acks, func(o *arusv1.Offsets) bool { return o.GetEpoch() == p.Epoch })
		}
	}
	if inTransaction {
		return errs.Unavailable.New("a transaction is committing the progress of group %q in %s; try again", p.group.name, p.name())
	}
	return nil
}

// awaitsMarker reports whether the partition's epoch began while a transaction could still commit the records that it starts with.
func (p *partition) awaitsMarker() bool {
	return slices.ContainsFunc(p.pending, func(o *stored.PendingOffset) bool { return o.GetEpoch() != p.Epoch })
}

// EndTransaction gives a group a transaction's marker. It is harmless to repeat.
type EndTransaction struct {
	Group  string
	Marker *stored.Marker
}

func (c EndTransaction) run(s *step) error {
	t := c.Marker.GetTransaction()
	pending := s.pendingIn(c.Group, t)
	if pending == nil {
		return nil
	}
	s.detach(pending)
	if c.Marker.GetCommit() {
		s.commitKafkaOffsets(pending)
	}
	pending.group.untidySince = s.now // An abort may leave a group that Kafka's clients created with nothing.
	for p, o := range pending.partitions {
		s.endPendingOffset(p, o, c.Marker.GetCommit())
	}
	if pending.group.queue != nil {
		s.endPendingAcks(pending, c.Marker.GetCommit())
	}
	return nil
}

// pendingIn returns what a transaction is to commit in a group, or nil.
func (m *Machine) pendingIn(group string, t *arusv1.Transaction) *pendingCommit {
	g, _ := m.group(group) // A group that is being deleted drops its pending commits itself.
	if g == nil {
		return nil
	}
	if pending := g.pending[t.GetEpoch()]; pending != nil && pending.Transaction.GetNumber() == t.GetNumber() {
		return pending
	}
	return nil
}

func (s *step) endPendingOffset(p *partition, o *stored.PendingOffset, commit bool) {
	if commit && o.GetKafka() == nil && o.GetOffset() > p.Committed {
		s.cancelScan(p)
		s.moveTo(p, o.GetOffset())
	}
	switch owner := p.owner(); {
	case owner == nil:
	case p.Epoch != o.GetEpoch():
		s.restart(p)
	case commit:
		s.notify(owner, Committed{Epoch(p.Epoch), o.GetOffset()})
	}
}

func (s *step) endPendingAcks(pending *pendingCommit, commit bool) {
	g := pending.group
	settledBy := map[*member]int{}
	for r := range pending.records {
		if !commit {
			r.Unlock()
			continue
		}
		if holder := r.Holder(); holder != nil {
			settledBy[g.members[holder.Member]]++
		}
		r.Settle()
	}
	for m, count := range settledBy {
		m.worker.Committed(count)
		s.noteFinished(m, count)
	}
	s.dispatchLater(g)
}
