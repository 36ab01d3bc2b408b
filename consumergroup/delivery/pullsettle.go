package delivery

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// An Outcome is what a Puller's client says about a record. Each is one of a queue member's commands.
type Outcome int8

// The outcomes.
const (
	Ack Outcome = iota
	Fail
	Reject
	Release
	Extend
)

// The errors that the queue stores for a client that gives none.
const (
	failedText   = "released by a share consumer"
	rejectedText = "rejected by a share consumer"
)

// A Span gives one outcome to the records from First to Last.
type Span struct {
	First, Last int64
	Outcome     Outcome
}

// A Settlement is what a client says about one partition's records. Its spans do not overlap.
type Settlement struct {
	Partition Partition
	Spans     []Span
}

// A Settling is settlements that are under way.
type Settling struct {
	puller   *Puller
	refusals []error // by settlement
	commands []*settlingCommand
	underWay sync.WaitGroup
}

type settlingCommand struct {
	*arusv1.Command
	settlement int
	sentOn     *Session // nil until it is sent
	err        error
}

// unfinished reports whether the command should be sent on the member's next session.
func (c *settlingCommand) unfinished() bool {
	return c.sentOn == nil || errs.Retryable(c.err) || errors.Is(c.err, errs.SessionNotFound)
}

// Settle begins to carry out settlements. One that names a record which the client does not hold is refused whole, with
// NotAssigned. The caller may Pull once, and must then Wait.
func (p *Puller) Settle(settlements []Settlement) *Settling {
	st := &Settling{puller: p, refusals: make([]error, len(settlements))}
	p.mu.Lock()
	for i, settlement := range settlements {
		st.refusals[i] = p.checkHeld(settlement)
		if st.refusals[i] == nil {
			st.addCommands(i, settlement)
		}
	}
	p.mu.Unlock()
	if s := p.current(); s != nil {
		st.send(s)
	}
	return st
}

// checkHeld fails unless the client holds every record of a settlement. The lock is held.
func (p *Puller) checkHeld(settlement Settlement) error {
	held := p.held[settlement.Partition]
	for _, span := range settlement.Spans {
		for offset := span.First; offset <= span.Last; offset++ {
			if _, found := held[offset]; !found {
				return errs.NotAssigned.New("the session does not hold the record at offset %d; it is settled, or its lock has run out", offset)
			}
		}
	}
	return nil
}

// addCommands adds the commands for the settlement of an index, and takes its records from the client. The lock is held.
func (st *Settling) addCommands(index int, settlement Settlement) {
	p := st.puller
	type listKey struct {
		epoch   consumergroup.Epoch
		outcome Outcome
	}
	lists := map[listKey]*[]int64{}
	for _, span := range settlement.Spans {
		for offset := span.First; offset <= span.Last; offset++ {
			l := p.held[settlement.Partition][offset]
			key := listKey{l.epoch, span.Outcome}
			if list := lists[key]; list != nil {
				*list = append(*list, l.offset)
			} else {
				command, list := commandFor(l, span.Outcome)
				lists[key] = list
				st.commands = append(st.commands, &settlingCommand{Command: command, settlement: index})
			}
			if span.Outcome != Extend {
				p.forget(settlement.Partition, offset)
				p.settling = append(p.settling, l)
			}
		}
	}
}

// commandFor returns the command that gives a record an outcome. If it can name more records of the epoch, it also returns
// its list of offsets.
func commandFor(l lease, outcome Outcome) (_ *arusv1.Command, list *[]int64) {
	records := &arusv1.Offsets{Epoch: uint64(l.epoch), Offsets: []int64{l.offset}}
	switch outcome {
	case Ack:
		return &arusv1.Command{Kind: &arusv1.Command_Ack{Ack: records}}, &records.Offsets
	case Extend:
		return &arusv1.Command{Kind: &arusv1.Command_Extend{Extend: records}}, &records.Offsets
	case Release:
		release := &arusv1.Release{Epoch: records.Epoch, Offsets: records.Offsets}
		return &arusv1.Command{Kind: &arusv1.Command_Release{Release: release}}, &release.Offsets
	}
	fail := &arusv1.Fail{Epoch: records.Epoch, Offset: l.offset, Attempt: l.failures + 1, Error: failedText}
	if outcome == Reject {
		fail.Reject, fail.Error = true, rejectedText
	}
	return &arusv1.Command{Kind: &arusv1.Command_Fail{Fail: fail}}, nil
}

// send sends the unfinished commands. None may be under way.
func (st *Settling) send(s *Session) {
	for _, c := range st.commands {
		if !c.unfinished() {
			continue
		}
		c.sentOn = s
		st.underWay.Add(1)
		s.do(c.Command, func(err error) {
			c.err = err
			st.underWay.Done()
		})
	}
}

// Wait returns the result of each settlement, once those that succeed are durable. If the coordinator is lost, it sends them
// to the next one, until ctx ends.
func (st *Settling) Wait(ctx context.Context) []error {
	p := st.puller
	for st.underWay.Wait(); st.endSessionsOfUnfinished(); st.underWay.Wait() {
		s := p.awaitSession(ctx)
		if s == nil || ctx.Err() != nil {
			break
		}
		st.send(s)
	}
	p.mu.Lock()
	p.settling = p.settling[:0]
	p.mu.Unlock()
	failed := false
	for _, c := range st.commands {
		if c.unfinished() {
			c.err = errs.OutcomeUnknown.New("the groups' coordinator did not answer in time; the records may be delivered again")
		}
		failed = failed || c.err != nil
		st.refusals[c.settlement] = cmp.Or(st.refusals[c.settlement], c.err)
	}
	if failed {
		p.resync()
	}
	return st.refusals
}

// endSessionsOfUnfinished reports whether some command is unfinished, and ends the session that it failed on.
func (st *Settling) endSessionsOfUnfinished() (found bool) {
	for _, c := range st.commands {
		if !c.unfinished() {
			continue
		}
		found = true
		if c.sentOn != nil {
			c.sentOn.end(errs.Unavailable.New("the member must join again: %v", c.err))
		}
	}
	return found
}
