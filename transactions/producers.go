package transactions

import (
	"cmp"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

const (
	defaultTimeout = time.Minute
	minTimeout     = 100 * time.Millisecond
	maxTimeout     = 15 * time.Minute

	// A name with no checkpoint is forgotten once it has been idle for its retention. One with a checkpoint is kept until it
	// is deleted, because its producer would otherwise start again from the beginning.
	nameRetention          = 7 * 24 * time.Hour
	generatedNameRetention = time.Hour
	// minIdle is how much of a retention the coordinator measures itself, in case a wrong clock dated the name's last use.
	minIdle = 10 * time.Minute
)

// Open gives a name a new holder. It fences the earlier one, and aborts the transaction which that left open.
type Open struct {
	// Name has been checked by the caller.
	Name string
	// Timeout is 0 for the default.
	Timeout time.Duration
	// Opened receives the result.
	Opened *arusv1.OpenProducerResponse
}

func (c Open) run(s *step) error {
	p, err := s.open(c.Name, c.Timeout)
	if err != nil {
		return err
	}
	p.Kafka = nil
	s.use(p)
	c.Opened.Transaction, c.Opened.Checkpoint = p.Current, p.checkpoint
	if n := len(p.Committed); n > 0 {
		c.Opened.LastCommitted = p.Committed[n-1]
	}
	return nil
}

// open begins a name's next epoch. The caller must save the producer.
func (s *step) open(name string, timeout time.Duration) (*producer, error) {
	timeout = cmp.Or(timeout, defaultTimeout)
	if timeout < minTimeout || timeout > maxTimeout {
		return nil, errs.InvalidRequest.New("a transaction's timeout must be from %v to %v, not %v", minTimeout, maxTimeout, timeout)
	}
	p := s.producers[name]
	if p == nil {
		if err := s.checkRoomForName(name); err != nil {
			return nil, err
		}
	}
	s.lastEpoch++
	switch {
	case p == nil:
		p = &producer{NamedProducer: &stored.NamedProducer{FirstEpoch: s.lastEpoch}, participants: map[participant]bool{}}
		s.producers[name] = p
		s.countName(name, 1)
	case p.isOpen():
		s.decide(p, false)
	}
	p.Current = &arusv1.Transaction{Producer: name, Epoch: s.lastEpoch, Number: 1}
	p.TimeoutMs, p.Deleted, p.AbortCause = timeout.Milliseconds(), false, ""
	return p, nil
}

func (m *Machine) checkRoomForName(name string) error {
	owner, generated := names.GeneratedOwner(name)
	switch {
	case len(m.producers) >= maxProducers:
		return errs.LimitExceeded.New("the cluster has %d producers' names, which is the limit; reuse names, or delete some", maxProducers)
	case generated && (m.generated >= maxGenerated || m.generatedBy[owner] >= maxGeneratedEach):
		return errs.LimitExceeded.New("a principal may have %d generated producers' names, and the cluster %d; "+
			"use one for many transactions, and delete it afterwards", maxGeneratedEach, maxGenerated)
	}
	return nil
}

// countName keeps count of the generated names, as one is added or removed.
func (m *Machine) countName(name string, change int) {
	owner, generated := names.GeneratedOwner(name)
	if !generated {
		return
	}
	m.generated += change
	m.generatedBy[owner] += change
	if m.generatedBy[owner] == 0 {
		delete(m.generatedBy, owner)
	}
}

// Delete forgets a name and its checkpoint, and aborts its open transaction.
type Delete struct {
	Name string
	// Found receives whether the name was known.
	Found *bool
}

func (c Delete) run(s *step) error {
	if p := s.producers[c.Name]; p != nil && !p.Deleted {
		*c.Found = true
		s.delete(p)
	}
	return nil
}

// delete removes a producer, or has Finish do that if it has markers to write.
func (s *step) delete(p *producer) {
	if p.isOpen() {
		s.decide(p, false)
	}
	s.setCheckpoint(p, nil)
	p.Deleted = true
	if p.Ending != nil {
		s.save(p)
		return
	}
	delete(s.producers, p.name())
	s.countName(p.name(), -1)
	s.Changes = append(s.Changes, stored.Delete(key(p.name(), kindState)))
}

// Expire forgets the names that have been idle for their retention.
type Expire struct {
	// ClusterTime returns the time to use as now when deciding whether something is older than age.
	ClusterTime func(age time.Duration) time.Time
}

func (c Expire) run(s *step) error {
	named, generated := c.ClusterTime(nameRetention).Add(-nameRetention), c.ClusterTime(generatedNameRetention).Add(-generatedNameRetention)
	for name, p := range s.producers {
		cutoff := named
		if names.IsGeneratedProducer(name) {
			cutoff = generated
		}
		idle := len(p.participants) == 0 && s.now.Sub(p.idleSince) >= minIdle && !time.UnixMilli(p.LastUsedMs).After(cutoff)
		if idle && p.checkpoint == nil {
			s.delete(p)
		}
	}
	return nil
}

// checkCheckpoint fails unless a producer may store this checkpoint.
func (m *Machine) checkCheckpoint(p *producer, checkpoint []byte) error {
	switch growth := len(checkpoint) - len(p.checkpoint); {
	case len(checkpoint) > maxCheckpointBytes:
		return errs.InvalidRequest.New("a checkpoint has at most %d bytes, not %d", maxCheckpointBytes, len(checkpoint))
	case len(checkpoint) > 0 && names.IsGeneratedProducer(p.name()):
		return errs.InvalidRequest.New("a checkpoint needs a producer with a name of its own, by which to open it again")
	case growth > 0 && m.checkpointBytes+growth > maxTotalCheckpoints:
		return errs.LimitExceeded.New("the producers' checkpoints have %d MiB in all, which is the limit; delete unused names", maxTotalCheckpoints>>20)
	}
	return nil
}

// setCheckpoint replaces a producer's checkpoint. An empty one deletes it.
func (s *step) setCheckpoint(p *producer, checkpoint []byte) {
	s.checkpointBytes += len(checkpoint) - len(p.checkpoint)
	switch {
	case len(checkpoint) > 0:
		p.checkpoint = checkpoint
		s.Changes = append(s.Changes, stored.Put(key(p.name(), kindCheckpoint), &stored.ProducerCheckpoint{Value: checkpoint}))
	case p.checkpoint != nil:
		p.checkpoint = nil
		s.Changes = append(s.Changes, stored.Delete(key(p.name(), kindCheckpoint)))
	}
}
