package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// A scriptedProducer sends records that each fill a batch, and keeps their results.
type scriptedProducer struct {
	*arus.Producer
	script  *script
	results collector[entry]
}

func newScriptedProducer(t *testing.T, timeout time.Duration) *scriptedProducer {
	script, client := startScript(t)
	return &scriptedProducer{script: script, Producer: newProducer(t, client, arus.ProducerConfig{Topic: "t", DeliveryTimeout: timeout})}
}

// send sends records of over half a batch each, and seals the last, so that all are pipelined.
func (p *scriptedProducer) send(t *testing.T, count int) {
	for range count {
		check(t, p.Send(bounded(t), &arus.Record{Value: make([]byte, 260<<10)}, func(r arus.Receipt, err error) {
			p.results.add(entry{receipt: r, err: err})
		}))
	}
	_ = p.Flush(within(t, 0))
}

func (p *scriptedProducer) offsets(t *testing.T, count int) (offsets []int64) {
	for _, e := range p.results.await(t, count) {
		offsets = append(offsets, e.receipt.Offset)
	}
	return offsets
}

func wantSameProducer(t *testing.T, a, b sent, same bool) {
	t.Helper()
	if (a.ProducerID == b.ProducerID) != same || b.ProducerID == 0 {
		t.Fatalf("the producer ids are %x and %x; want them the same: %v", a.ProducerID, b.ProducerID, same)
	}
}

func TestNoMoreIsInFlightThanTheBrokerRemembers(t *testing.T) {
	t.Parallel()
	p := newScriptedProducer(t, 0)
	p.send(t, batch.MaxInFlight+1)
	call := await(t, p.script.produces)
	first := call.expect(t, 0)
	for i := uint64(1); i < batch.MaxInFlight; i++ {
		call.expect(t, i).store(int64(i))
	}
	first.doubt() // The window stays where it is, so the repeat comes before anything new.
	again := call.expect(t, 0)
	wantSameProducer(t, first, again, true)
	again.store(0)
	call.expect(t, batch.MaxInFlight).store(batch.MaxInFlight)
	if offsets := p.offsets(t, batch.MaxInFlight+1); !slices.IsSorted(offsets) || offsets[0] != 0 {
		t.Errorf("the callbacks had the offsets %v", offsets)
	}
}

func TestARetryableRefusalIsResentInSequence(t *testing.T) {
	t.Parallel()
	p := newScriptedProducer(t, 0)
	p.send(t, 2)
	call := await(t, p.script.produces)
	first, second := call.expect(t, 0), call.expect(t, 1)
	second.refuse(errs.EarlierBatchFailed)
	first.refuse(errs.DiskFull)
	again := call.expect(t, 0)
	wantSameProducer(t, first, again, true)
	again.store(0)
	call.expect(t, 1).store(1)
	wantEqual(t, p.offsets(t, 2), 0, 1)
}

func TestAFinalRefusalFailsOneBatchAndRenumbersTheRest(t *testing.T) {
	t.Parallel()
	p := newScriptedProducer(t, 0)
	p.send(t, 2)
	call := await(t, p.script.produces)
	first, second := call.expect(t, 0), call.expect(t, 1)
	first.refuse(errs.StorageFailed)
	second.refuse(errs.UnknownProducer)
	again := call.expect(t, 0)
	wantSameProducer(t, first, again, false)
	again.store(0)
	wantEqual(t, p.offsets(t, 2), -1, 0)
	wantError(t, p.results.all()[0].err, arus.ErrStorageFailed, false)
}

func TestAForgottenProducerStartsOverUnlessABatchIsInDoubt(t *testing.T) {
	t.Parallel()
	p := newScriptedProducer(t, 0)
	p.send(t, 2)
	call := await(t, p.script.produces)
	first := call.expect(t, 0)
	first.store(0)
	call.expect(t, 1).refuse(errs.UnknownProducer)
	again := call.expect(t, 0)
	wantSameProducer(t, first, again, false)
	again.store(1)
	wantEqual(t, p.offsets(t, 2), 0, 1)

	p.send(t, 1)
	call.expect(t, 1).doubt()
	call.expect(t, 1).refuse(errs.UnknownProducer)
	wantError(t, p.results.await(t, 3)[2].err, arus.Reason("UNKNOWN_PRODUCER"), true)
}

func TestAfterATimeoutTheProducerGoesOnOverANewStream(t *testing.T) {
	t.Parallel()
	p := newScriptedProducer(t, 2*time.Second)
	p.send(t, 2)
	call := await(t, p.script.produces)
	first := call.expect(t, 0)
	first.refuse(errs.DiskFull)
	call.expect(t, 1) // It gets no answer.
	results := p.results.await(t, 2)
	wantError(t, results[0].err, arus.ErrDeliveryTimeout, false)
	wantError(t, results[1].err, arus.ErrDeliveryTimeout, true)
	if !strings.Contains(results[0].err.Error(), "DISK_FULL") {
		t.Errorf("the error does not name its cause: %v", results[0].err)
	}

	p.send(t, 1)
	call.expect(t, 0).refuse(errs.EarlierBatchFailed)
	again := await(t, p.script.produces).expect(t, 0)
	wantSameProducer(t, first, again, false)
	again.store(0)
	wantEqual(t, p.offsets(t, 3), -1, -1, 0)
}

