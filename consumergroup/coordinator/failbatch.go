package coordinator

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/replication/peerpb"
)

const (
	// maxBatchFails bounds the failures that go to the coordinator as one command.
	maxBatchFails = 1_024
	// maxBatchesUnderWay is how many batches of failures can be waiting for their commit before the batcher holds back
	// the next batch. That batch is then sent when it fills, or when an earlier batch ends.
	maxBatchesUnderWay = 4
)

// A failBatcher is a MemberConn that gathers the failures that a member reports together, and passes them on as one
// command. An ack names many records and a failure only one, so each failure would otherwise cost a message between
// brokers and an entry in the groups' log.
type failBatcher struct {
	conn  MemberConn
	level func() feature.Level

	mu       sync.Mutex // keeps the commands in order
	gathered []consumergroup.Fail
	dones    []func(error)
	underWay int // the batches that are sent and not yet answered
}

func (b *failBatcher) Do(command consumergroup.MemberCommand, done func(error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fail, isFail := command.(consumergroup.Fail)
	if !isFail || b.level() < feature.Release2 {
		b.flush()
		b.conn.Do(command, done)
		return
	}
	b.gathered = append(b.gathered, fail)
	b.dones = append(b.dones, done)
	switch {
	case len(b.gathered) == maxBatchFails:
		b.flush()
	case len(b.gathered) == 1 && b.underWay < maxBatchesUnderWay:
		go b.lockAndFlush() // Flushing in the background lets the caller add its request's other failures first.
	}
}

func (b *failBatcher) lockAndFlush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.flush()
}

func (b *failBatcher) Disconnect(timeout time.Duration) {
	b.lockAndFlush()
	b.conn.Disconnect(timeout)
}

// flush passes on the gathered failures, if there are any. The lock is held.
func (b *failBatcher) flush() {
	if len(b.gathered) == 0 {
		return
	}
	command := consumergroup.FailEach{Fails: b.gathered}
	dones := b.dones
	b.gathered, b.dones = nil, nil
	b.underWay++
	b.conn.Do(command, func(err error) {
		some, partly := errors.AsType[refusals](err)
		for i, done := range dones {
			if partly {
				done(some[int32(i)])
			} else {
				done(err)
			}
		}
		go b.batchEnded() // This callback must neither block nor use the connection.
	})
}

func (b *failBatcher) batchEnded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.underWay--
	b.flush()
}

// refusals is the error of a batch of failures that was partly refused. It has each refusal by its index in the batch.
// The other failures were carried out.
type refusals map[int32]error

func (r refusals) Error() string { return fmt.Sprintf("%d failures of a batch were refused", len(r)) }

// failEach carries out a batch of failures in one step.
func (m *localConn) failEach(command consumergroup.FailEach, done func(error)) {
	command.Refusals = map[int32]error{}
	m.leadership.submit(command.From(m.session), func(err error) {
		if err == nil && len(command.Refusals) > 0 {
			err = refusals(command.Refusals)
		}
		done(err)
	})
}

// encodeReply returns the message that answers a command on a member's stream.
func encodeReply(id uint64, err error) *peerpb.MemberEvent {
	reply := &peerpb.MemberEvent{Kind: &peerpb.MemberEvent_Reply{Reply: id}}
	some, partly := errors.AsType[refusals](err)
	if !partly {
		reply.Error = errs.ToProto(err)
		return reply
	}
	reply.Refusals = map[int32]*arusv1.Error{}
	for i, refusal := range some {
		reply.Refusals[i] = errs.ToProto(refusal)
	}
	return reply
}

// decodeReply returns the error that encodeReply was given.
func decodeReply(reply *peerpb.MemberEvent) error {
	if len(reply.GetRefusals()) == 0 {
		return errs.FromProto(reply.GetError())
	}
	some := refusals{}
	for i, refusal := range reply.GetRefusals() {
		some[i] = errs.FromProto(refusal)
	}
	return some
}
