package server_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

var queueCutSeeds = flag.Uint64("queue-cut-seeds", 2, "how many seeds the queue's power-cut test runs")

const (
	trialKeys  = 5 // A record's key is its offset modulo this.
	flakyEvery = 7 // These records fail their first attempt.
)

// TestPowerCutsKeepAQueuesPromises cuts the power at random points while a queue on an
// until-acked topic hands out, acks, retries and dead-letters, and while the topic is trimmed.
func TestPowerCutsKeepAQueuesPromises(t *testing.T) {
	t.Parallel()
	for seed := range *queueCutSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			if err := newQueueTrial(t, seed).run(); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// TestPowerCutsFindAQueueThatForgets checks that the queue's power-cut test fails when acks are lost and records are
// not.
func TestPowerCutsFindAQueueThatForgets(t *testing.T) {
	t.Parallel()
	tr := newQueueTrial(t, 0)
	b := tr.found()
	equal(t, "the producer's error", tr.produce(b, 10), nil)
	forgetful := b.disk.CutPower()
	var consumer sync.WaitGroup
	consumer.Go(func() { _ = tr.consume(b, math.MaxInt64) }) // It ends with the broker.
	b.awaitLag("q", 0)
	b.stop()
	consumer.Wait()

	if err := tr.consume(must(startOn(t, forgetful, Config{}))(t), math.MaxInt64); !errors.Is(err, errBrokenPromise) {
		t.Fatalf("all acks were lost, and the consumer found %v", err)
	}
}

var errBrokenPromise = errors.New("a promise is broken")

// A queueTrial has one partition. Its own fields are under the trial's lock too.
type queueTrial struct {
	*trial
	fates  map[int64]fate
	latest map[int64]int64 // by key, the offset last delivered
}

// A fate is what the consumer knows of a record.
type fate struct {
	failures  int32 // that the broker has shown or confirmed
	answered  bool  // an ack or a reject was sent
	confirmed bool
}

func newQueueTrial(t *testing.T, seed uint64) *queueTrial {
	return &queueTrial{trial: newTrial(t, seed), fates: map[int64]fate{}, latest: map[int64]int64{}}
}

func (tr *queueTrial) found() *broker {
	b := must(startOn(tr.t, tr.disk, Config{}))(tr.t)
	b.topicWith("t", untilAcked())
	b.bound("q", queueMode, whole("t"))
	return b
}

func (tr *queueTrial) run() error {
	tr.found().stop()
	whileTrimming := tr.random.IntN(cutsPerSeed)
	for cut := range cutsPerSeed {
		if err := tr.runUntilCut(cut == whileTrimming); err != nil {
			return fmt.Errorf("after %d cuts: %w", cut, err)
		}
	}
	return tr.finish()
}

func (tr *queueTrial) runUntilCut(whileTrimming bool) error {
	tr.powerOff.Store(false)
	after := make(chan *simdisk.Disk, 1)
	cutWithin := func(operations int) {
		tr.disk.CutPowerAfter(1+tr.random.IntN(operations), func(d *simdisk.Disk) {
			tr.powerOff.Store(true)
			after <- d
		})
	}
	if !whileTrimming {
		cutWithin([]int{60, 800, 800, 800}[tr.random.IntN(4)]) // The first falls during recovery.
	}
	b, err := startOn(tr.t, tr.disk, Config{})
	if err != nil {
		return err
	}
	var clients sync.WaitGroup
	defer clients.Wait()
	defer b.stop()
	if err := tr.check(b); err != nil {
		return err
	}
	if whileTrimming {
		// Trims are rare among a busy broker's writes, so it is left with nothing else to do.
		start, settled := b.partition("t", 0).GetStartOffset(), (tr.stored[0]+10)*recordsPerBatch
		if err := tr.produce(b, tr.stored[0]+20); err != nil {
			return err
		}
		tr.spawn(&clients, func() error { return tr.consume(b, settled) })
		b.eventually("half was settled", func() bool {
			return tr.failure() != nil || b.group("q").GetPartitions()[0].GetCommittedOffset() >= settled
		})
		cutWithin(15)
		b.eventually("the trim began", func() bool { return tr.failure() != nil || b.partition("t", 0).GetStartOffset() > start })
	} else {
		tr.spawn(&clients, func() error { return tr.consume(b, math.MaxInt64) })
	}
	tr.spawn(&clients, func() error { return tr.produce(b, math.MaxInt64) })
	select {
	case tr.disk = <-after:
		return tr.failure()
	case <-b.ctx.Done():
		return errors.Join(tr.failure(), errors.New("the workload stopped before the cut"))
	}
}

func (tr *queueTrial) failure() error {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return errors.Join(tr.failures...)
}

func trialRecord(offset int64) *arusv1.Record {
	return &arusv1.Record{Key: strconv.AppendInt(nil, offset%trialKeys, 10), Value: fmt.Appendf(nil, "%-400d", offset)}
}

// produce resends the batch that the last cut left in doubt, and goes on until so many are stored.
func (tr *queueTrial) produce(b *broker, batches int64) error {
	for sequence := tr.stored[0]; sequence < batches; sequence++ {
		records := numbered(7, uint64(sequence))
		for i := range int64(recordsPerBatch) {
			records.Records = append(records.Records, trialRecord(sequence*recordsPerBatch+i))
		}
		stored, err := b.publish("t", 0, records)
		if err != nil {
			return err
		}
		if stored.GetBaseOffset() != sequence*recordsPerBatch {
			return fmt.Errorf("batch %d was stored at offset %d", sequence, stored.GetBaseOffset())
		}
		if !tr.promised(func() { tr.stored[0]++ }) {
			break
		}
	}
	return nil
}

// consume answers the records before an offset, each delivery's last first, and holds the others.
func (tr *queueTrial) consume(b *broker, before int64) error {
	stream, err := b.Consume(b.ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&arusv1.ConsumeRequest{Open: &arusv1.Open{Role: &arusv1.Open_Join{Join: returning("m", 100)}}})
	confirms := []func(){nil}
	for err == nil {
		var response *arusv1.ConsumeResponse
		if response, err = stream.Receive(); err != nil {
			break
		}
		event, request := response.GetEvent(), new(arusv1.ConsumeRequest)
		if gap := event.GetGap(); gap != nil {
			return fmt.Errorf("%w: the queue has the gap %v", errBrokenPromise, gap)
		}
		if reply := event.GetReply(); reply != nil {
			if err = errs.FromProto(reply.GetError()); err == nil {
				tr.promised(confirms[reply.GetId()])
			}
		}
		for _, j := range slices.Backward(jobsOf(event.GetDelivery())) {
			tr.promised(func() {
				if err = errors.Join(err, tr.receive(j)); j.offset < before {
					command, confirm := tr.answer(j)
					command.Id, confirms = uint64(len(confirms)), append(confirms, confirm)
					request.Commands = append(request.Commands, command)
				}
			})
		}
		if err == nil && len(request.Commands) > 0 {
			err = stream.Send(request)
		}
	}
	return err
}

// receive checks a delivered record against all that came before.
func (tr *queueTrial) receive(j job) error {
	f, key, failures := tr.fates[j.offset], j.offset%trialKeys, j.delivery.GetFailures()
	var fault string
	switch {
	case !proto.Equal(j.Record, trialRecord(j.offset)):
		fault = "is not what was sent"
	case f.confirmed:
		fault = "came again after it was settled"
	case j.offset < tr.latest[key]:
		fault = "came after a later one of its key"
	case j.offset >= trialKeys && !tr.fates[j.offset-trialKeys].answered:
		fault = "came before the last of its key was settled"
	case failures < f.failures:
		fault = "has lost a failure"
	case failures > 1 || failures == 1 && j.offset%flakyEvery != 0:
		fault = "has a failure that nobody reported"
	default:
		f.failures = failures
		tr.fates[j.offset], tr.latest[key] = f, j.offset
		return nil
	}
	return fmt.Errorf("%w: %v at offset %d %s", errBrokenPromise, j, j.offset, fault)
}

// answer returns the command for a record, and what to note once it is confirmed.
func (tr *queueTrial) answer(j job) (*arusv1.Command, func()) {
	note := func(change func(*fate)) {
		f := tr.fates[j.offset]
		change(&f)
		tr.fates[j.offset] = f
	}
	if j.offset%flakyEvery == 0 && j.delivery.GetFailures() == 0 {
		return fail(j, nil), func() { note(func(f *fate) { f.failures = 1 }) }
	}
	note(func(f *fate) { f.answered = true })
	confirm := func() { note(func(f *fate) { f.confirmed = true }) }
	if j.offset%poisonEvery == 0 {
		return discard(j), confirm
	}
	return ack(j), confirm
}

// check compares a recovered broker with what it promised.
func (tr *queueTrial) check(b *broker) error {
	log, committed := b.partition("t", 0), b.group("q").GetPartitions()[0].GetCommittedOffset()
	if log.GetEndOffset() < tr.stored[0]*recordsPerBatch || committed > log.GetEndOffset() {
		return fmt.Errorf("%d batches were acknowledged and the queue is at %d, but the log is %v", tr.stored[0], committed, log)
	}
	for offset := range max(committed, log.GetStartOffset()) {
		if !tr.fates[offset].answered {
			return fmt.Errorf("offset %d was never settled, but the queue is at %d and the log is %v", offset, committed, log)
		}
	}
	return nil
}

// finish lets the queue catch up. The poison records, and no others, must each be one dead letter.
func (tr *queueTrial) finish() error {
	tr.powerOff.Store(false)
	b, err := startOn(tr.t, tr.disk, Config{})
	if err != nil {
		return err
	}
	var consumer sync.WaitGroup
	defer consumer.Wait()
	defer b.stop()
	if err := tr.check(b); err != nil {
		return err
	}
	tr.spawn(&consumer, func() error { return tr.consume(b, math.MaxInt64) })
	b.eventually("all was settled and trimmed", func() bool {
		log := b.partition("t", 0)
		return tr.failure() != nil || log.GetStartOffset() == log.GetEndOffset()
	})
	var got, want []int64
	for _, letter := range b.deadLetters("q") {
		if got = append(got, letter.GetSourceOffset()); !proto.Equal(letter.GetRecord(), trialRecord(letter.GetSourceOffset())) {
			return fmt.Errorf("a dead letter is %v", letter)
		}
	}
	for offset, end := int64(0), b.partition("t", 0).GetEndOffset(); offset < end; offset += poisonEvery {
		want = append(want, offset)
	}
	if slices.Sort(got); tr.failure() == nil && !slices.Equal(got, want) {
		return fmt.Errorf("the dead letters are of the offsets\n%v, but the poison ones are\n%v", got, want)
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return errors.Join(append(tr.failures, tr.check(b))...)
}
