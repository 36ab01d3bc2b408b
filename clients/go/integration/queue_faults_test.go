package integration

import (
	"context"
	"errors"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
)

// failFirstTryOf returns a handler that calls next, and then fails record n the first time.
func failFirstTryOf(n int, next arus.Handler) arus.Handler {
	return func(ctx context.Context, r *arus.Record) error {
		if err := next(ctx, r); err != nil || numberOf(r) != n || r.Attempt > 1 {
			return err
		}
		return errors.New("not yet")
	}
}

// hold returns a handler that waits at the gate with any record.
func (g *gate) hold(ctx context.Context, r *arus.Record) error {
	return g.at(numberOf(r), new(collector[int]))(ctx, r)
}

func TestRecordsInHandSurviveABrokenStream(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]func(*testing.T, *arustest.Broker, *proxy, *gate){
		"handlers outlast a cut": func(t *testing.T, broker *arustest.Broker, proxy *proxy, gate *gate) {
			proxy.cut()
			fill(t, broker.Client(), 0, 6, 7)
			awaitInFlight(t, broker.Client(), 7) // Only a new stream can have been handed that one.
			gate.open()
		},
		"handlers end during a cut": func(t *testing.T, broker *arustest.Broker, proxy *proxy, gate *gate) {
			proxy.refusing.Store(true)
			dialled := proxy.dialled.Load()
			proxy.cut()
			eventually(t, "the consumer dials again", func() bool { return proxy.dialled.Load() > dialled })
			gate.open()
			fill(t, broker.Client(), 0, 6, 7)
			proxy.refusing.Store(false)
		},
		"replies are lost": func(t *testing.T, broker *arustest.Broker, proxy *proxy, gate *gate) {
			proxy.mute()
			gate.open()
			eventually(t, "the broker has the settles", func() bool {
				return summary(t, broker.Client()).GetLag() == 1 && progress(t, broker.Client(), 0).GetBlocker().GetFailures() == 1
			})
			fill(t, broker.Client(), 0, 6, 7)
			awaitInFlight(t, broker.Client(), 2) // The second try is lost on its way, too.
			proxy.cut()
		},
		"handlers outlast a restart": func(t *testing.T, broker *arustest.Broker, _ *proxy, gate *gate) {
			broker.Restart()
			fill(t, broker.Client(), 0, 6, 7)
			awaitInFlight(t, broker.Client(), 7)
			gate.open()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, client := withRecords(t, 6)
			createQueue(t, client, time.Millisecond)
			proxy, gate, cfg := startProxy(t, broker.Addr()), newGate(), queueMember(3, 10)
			cfg.SessionTimeout = time.Minute
			var seen collector[try]
			newConsumer(t, newClient(t, proxy.addr()), cfg, tried(&seen, failFirstTryOf(0, gate.hold)))
			seen.await(t, 3)
			awaitInFlight(t, client, 6)
			outage(t, broker, proxy, gate)
			awaitSettled(t, client)
			wantEqual(t, byNumber(seen.all()), append([]try{{0, 1}, {0, 2}}, firstTries(1, 7)...)...)
		})
	}
}

func TestALostRecordIsCancelledAndNeverRunsBesideItsNextCopy(t *testing.T) {
	t.Parallel()
	broker, client := withRecords(t, 2)
	proxy, cfg := startProxy(t, broker.Addr()), queueMember(4, 10)
	cfg.SessionTimeout = time.Second
	var seen collector[try]
	cancelled, proceed := make(chan struct{}, 2), make(chan struct{})
	newConsumer(t, newClient(t, proxy.addr()), cfg, tried(&seen, func(ctx context.Context, _ *arus.Record) error {
		select {
		case <-proceed:
			return ctx.Err()
		case <-ctx.Done():
			cancelled <- struct{}{}
		}
		<-proceed
		return arus.Reject(errors.New("too late to count"))
	}))
	seen.await(t, 2)
	proxy.refusing.Store(true)
	proxy.cut()
	await(t, cancelled)
	await(t, cancelled)
	awaitInFlight(t, client, 0)
	proxy.refusing.Store(false)
	awaitInFlight(t, client, 1) // They are suspects now, and come alone.
	summary(t, client)          // A round trip, in which it would begin.
	wantEqual(t, byNumber(seen.all()), firstTries(0, 2)...)

	close(proceed)
	awaitSettled(t, client)
	wantEqual(t, byNumber(seen.all()), try{0, 1}, try{0, 1}, try{1, 1}, try{1, 1})
	wantEqual(t, []int64{summary(t, client).GetDeadLetters()}, 0)
}

func TestAQueueRepeatsNothingWhileItsBrokersDrain(t *testing.T) {
	t.Parallel()
	for name, brokers := range map[string]int{"one broker": 1, "three": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const count, keys = 1500, 50
			cluster := arustest.StartCluster(t, brokers)
			client, order, rolled := cluster.Client(), newKeyOrder(t, keys), make(chan struct{})
			fillKeyed(t, client, count, keys)
			createQueue(t, client, time.Millisecond)
			for range 2 {
				cfg := queueMember(4, 20)
				cfg.SessionTimeout = time.Minute
				newConsumer(t, client, cfg, order.around(func(_ context.Context, r *arus.Record) error {
					if r.Attempt > 1 {
						t.Errorf("record %d has used an attempt", numberOf(r))
					}
					select {
					case <-rolled:
					case <-time.After(20 * time.Millisecond): // Work enough to last through the restarts.
					}
					return nil
				}))
			}
			eventually(t, "work has begun", func() bool { return order.total() > 0 })
			cluster.Roll()
			close(rolled)
			awaitSettled(t, client)
			wantEqual(t, []int{order.total()}, count)
		})
	}
}

