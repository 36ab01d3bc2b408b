package consumergroup

import (
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
)

// current returns the partition that a stream's member holds under epoch.
func (s *step) current(session Session, epoch Epoch) (*partition, error) {
	m, err := s.member(session)
	if err != nil {
		return nil, err
	}
	if m.worker != nil {
		return nil, NotInAQueue(m.group.name)
	}
	p := m.group.epochs[epoch]
	if p == nil || p.Owner != m.id || p.deadLettering() {
		return nil, StaleEpoch(epoch)
	}
	return p, nil
}

// StaleEpoch returns the error for a command that names an epoch which its session does not hold.
func StaleEpoch(epoch Epoch) error {
	return errs.StaleEpoch.New("epoch %d is stale: it has ended or was never this member's; use that of the latest assignment", epoch)
}

// NotInAQueue returns the error for a stream group's command that a queue's member gives.
func NotInAQueue(group string) error {
	return errs.ModeMismatch.New("group %q is a queue, whose members hold records and not partitions; ack, fail or release those", group)
}

// Commit stores that the records before Offset are processed. The caller has
// checked that they were delivered.
type Commit struct {
	Session Session
	Epoch   Epoch
	Offset  int64
}

func (c Commit) run(s *step) error {
	p, err := s.current(c.Session, c.Epoch)
	// With filters, a commit that is behind is ignored, because the broker itself commits past the records that the
	// filters left out.
	if err != nil || c.Offset < p.Committed && filtered(p.binding) {
		return err
	}
	return s.commit(p, c.Offset)
}

func (s *step) commit(p *partition, offset int64) error {
	if offset < p.Committed {
		return errs.CommitBehind.New("%s is committed up to %d, so %d would go back; seek to do that", p.name(), p.Committed, offset)
	}
	if offset > p.Committed {
		s.moveTo(p, offset)
	}
	return nil
}

// moveTo sets the partition's committed offset, and clears the failure state of the record that it was at.
func (s *step) moveTo(p *partition, offset int64) {
	s.noteMove(p, offset)
	p.Committed, p.Failure, p.needsMember = offset, nil, false
	p.Unset = false
	s.setKafkaCommit(p, nil)
	p.Losses = p.losses()
	p.forgetCommittedExpiries()
	s.save(p)
	s.trimRetries(p)
}

func (s *step) trimRetries(p *partition) {
	if names.IsRetryTopic(p.binding.Topic) {
		s.emit(Trim{TopicID: p.binding.TopicId, Offset: p.Committed})
	}
}

// failPartition commits the records before the one that failed, and has the partition wait for that record's retry or
// its dead letter.
func (s *step) failPartition(c Fail) error {
	p, err := s.current(c.Session, c.Epoch)
	if err != nil {
		return err
	}
	if err := p.checkNoTransaction(); err != nil {
		return err
	}
	if err := s.commit(p, c.Offset); err != nil {
		return err
	}
	p.Failure = s.decideFailure(p, p.Failure, c)
	s.save(p)
	// If the record is being dead-lettered, the partition moves on only once that is stored.
	if _, revoking := s.revoking[p]; !p.deadLettering() {
		s.restart(p)
	} else if revoking {
		s.unassign(p, nil)
	}
	return nil
}
