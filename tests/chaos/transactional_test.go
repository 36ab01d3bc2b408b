package chaos

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/tests/chaos/history"
)

const (
	transactionalPartitions = 2
	// transactionTimeout is shorter than the longest faults, so that the broker aborts some transactions by itself.
	transactionTimeout = 4 * time.Second
)

var transactionalTopics = []string{history.Inputs, history.Ledger, history.Outputs}

// transactional is a fourth, light workload: transactional producers, exactly-once groups and their readers, all in this process.
type transactional struct {
	*run
	serial atomic.Uint64 // numbers the transactions, and makes values unique
	done   chan struct{} // closed once the final logs are in the history, or the run is stuck

	// witness commits the transactions whose coordinator is killed, and the last of the run. Its user holds witnessing.
	witness    *namedProducer
	witnessing sync.Mutex

	workers []*worker
}

func (r *run) newTransactional() *transactional {
	w := &transactional{run: r, done: make(chan struct{})}
	w.witness = w.stubProducer("witness")
	for _, topic := range transactionalTopics {
		r.await("topic "+topic+" is made", func() error {
			_, err := call(r, r.anyBroker().admin.CreateTopic, &arusv1.CreateTopicRequest{Name: topic, Config: &arusv1.TopicConfig{
				Partitions: new(int32(transactionalPartitions)), SegmentBytes: new(int64(16 << 10)),
				Retention: &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}},
			}})
			return unless(err == nil || refusedAs(err, errs.TopicExists), "%v", err)
		})
	}
	for name, mode := range modes {
		w.addGoWorkers("once-"+name, mode)
	}
	for _, flow := range kafkaFlows {
		w.addKafkaWorkers(flow)
	}
	return w
}

func (w *transactional) logger(who string) *slog.Logger {
	return slog.New(slog.NewTextHandler(w.clientLog, nil)).With("who", who)
}

// start runs the workload in the background. After stop, it finishes and closes done.
func (w *transactional) start() (stop func()) {
	sending, stop := context.WithCancel(w.ctx)
	w.tasks.Go(func() { w.work(sending) })
	return stop
}

// pause sleeps between two steps of the workload, and for longer while the machine cannot keep up.
func (w *transactional) pause(ctx context.Context) {
	const usual = 200 * time.Millisecond
	sleep(ctx, min(w.Pace(usual), 4*usual))
}

// work runs the workload until sending ends, which is after the last fault. It then lets the groups finish, and reads all
// that they and the producers have written.
func (w *transactional) work(sending context.Context) {
	defer close(w.done)
	client := w.filtered.newClient(w.brokers...)
	readers := []*trackedReader{
		w.follow("stub-reader", w.readWithStubs), w.follow("go-reader", w.readWithGo(client)), w.follow("kafka-reader", w.readWithKafka),
	}
	var producers, workers sync.WaitGroup
	for _, p := range []*namedProducer{
		w.stubProducer("stub-producer"), w.goProducer("go-producer", client), w.kafkaProducer(oldFlow), w.kafkaProducer(kip890Flow),
	} {
		producers.Go(func() { p.produce(sending) })
	}
	producers.Go(func() { w.publishAtomically(sending) })
	working, dismiss := context.WithCancel(w.ctx)
	for _, one := range w.workers {
		workers.Go(func() { one.work(sending, working) })
	}
	producers.Wait()
	w.awaitOutputs(w.commitLastInputs())
	dismiss()
	workers.Wait()
	w.awaitHealthy()
	w.awaitStable()
	w.readEverywhere(readers)
}

// commitLastInputs ends each partition of the inputs with a record that can be read, and returns their offsets. A Kafka
// group's commit never passes the aborted records and the markers that would otherwise be last.
func (w *transactional) commitLastInputs() map[int32]int64 {
	w.witnessing.Lock()
	defer w.witnessing.Unlock()
	offsets := map[int32]int64{}
	w.await("the last inputs are committed", func() error {
		h, err := w.witness.open()
		if err != nil {
			return err
		}
		defer h.close()
		t := h.begin()
		records := t.inEveryPartition(history.Inputs)
		if err := t.send(records); err != nil {
			return err
		}
		for _, record := range records {
			offsets[record.Partition] = record.Offset
		}
		outcome := t.commit()
		return errors.Join(outcome.err, unless(outcome.op == history.DidCommit, "it is %s", outcome.op))
	})
	return offsets
}

// awaitOutputs waits until each exactly-once group has committed past the last inputs.
func (w *transactional) awaitOutputs(last map[int32]int64) {
	drained := map[string]bool{}
	for _, one := range w.workers {
		if drained[one.group] {
			continue
		}
		var least int64
		w.await("group "+one.group+" has finished", func() error {
			described, err := w.filtered.describe(one.group)
			var finished int
			var sum int64
			for _, p := range described.GetPartitions() {
				sum += p.GetCommittedOffset()
				if p.GetCommittedOffset() > last[p.GetPartition()] {
					finished++
				}
			}
			if finished < transactionalPartitions && sum > least {
				least, err = sum, errShrinking
			}
			return errors.Join(err, unless(finished == transactionalPartitions, "the last inputs are at %v, and it is %v", last, described))
		})
		if drained[one.group] = true; w.ctx.Err() == nil {
			w.Add(history.Event{Op: history.Drained, Who: "run", Group: one.group})
		}
	}
}

// awaitStable waits until no transaction is open in any partition.
func (w *transactional) awaitStable() {
	for _, topic := range transactionalTopics {
		w.awaitPartitions(topic, "has no transaction open", func(p *arusv1.PartitionStatus) error {
			return unless(p.GetHeldBack() == nil, "it is %v", p)
		})
	}
}
