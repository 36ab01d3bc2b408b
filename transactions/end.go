package transactions

import (
	"fmt"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// End commits or aborts a transaction. If that has ended already, End changes nothing and reports how it ended.
type End struct {
	Transaction *arusv1.Transaction
	Commit      bool
	// Checkpoint is stored with a commit, unless it is nil.
	Checkpoint []byte
	// Delete forgets the name afterwards.
	Delete bool
	// Outcome receives the result.
	Outcome *Outcome
}

// An Outcome is how a transaction has ended.
type Outcome struct {
	Committed bool
	// AbortCause is why the broker aborted it, if it did and still knows.
	AbortCause string
}

func (c End) run(s *step) error {
	t := c.Transaction
	p, err := s.holder(t)
	if err != nil {
		return s.pastOutcome(t, err, c.Outcome)
	}
	if c.Commit && c.Checkpoint != nil {
		if err := s.checkCheckpoint(p, c.Checkpoint); err != nil {
			return err
		}
		s.setCheckpoint(p, c.Checkpoint)
	}
	s.decide(p, c.Commit)
	c.Outcome.Committed = c.Commit
	if c.Delete {
		s.delete(p)
	} else {
		s.use(p)
	}
	return nil
}

// pastOutcome reports the outcome of a transaction that is not its producer's current one. refusal says why it is not.
func (m *Machine) pastOutcome(t *arusv1.Transaction, refusal error, outcome *Outcome) error {
	p := m.producers[t.GetProducer()]
	if p == nil {
		return refusal
	}
	held := !p.Deleted && t.GetEpoch() == p.Current.GetEpoch()
	if held && (t.GetNumber() == 0 || t.GetNumber() > p.Current.GetNumber()) {
		return refusal
	}
	committed, known := p.hasCommitted(t)
	switch {
	case !known:
		return errs.UnknownProducer.New("transaction %d of producer %q ended too long ago for its outcome to be known", t.GetNumber(), p.name())
	case committed:
		outcome.Committed = true
	case !held:
		return refusal
	default:
		outcome.AbortCause = p.abortCause(t)
	}
	return nil
}

// hasCommitted reports whether a transaction that can no longer commit has done so, if that is still known.
func (p *producer) hasCommitted(t *arusv1.Transaction) (committed, known bool) {
	for _, last := range p.Committed {
		if last.GetEpoch() == t.GetEpoch() {
			return last.GetNumber() == t.GetNumber(), last.GetNumber() <= t.GetNumber()
		}
	}
	mayBeDropped := len(p.Committed) == rememberedEpochs && t.GetEpoch() < p.Committed[0].GetEpoch()
	return false, t.GetEpoch() >= p.FirstEpoch && !mayBeDropped
}

// decide ends a producer's current transaction, and moves it on to the next. The caller must save the producer.
func (s *step) decide(p *producer, commit bool) {
	ended := p.Current
	if p.isOpen() {
		p.Ending = &stored.Marker{Transaction: ended, Commit: commit, TakesOffset: p.Kafka != nil, KafkaProducer: p.Kafka.GetCurrent()}
		delete(s.deadlines, p)
		s.Endings = append(s.Endings, p.ending())
	}
	if commit {
		s.totals.Committed++
		p.Committed = slices.DeleteFunc(p.Committed, func(last *arusv1.Transaction) bool { return last.GetEpoch() == ended.GetEpoch() })
		p.Committed = append(p.Committed[max(0, len(p.Committed)-(rememberedEpochs-1)):], ended)
	} else {
		s.totals.Aborted++
	}
	p.Current = &arusv1.Transaction{Producer: ended.GetProducer(), Epoch: ended.GetEpoch(), Number: ended.GetNumber() + 1}
	p.AbortCause = ""
}

func (p *producer) ending() Ending {
	return Ending{Marker: p.Ending, Logs: p.participantsOf(kindLog), Groups: p.participantsOf(kindGroup)}
}

// participantsOf returns the names of one kind of participant, in order.
func (p *producer) participantsOf(kind string) (names []string) {
	for one := range p.participants {
		if one.kind == kind {
			names = append(names, one.name)
		}
	}
	slices.Sort(names)
	return names
}

// Finish reports that every participant of an Ending has its marker.
type Finish struct{ Transaction *arusv1.Transaction }

func (c Finish) run(s *step) error {
	p := s.producers[c.Transaction.GetProducer()]
	if p == nil || !sameTransaction(p.Ending.GetTransaction(), c.Transaction) {
		return nil
	}
	for one := range p.participants {
		s.Changes = append(s.Changes, stored.Delete(key(p.name(), one.kind, one.name)))
	}
	s.participants -= len(p.participants)
	p.participants, p.Ending, p.StartedMs = map[participant]bool{}, nil, 0
	if p.Deleted {
		s.delete(p)
	} else {
		s.save(p)
	}
	return nil
}

// ForceAbort aborts a name's open transaction for an operator.
type ForceAbort struct {
	Name string
	// Aborted receives the transaction as it was, if one was open.
	Aborted *Status
}

func (c ForceAbort) run(s *step) error {
	p := s.producers[c.Name]
	if p == nil || p.Deleted {
		return errs.UnknownProducer.New("there is no producer %.249q; `arus transaction list` shows those there are", c.Name)
	}
	if p.isOpen() {
		*c.Aborted = p.status()
		s.abort(p, "an operator aborted it")
	}
	return nil
}

// abort aborts an open transaction that its producer has not asked to end.
func (s *step) abort(p *producer, cause string) {
	s.decide(p, false)
	p.AbortCause = cause
	if p.Kafka != nil { // Its requests do not name their transaction, so the rest of this one would begin the next.
		p.bumpKafkaEpoch()
	}
	s.save(p)
}

// Tick aborts the transactions that have been open for their timeout.
type Tick struct{}

func (Tick) run(s *step) error {
	for p, deadline := range s.deadlines {
		if !s.now.Before(deadline) {
			s.totals.TimedOut++
			s.abort(p, fmt.Sprintf("it was open for its whole timeout of %v", p.timeout()))
		}
	}
	return nil
}

// Resolve returns the marker for a transaction that is open in some partition, if no Ending will have one. That happens
// only if a recovery or a repair has lost entries, or if a batch was delayed until the partition had forgotten its
// transaction. Otherwise Resolve returns nil.
func (m *Machine) Resolve(t *arusv1.Transaction) *stored.Marker {
	p := m.producers[t.GetProducer()]
	if p == nil {
		return &stored.Marker{Transaction: t}
	}
	if sameTransaction(p.Ending.GetTransaction(), t) || p.isOpen() && sameTransaction(p.Current, t) {
		return nil
	}
	committed, _ := p.hasCommitted(t)
	return &stored.Marker{Transaction: t, Commit: committed}
}
