package integration

import (
	"context"
	"errors"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// forEachTransientFailure runs a test for each way in which a move of the coordinator can end a command.
func forEachTransientFailure(t *testing.T, test func(t *testing.T, inject func(*consumeCall, *arusv1.Command))) {
	t.Parallel()
	for name, inject := range map[string]func(*consumeCall, *arusv1.Command){
		"unavailable": func(c *consumeCall, m *arusv1.Command) { c.reply(m, errs.Unavailable.New("no coordinator")) },
		"unknown":     func(c *consumeCall, m *arusv1.Command) { c.reply(m, errs.OutcomeUnknown.New("who knows")) },
		"no reply":    func(c *consumeCall, _ *arusv1.Command) { close(c.out) },
	} {
		t.Run(name, func(t *testing.T) { test(t, inject) })
	}
}

func TestCommitsAndReleasesAreSentAgainAfterASetback(t *testing.T) {
	forEachTransientFailure(t, func(t *testing.T, inject func(*consumeCall, *arusv1.Command)) {
		script, client := startScript(t)
		var seen collector[int]
		newConsumer(t, client, member(), collect(&seen))
		call := await(t, script.consumes)
		call.deliver(1, frameAt(0))
		inject(call, expectCommand(t, call, (*arusv1.Command).GetCommit))

		call = await(t, script.consumes)
		call.reply(expectCommand(t, call, (*arusv1.Command).GetCommit), nil)
		call.out <- &arusv1.Event{Kind: &arusv1.Event_Revoking{Revoking: &arusv1.Revoking{Epoch: 1}}}
		inject(call, expectCommand(t, call, (*arusv1.Command).GetRelease))
		expectCommand(t, await(t, script.consumes), (*arusv1.Command).GetRelease)
		wantEqual(t, seen.all(), 0)
	})
}

// The epoch is what lets the broker count the attempt once, whether or not it took the first Fail.
func TestAFailureIsSentAgainUnderItsEpochAfterASetback(t *testing.T) {
	forEachTransientFailure(t, func(t *testing.T, inject func(*consumeCall, *arusv1.Command)) {
		script, client := startScript(t)
		var attempts collector[int]
		newConsumer(t, client, member(), func(_ context.Context, r *arus.Record) error {
			attempts.add(r.Attempt)
			return errors.New("no")
		})
		call := await(t, script.consumes)
		call.deliver(1, frameAt(0))
		inject(call, expectCommand(t, call, (*arusv1.Command).GetFail))
		fail := expectCommand(t, await(t, script.consumes), (*arusv1.Command).GetFail).GetFail()
		wantEqual(t, []int64{int64(fail.GetEpoch()), fail.GetOffset()}, 1, 0)
		wantEqual(t, attempts.all(), 1)
	})
}

func TestASeekIsSentAgainAfterASetback(t *testing.T) {
	forEachTransientFailure(t, func(t *testing.T, inject func(*consumeCall, *arusv1.Command)) {
		script, client := startScript(t)
		ctx, result := bounded(t), make(chan error, 1)
		c := newConsumer(t, client, member(), collect(nil))
		go func() { result <- c.Seek(ctx, "t", 0, arus.AtOffset(5)) }()
		call := await(t, script.consumes)
		inject(call, expectCommand(t, call, (*arusv1.Command).GetSeek))
		call = await(t, script.consumes)
		call.reply(expectCommand(t, call, (*arusv1.Command).GetSeek), nil)
		check(t, await(t, result))
	})
}

func TestASeekThatFailsAtLastAdmitsAnEarlierDoubt(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	ctx, result := bounded(t), make(chan error, 1)
	c := newConsumer(t, client, member(), collect(nil))
	go func() { result <- c.Seek(ctx, "t", 0, arus.AtOffset(5)) }()
	for _, reason := range []errs.Reason{errs.OutcomeUnknown, errs.NotAssigned} {
		call := await(t, script.consumes)
		call.reply(expectCommand(t, call, (*arusv1.Command).GetSeek), reason.New("no"))
	}
	wantError(t, await(t, result), arus.ErrNotAssigned, true)
}

func TestALeaveIsSentAgainAfterASetback(t *testing.T) {
	forEachTransientFailure(t, func(t *testing.T, inject func(*consumeCall, *arusv1.Command)) {
		script, client := startScript(t)
		ctx, result := bounded(t), make(chan error, 1)
		c := newConsumer(t, client, member(), collect(nil))
		go func() { result <- c.Close(ctx) }()
		call := await(t, script.consumes)
		inject(call, expectCommand(t, call, (*arusv1.Command).GetLeave))
		call = await(t, script.consumes)
		call.reply(expectCommand(t, call, (*arusv1.Command).GetLeave), nil)
		check(t, await(t, result))
	})
}

func TestAConsumerThatCannotLeaveStillClosesCleanly(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	ctx, result := bounded(t), make(chan error, 1)
	c := newConsumer(t, client, member(), collect(nil))
	go func() { result <- c.Close(ctx) }()
	call := await(t, script.consumes)
	call.reply(expectCommand(t, call, (*arusv1.Command).GetLeave), errs.Unavailable.New("no coordinator"))
	check(t, await(t, result)) // The next Leave gets no reply.
}

func TestAPassingStallIsNotReported(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	var seen collector[int]
	var stalls collector[error]
	cfg := member()
	cfg.OnStalled = func(_ arus.TopicPartition, err error) { stalls.add(err) }
	newConsumer(t, client, cfg, collect(&seen))
	call := await(t, script.consumes)
	call.stall(errs.Unavailable)
	call.deliver(1, frameAt(0))
	wantEqual(t, seen.await(t, 1), 0)
	wantEqual(t, stalls.all())
}

func TestTheProducerLeavesABrokerThatStaysUnavailable(t *testing.T) {
	t.Parallel()
	cutOff, healthy := listenScript(t), listenScript(t)
	p := newProducer(t, newClient(t, cutOff.addr, healthy.addr), arus.ProducerConfig{Topic: "t"})
	ctx := bounded(t)
	check(t, p.Send(ctx, numbered(0), nil))
	for call := await(t, cutOff.produces); ; {
		select {
		case send := <-call.in:
			sent{call: call, id: send.GetId()}.refuse(errs.Unavailable)
		case call := <-healthy.produces:
			call.expect(t, 0).store(0)
			check(t, p.Flush(ctx))
			return
		case <-ctx.Done():
			t.Fatal("the producer stayed with the first broker")
		}
	}
}
