package consumergroup

import (
	"math"
	"strings"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

const maxBackoff = time.Minute // the backoff stops doubling at this value

// Fail uses one attempt of the record at Offset. In a stream group it also commits the records before Offset.
type Fail struct {
	Session Session
	Epoch   Epoch
	Offset  int64
	Error   string
	Reject  bool           // dead-letter the record at once
	Delay   *time.Duration // in place of the group's backoff
	Attempt int32          // in a queue group, the number of the attempt that failed, or 0 if it is not given
}

func (c Fail) run(s *step) error {
	m, err := s.member(c.Session)
	switch {
	case err != nil:
		return err
	case c.Delay != nil && *c.Delay < 0:
		return errs.InvalidRequest.New("the delay must be 0 or more, not %v", *c.Delay)
	}
	if err := m.group.checkRoomForDeadLetter(); err != nil {
		return err
	}
	if m.worker != nil {
		return s.failRecord(c)
	}
	return s.failPartition(c)
}

// FailEach is several Fails of one session in one step. A Fail that is refused does not stop the others. It stores its
// dead letters in a bundle, which release 1 cannot read, so it needs feature.Release2.
type FailEach struct {
	Fails []Fail
	// Refusals receives the error of each Fail that is refused, by its index in Fails.
	Refusals map[int32]error
}

func (c FailEach) run(s *step) error {
	s.bundle = new(deadLetterBundle)
	for i, fail := range c.Fails {
		if err := fail.run(s); err != nil {
			c.Refusals[int32(i)] = err
		}
	}
	return nil
}

// decideFailure counts a failure of one of p's records, and returns the record's new failure state. Either the state
// has the time of the next attempt, or an intent to dead-letter the record is now open.
func (s *step) decideFailure(p *partition, before *stored.FailureState, c Fail) *stored.FailureState {
	t := &stored.FailureState{Failures: min(before.GetFailures(), math.MaxInt32-1) + 1, LastError: clipError(c.Error)}
	config := p.group.Config
	if limit := config.GetMaxAttempts(); c.Reject || limit > 0 && t.Failures >= limit {
		s.giveUp(p, c.Offset, t)
		return t
	}
	p.group.failures.Retries++
	delay := backoff(config.GetBackoff().AsDuration(), t.Failures)
	if c.Delay != nil {
		delay = *c.Delay
	}
	if delay > 0 {
		t.FailedMs = s.now.UnixMilli()
		t.DueMs = s.now.Add(delay).Add(time.Millisecond - 1).UnixMilli() // Rounded up, so never early.
	}
	return t
}

// giveUp opens the intent to dead-letter a record of p, and stores its id in the record's failure state.
func (s *step) giveUp(p *partition, offset int64, t *stored.FailureState) {
	t.Intent = s.openIntent(p.group, &stored.Intent{Work: &stored.Intent_DeadLetter{DeadLetter: &stored.DeadLetter{
		TopicId: p.binding.TopicId, Partition: p.index, Offset: offset, Attempts: t.Failures, Error: t.LastError, Epoch: p.Epoch,
	}}})
	p.group.failures.GivenUp++
}

// clipError returns the part of an error's text that is kept. It is a copy, which does not hold the rest in memory.
func clipError(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], ""))
}

// adjustForClock moves a stored failure state back in time if this coordinator's clock is behind the time of the
// failure, so that the backoff is not prolonged. t may be nil.
func (s *step) adjustForClock(t *stored.FailureState) {
	if ahead := t.GetFailedMs() - s.now.UnixMilli(); ahead > 0 {
		t.FailedMs, t.DueMs = t.FailedMs-ahead, t.DueMs-ahead
	}
}

// backoff returns the wait after a record's nth failure.
func backoff(first time.Duration, n int32) time.Duration {
	wait := first
	for ; n > 1 && 0 < wait && wait < maxBackoff; n-- {
		wait *= 2
	}
	return max(first, min(wait, maxBackoff))
}
