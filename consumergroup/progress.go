package consumergroup

import (
	"math"
	"strings"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
)

const (
	maxBackoff = time.Minute    // where doubling stops
	maxDelay   = 24 * time.Hour // that a member may name
)

// current returns the partition that a session holds under epoch.
func (s *step) current(session Session, epoch Epoch) (*partition, error) {
	m, err := s.member(session)
	if err != nil {
		return nil, err
	}
	p := m.group.epochs[epoch]
	if p == nil || p.Owner != m.id || p.parked() {
		return nil, StaleEpoch(epoch)
	}
	return p, nil
}

// StaleEpoch returns the error for a command that names an epoch which its session does not hold.
func StaleEpoch(epoch Epoch) error {
	return errs.StaleEpoch.New("epoch %d is stale: it has ended or was never this member's; use that of the latest assignment", epoch)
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
	if err != nil {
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

// moveTo puts the partition at a record that has not been tried.
func (s *step) moveTo(p *partition, offset int64) {
	p.Committed, p.Failures, p.LastError, p.DueMs, p.Intent = offset, 0, "", 0, 0
	s.save(p)
	s.trimRetries(p)
}

func (s *step) trimRetries(p *partition) {
	if names.IsRetryTopic(p.binding.Topic) {
		s.emit(Trim{p.binding.TopicId, p.Committed})
	}
}

// Fail commits the records before Offset, and uses an attempt of the one there.
type Fail struct {
	Session Session
	Epoch   Epoch
	Offset  int64
	Error   string
	Reject  bool           // give up at once
	Delay   *time.Duration // in place of the group's backoff
}

func (c Fail) run(s *step) error {
	p, err := s.current(c.Session, c.Epoch)
	switch {
	case err != nil:
		return err
	case c.Delay != nil && (*c.Delay < 0 || *c.Delay > maxDelay):
		return errs.InvalidRequest.New("the delay must be from 0 to a day, not %v", *c.Delay)
	case len(p.group.intents) >= maxIntents:
		return errBusy(p.group)
	}
	if err := s.commit(p, c.Offset); err != nil {
		return err
	}
	p.Failures = min(p.Failures, math.MaxInt32-1) + 1
	// Without the copy, the part that is kept would hold all of the text in memory.
	p.LastError = strings.Clone(strings.ToValidUTF8(c.Error[:min(len(c.Error), maxErrorBytes)], ""))
	s.save(p)

	config := p.group.Config
	if limit := config.GetMaxAttempts(); c.Reject || limit > 0 && p.Failures >= limit {
		s.giveUp(p)
		return nil
	}
	delay := backoff(config.GetBackoff().AsDuration(), p.Failures)
	if c.Delay != nil {
		delay = *c.Delay
	}
	p.DueMs = s.now.Add(delay + time.Millisecond - 1).UnixMilli() // Rounded up, so never early.
	s.restart(p)
	return nil
}

// backoff returns the wait after a record's nth failure.
func backoff(first time.Duration, n int32) time.Duration {
	wait := first
	for ; n > 1 && 0 < wait && wait < maxBackoff; n-- {
		wait *= 2
	}
	return max(first, min(wait, maxBackoff))
}

// giveUp parks p until its record is in the dead-letter topic. Only then does it move on.
func (s *step) giveUp(p *partition) {
	if _, revoking := s.revoking[p]; revoking {
		s.unassign(p, nil)
	}
	p.Intent = s.intend(p.group, &stored.Intent{Work: &stored.Intent_DeadLetter{DeadLetter: &stored.DeadLetter{
		TopicId:   p.binding.TopicId,
		Partition: p.index,
		Offset:    p.Committed,
		Attempts:  p.Failures,
		Error:     p.LastError,
	}}})
}

// A Target is an offset in a partition.
type Target struct {
	TopicID   string
	Partition int32
	Offset    int64
}

// Seek moves committed offsets, back as well as forward, and begins new epochs.
type Seek struct {
	Group   string
	Targets []Target
	// Session, if set, is a member that must hold every partition.
	Session Session
}

func (c Seek) run(s *step) error {
	g, err := s.group(c.Group)
	if err != nil {
		return err
	}
	for _, t := range c.Targets {
		p := g.partition(t.TopicID, t.Partition)
		switch {
		case p == nil:
			return errs.TopicNotFound.New("group %q no longer reads a topic that it was to seek in", g.name)
		case names.IsRetryTopic(p.binding.Topic):
			return errs.InvalidRequest.New("a group cannot seek in its redriven records")
		case c.Session != 0 && (p.owner() == nil || p.owner().session != c.Session):
			return errs.NotAssigned.New("the member does not hold %s", p.name())
		}
	}
	for _, t := range c.Targets {
		p := g.partition(t.TopicID, t.Partition)
		s.moveTo(p, t.Offset)
		s.restart(p)
	}
	return nil
}
