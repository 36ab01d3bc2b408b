package transactions

import (
	"errors"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// ErrEnding is matched by the error of a command that must wait until its producer's last transaction has all of its markers.
// Until then, some partition could not tell the batches of the two transactions apart.
var ErrEnding = errors.New("the producer's last transaction is still ending")

// AddPartition makes a partition a participant of a transaction, which begins if it has not yet. That must be durable
// before the transaction writes to the partition, or an abort would leave it open there.
type AddPartition struct {
	Transaction *arusv1.Transaction
	Log         string
}

func (c AddPartition) run(s *step) error {
	p, err := s.holder(c.Transaction)
	if err != nil {
		return err
	}
	return s.add(p, nil, participant{kindLog, c.Log})
}

// AddGroup is AddPartition for a group whose offsets or acks the transaction is to commit.
type AddGroup struct {
	Transaction *arusv1.Transaction
	Group       string
}

func (c AddGroup) run(s *step) error {
	p, err := s.holder(c.Transaction)
	if err != nil {
		return err
	}
	return s.add(p, nil, participant{kindGroup, c.Group})
}

// add adds all of the participants to a producer's current transaction, or none. Only Kafka's requests have a sender.
func (s *step) add(p *producer, sender *stored.KafkaSender, wanted ...participant) error {
	if p.Ending != nil {
		return StillEnding(p.name())
	}
	var added []participant
	for _, one := range wanted {
		if !p.participants[one] {
			added = append(added, one)
		}
	}
	switch {
	case len(added) == 0:
		return nil
	case len(p.participants)+len(added) > maxParticipants:
		return errs.LimitExceeded.New("a transaction has at most %d partitions and groups", maxParticipants)
	case s.participants+len(added) > maxTotalParticipants:
		return errs.Overloaded.New("the open transactions have %d partitions and groups in all, which is the limit; try again", maxTotalParticipants)
	}
	if !p.isOpen() {
		p.StartedMs, s.deadlines[p] = s.now.UnixMilli(), s.now.Add(p.timeout())
		if p.Kafka != nil {
			p.Kafka = &stored.KafkaHolder{Current: p.Kafka.Current, BegunBy: sender}
		}
		s.use(p)
	}
	for _, one := range added {
		s.addParticipant(p, one)
		s.Changes = append(s.Changes, &stored.Change{Key: key(p.name(), one.kind, one.name), Value: []byte{}})
	}
	return nil
}

func (m *Machine) addParticipant(p *producer, one participant) {
	if !p.participants[one] {
		p.participants[one] = true
		m.participants++
	}
}

// StillEnding returns the error for a name whose last transaction has markers that are yet to be written.
func StillEnding(name string) error {
	return endingError{errs.Unavailable.New("the last transaction of producer %q has yet to reach all of its partitions; try again", name)}
}

// An endingError reads as its cause, and also matches ErrEnding.
type endingError struct{ error }

func (e endingError) Unwrap() []error { return []error{e.error, ErrEnding} }