// handOut sends one record of a queue, under epoch 1.
func (c *consumeCall) handOut(offset int, failures int32) {
	delivery := &arusv1.Delivery{Epoch: 1, Topic: "t", Failures: failures}
	wire.SetBatches(delivery, frameAt(offset))
	c.out <- &arusv1.Event{Kind: &arusv1.Event_Delivery{Delivery: delivery}}
}

func (c *consumeCall) holding() (offsets []int64) {
	for _, records := range c.open.GetJoin().GetHolding().GetRecords() {
		offsets = append(offsets, records.GetOffsets()...)
	}
	return offsets
}

func TestSettlesAreSentAgainAfterASetback(t *testing.T) {
	forEachTransientFailure(t, func(t *testing.T, inject func(*consumeCall, *arusv1.Command)) {
		script, client := startScript(t)
		var seen collector[try]
		newConsumer(t, client, queueMember(1, 0), tried(&seen, failFirstTryOf(1, collect(new(collector[int])))))
		call := await(t, script.consumes)
		if call.open.GetJoin().GetHolding() != nil {
			t.Error("a new process claims to have outlived a stream")
		}
		call.handOut(0, 0)
		inject(call, expectCommand(t, call, (*arusv1.Command).GetAck))

		call = await(t, script.consumes)
		wantEqual(t, call.holding(), 0)
		call.reply(expectCommand(t, call, (*arusv1.Command).GetAck), nil)
		call.handOut(1, 0)
		inject(call, expectCommand(t, call, (*arusv1.Command).GetFail))

		call = await(t, script.consumes)
		wantEqual(t, call.holding(), 1)
		fail := expectCommand(t, call, (*arusv1.Command).GetFail).GetFail()
		wantEqual(t, []try{{int(fail.GetOffset()), int(fail.GetAttempt())}}, try{1, 1})
		wantEqual(t, seen.all(), firstTries(0, 2)...)
	})
}

func TestASettleWaitsOutAFullDiskOnTheSameStream(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	newConsumer(t, client, queueMember(1, 0), collect(new(collector[int])))
	call := await(t, script.consumes)
	call.handOut(7, 0)
	for _, refusal := range []errs.Reason{errs.DiskFull, errs.DiskFull, errs.NotAssigned} {
		ack := expectCommand(t, call, (*arusv1.Command).GetAck)
		wantEqual(t, ack.GetAck().GetOffsets(), 7)
		call.reply(ack, refusal.New("no"))
	}
	close(call.out)
	if holding := await(t, script.consumes).open.GetJoin().GetHolding(); holding == nil || len(holding.GetRecords()) > 0 {
		t.Errorf("the member rejoined holding %v; want an empty holding", holding)
	}
}

func TestARetryThatOvertakesItsFailsReplyIsAnotherCopy(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	gate := newGate()
	newConsumer(t, client, queueMember(1, 0), func(ctx context.Context, r *arus.Record) error {
		if r.Attempt == 1 {
			return errors.New("not yet")
		}
		return gate.hold(ctx, r)
	})
	call := await(t, script.consumes)
	call.handOut(0, 0)
	expectCommand(t, call, (*arusv1.Command).GetFail)
	call.handOut(0, 1)
	await(t, gate.reached)
	close(call.out)

	call = await(t, script.consumes)
	wantEqual(t, call.holding(), 0)
	gate.open()
	expectCommand(t, call, func(command *arusv1.Command) *arusv1.Offsets {
		if command.GetFail() != nil || command.GetRelease() != nil {
			t.Errorf("the member sent %v about a record that it is handling", command)
		}
		return command.GetAck()
	})
}

func TestAQueueReportsGapsAndStalls(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	var told collector[any]
	cfg := queueMember(1, 0)
	cfg.OnGap = func(g arus.Gap) { told.add(g) }
	cfg.OnStalled = func(tp arus.TopicPartition, _ error) { told.add(tp) }
	newConsumer(t, client, cfg, collect(nil))
	call := await(t, script.consumes)
	for partition, reason := range []errs.Reason{errs.Unavailable, errs.StorageFailed} {
		stalled := &arusv1.Stalled{Topic: "t", Partition: int32(partition), Error: errs.ToProto(reason.New("no"))}
		call.out <- &arusv1.Event{Kind: &arusv1.Event_Stalled{Stalled: stalled}}
	}
	call.out <- &arusv1.Event{Kind: &arusv1.Event_Gap{Gap: &arusv1.Gap{Topic: "t", StartOffset: 2, EndOffset: 5}}}
	wantEqual[any](t, told.await(t, 2), arus.TopicPartition{Topic: "t", Partition: 1}, arus.Gap{Topic: "t", StartOffset: 2, EndOffset: 5})
}

func TestAQueuesMemberLeavesRatherThanHandleADamagedBatch(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	c := newConsumer(t, client, queueMember(1, 0), collect(nil))
	call, frame := await(t, script.consumes), frameAt(0)
	frame[len(frame)-1] ^= 1
	call.deliver(1, frame)
	call.reply(expectCommand(t, call, (*arusv1.Command).GetLeave), nil)
	await(t, c.Done())
	wantError(t, c.Err(), arus.ErrStorageFailed, false)
}
