// Package transactions owns the state of all named producers and their transactions, and its form in Pebble. It decides
// who holds a name, which partitions and groups take part in a transaction, and whether that commits.
//
// It is a state machine with no goroutine, clock or access to a log. A command goes in; changes to Pebble come out, with
// the transactions whose markers are to be written. The caller replicates the changes, and writes markers only once those
// and all earlier changes are durable. If that fails, it drops the Machine and loads another.
//
// A transaction goes through these states. The next one gains no participant until all markers are written.
//
//	idle ──AddPartition, AddGroup──▶ open ──End, Open, Tick──▶ committing or aborting ──Finish──▶ idle, with the next number
//
// It calls only the leaves under internal/, and reads Pebble only in Load. Package coordinator runs it.
package transactions

import (
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// The bounds on what a Machine holds.
const (
	maxProducers = 100_000
	// Anyone who may produce can have names generated. So those get only a part of maxProducers, and one principal a part of that.
	maxGenerated, maxGeneratedEach = 50_000, 10_000
	maxParticipants                = 10_000 // the partitions and groups of one transaction
	maxTotalParticipants           = 1_000_000
	maxCheckpointBytes             = 4 << 10
	maxTotalCheckpoints            = 64 << 20 // in bytes
	// rememberedEpochs is for how many epochs of a name the last commit is remembered.
	rememberedEpochs = 8
)

// An epoch's high bits are the coordinator's term and its low bits are a counter, so no epoch is ever used twice.
const epochCounterBits = 40

// A Machine is the state of all named producers during one term of their coordinator. It is not safe for concurrent use.
type Machine struct {
	lastEpoch uint64
	producers map[string]*producer
	// generated counts the generated names, and generatedBy those of each principal.
	generated   int
	generatedBy map[string]int
	// deadlines has the open transactions, so that a Tick need not search for them.
	deadlines map[*producer]time.Time

	participants, checkpointBytes int // of all producers
	totals                        Totals
}

// A producer is one name. The transactions in its stored message are replaced, and never changed.
type producer struct {
	*stored.NamedProducer
	checkpoint []byte
	// participants are those of the transaction that is ending, or else of the open one.
	participants map[participant]bool
	// idleSince is when it was last used or loaded, by this coordinator's clock.
	idleSince time.Time
}

// A participant is a partition or a group that needs a transaction's marker.
type participant struct {
	kind string // kindLog or kindGroup
	name string
}

func (p *producer) name() string { return p.Current.GetProducer() }

// isOpen reports whether the holder's current transaction has begun.
func (p *producer) isOpen() bool { return p.Ending == nil && len(p.participants) > 0 }

func (p *producer) timeout() time.Duration { return time.Duration(p.TimeoutMs) * time.Millisecond }

// A Command is something that happens to the producers. A command that is refused changes nothing.
type Command interface{ run(*step) error }

// A Result is what a command did.
type Result struct {
	Changes []*stored.Change
	Endings []Ending
}

// An Ending asks for a decided transaction's markers to be written, and for that to be reported with Finish. After a crash
// it is asked for again.
type Ending struct {
	Marker       *stored.Marker
	Logs, Groups []string
}

// Step carries out a command at the time now.
func (m *Machine) Step(now time.Time, c Command) (Result, error) {
	s := &step{Machine: m, now: now}
	if err := c.run(s); err != nil {
		return Result{}, err
	}
	return s.Result, nil
}

// A step collects a command's result.
type step struct {
	*Machine
	Result
	now time.Time
}

// use saves a producer that its holder has just used.
func (s *step) use(p *producer) {
	p.LastUsedMs, p.idleSince = s.now.UnixMilli(), s.now
	s.save(p)
}

// named returns the producer with a name.
func (m *Machine) named(name string) (*producer, error) {
	if p := m.producers[name]; p != nil && !p.Deleted {
		return p, nil
	}
	return nil, errs.UnknownProducer.New("there is no producer %.249q: it was never opened, or was deleted or forgotten; open it again", name)
}

// holder returns the producer of a transaction, which must be its current one.
func (m *Machine) holder(t *arusv1.Transaction) (*producer, error) {
	p, err := m.named(t.GetProducer())
	switch {
	case err != nil:
		return nil, err
	case t.GetEpoch() != p.Current.GetEpoch():
		return nil, errFenced(p)
	case t.GetNumber() == 0 || t.GetNumber() > p.Current.GetNumber():
		return nil, errs.InvalidRequest.New("producer %q is at transaction %d, not %d; commit or abort that one first",
			p.name(), p.Current.GetNumber(), t.GetNumber())
	case t.GetNumber() < p.Current.GetNumber():
		return nil, errEnded(p, t)
	}
	return p, nil
}

func errFenced(p *producer) error {
	return errs.ProducerFenced.New("producer %q has been opened again by another client, which now holds the name", p.name())
}

func errEnded(p *producer, t *arusv1.Transaction) error {
	if cause := p.abortCause(t); cause != "" {
		return errs.TransactionEnded.New("transaction %d of producer %q was aborted: %s", t.GetNumber(), p.name(), cause)
	}
	return errs.TransactionEnded.New("transaction %d of producer %q has ended, and the next is number %d", t.GetNumber(), p.name(), p.Current.GetNumber())
}

// abortCause returns why the broker aborted a transaction of the current epoch, or "" if it did not or no longer knows.
func (p *producer) abortCause(t *arusv1.Transaction) string {
	if t.GetNumber()+1 == p.Current.GetNumber() {
		return p.AbortCause
	}
	return ""
}

func sameTransaction(a, b *arusv1.Transaction) bool {
	return a.GetEpoch() == b.GetEpoch() && a.GetNumber() == b.GetNumber()
}