// The script answers pings but sends no heartbeats, as a proxy would whose broker has died.
func TestASilentBrokerIsGivenUpOn(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	check(t, newProducer(t, client, arus.ProducerConfig{Topic: "t"}).Send(bounded(t), numbered(0), nil))
	newConsumer(t, client, member(), collect(nil))
	first := await(t, script.produces).expect(t, 0)
	await(t, script.consumes)

	wantSameProducer(t, first, await(t, script.produces).expect(t, 0), true)
	wantEqual(t, []string{await(t, script.consumes).open.GetJoin().GetMemberId()}, "m")
}

func damagedFrames() []byte {
	bad := frameAt(1)
	bad[len(bad)-1] ^= 1
	return slices.Concat(frameAt(0), bad, frameAt(2))
}

func TestAConsumerReportsStallsAndStopsAtDamage(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	var seen collector[int]
	var stalls collector[error]
	cfg := member()
	cfg.OnStalled = func(_ arus.TopicPartition, err error) { stalls.add(err) }
	newConsumer(t, client, cfg, collect(&seen))
	call := await(t, script.consumes)
	call.stall(errs.Internal)
	wantError(t, stalls.await(t, 1)[0], arus.ErrInternal, false)
	call.deliver(1, damagedFrames())
	wantError(t, stalls.await(t, 2)[1], arus.ErrStorageFailed, false)
	wantEqual(t, seen.all(), 0)

	close(call.out)
	if resume := await(t, script.consumes).open.GetJoin().GetResume(); len(resume) > 0 {
		t.Errorf("the consumer would resume past the damage: %v", resume)
	}
}

func TestAReaderReturnsDamageAndFinalStalls(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	for _, play := range []func(*consumeCall){
		func(c *consumeCall) { c.deliver(1, damagedFrames()) },
		func(c *consumeCall) { c.stall(errs.Unavailable); c.deliver(1, frameAt(0)); c.stall(errs.StorageFailed) },
	} {
		r := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})
		play(await(t, script.consumes))
		wantEqual(t, next(t, r, 1), 0)
		_, err := r.Next(bounded(t))
		wantError(t, err, arus.ErrStorageFailed, false)
	}
}

func TestWhatIsUnconfirmedIsSentAgainOnTheNextStream(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	gate := newGate()
	newConsumer(t, client, member(), gate.at(0, new(collector[int])))
	call := await(t, script.consumes)
	call.deliver(1, frameAt(0))
	call.deliver(1, frameAt(1))
	await(t, gate.reached)
	call.out <- &arusv1.Event{Kind: &arusv1.Event_Revoking{Revoking: &arusv1.Revoking{Epoch: 1}}}
	call.deliver(7, frameAt(0))
	for _, epoch := range []uint64{1, 1, 7} { // Dropped deliveries give their bytes back.
		credit := expectCommand(t, call, (*arusv1.Command).GetCredit).GetCredit()
		wantEqual(t, []uint64{credit.GetEpoch(), uint64(credit.GetBytes())}, epoch, 1000)
	}
	gate.open()
	call.reply(expectCommand(t, call, (*arusv1.Command).GetCommit), errs.DiskFull.New("full"))

	call = await(t, script.consumes)
	commit := expectCommand(t, call, (*arusv1.Command).GetCommit)
	wantEqual(t, []int64{commit.GetCommit().GetOffset()}, 1)
	call.reply(commit, nil)
	expectCommand(t, call, (*arusv1.Command).GetRelease)
	close(call.out)
	expectCommand(t, await(t, script.consumes), (*arusv1.Command).GetRelease)
}

func TestReconnectingDoesNotPileUpDeliveries(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	var seen collector[int]
	gate, cfg := newGate(), member()
	cfg.BufferBytes = 32 * 2000 // A partition's window is two deliveries.
	newConsumer(t, client, cfg, gate.at(0, &seen))
	call := await(t, script.consumes)
	for _, from := range []int{0, 2, 2} {
		call.deliver(1, frameAt(from))
		call.deliver(1, frameAt(from+1))
		close(call.out)
		call = await(t, script.consumes)
		wantEqual(t, []int64{call.open.GetJoin().GetResume()[0].GetOffset()}, 2)
	}
	call.deliver(1, frameAt(2))
	gate.open()
	wantEqual(t, seen.await(t, 3), 0, 1, 2)
}

func TestACommitThatCrossesTheEndOfItsSessionIsNotFatal(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	newConsumer(t, client, member(), collect(new(collector[int])))
	call := await(t, script.consumes)
	call.deliver(1, frameAt(0))
	call.reply(expectCommand(t, call, (*arusv1.Command).GetCommit), errs.SessionNotFound.New("ended"))
	close(call.out)
	expectCommand(t, await(t, script.consumes), (*arusv1.Command).GetCommit)
}

// Its first copy may still be on its way through another broker, and both would be stored.
func TestABatchInDoubtCannotBeRefusedForItsPlacement(t *testing.T) {
	t.Parallel()
	p := newScriptedProducer(t, 0)
	p.send(t, 1)
	call := await(t, p.script.produces)
	first := call.expect(t, 0)
	first.doubt()
	again := call.expect(t, 0)
	again.store(0)
	wantEqual(t, []int32{first.partitionCount, again.partitionCount}, 1, 0)
	wantEqual(t, p.offsets(t, 1), 0)
}
