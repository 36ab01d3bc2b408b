package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	arus "github.com/arusmq/arus/clients/go"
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

// work runs the workload until sending ends, which is after the last fault. It then lets the groups finish, and reads all
// that they and the producers have written.
func (w *transactional) work(sending context.Context) {
	defer close(w.done)
	client := w.filtered.newClient(w.brokers...)
	readers := []*follower{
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

// readEverywhere reads the topics through each broker, and then waits for the readers that have followed them all along.
func (w *transactional) readEverywhere(readers []*follower) {
	var final *follower
	for _, b := range w.brokers {
		final = w.newFollower(b.String())
		next := map[topicPartition]int64{}
		w.await(fmt.Sprint(b, " serves the transactions"), func() error {
			return final.fetchAll(func() *broker { return b }, next)
		})
		final.noteEnd()
	}
	for _, reader := range readers {
		w.await(reader.name+" is at the end", func() error { return reader.behind(final) })
		reader.noteEnd()
	}
}

// readWithGo returns a reader of the Go client.
func (w *transactional) readWithGo(client *arus.Client) func(*follower) {
	return func(f *follower) {
		var reader *arus.Reader
		w.await(f.name+" is open", func() (err error) {
			reader, err = client.NewReader(w.ctx, arus.ReaderConfig{Topics: transactionalTopics, OnGap: func(gap arus.Gap) { w.broke(f.name, gap) }})
			return err
		})
		if reader == nil {
			return
		}
		defer reader.Close()
		for record, err := range reader.All(w.ctx) {
			if err == nil {
				f.got(topicPartition{record.Topic, record.Partition}, record.Offset, record.Value)
			} else if w.ctx.Err() == nil {
				w.broke(f.name, err)
			}
		}
	}
}

// readWithStubs makes each fetch through any broker.
func (w *transactional) readWithStubs(f *follower) {
	for next := map[topicPartition]int64{}; w.ctx.Err() == nil; w.sleep(200 * time.Millisecond) {
		_ = f.fetchAll(w.anyBroker, next) // It goes on from where it failed.
	}
}

type topicPartition struct {
	topic     string
	partition int32
}

// A follower writes down what one reader gets, from the start of each partition.
type follower struct {
	*run
	name string

	mu   sync.Mutex
	ends map[topicPartition]int64 // the offset after the last record that it got
}

func (w *transactional) newFollower(name string) *follower {
	return &follower{run: w.run, name: name, ends: map[topicPartition]int64{}}
}

// follow starts a reader, which must go on until the run ends.
func (w *transactional) follow(name string, read func(*follower)) *follower {
	f := w.newFollower(name)
	w.tasks.Go(func() { read(f) })
	return f
}

func (f *follower) got(p topicPartition, offset int64, value []byte) {
	f.Add(history.Event{Op: history.Got, Who: f.name, Topic: p.topic, Partition: p.partition, Offset: offset, Value: string(value)})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ends[p] = offset + 1
}

func (f *follower) noteEnd() {
	if f.ctx.Err() == nil {
		f.Add(history.Event{Op: history.GotAll, Who: f.name})
	}
}

// behind returns an error unless it has come as far as a reader that has finished.
func (f *follower) behind(final *follower) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for p, end := range final.ends {
		err = errors.Join(err, unless(f.ends[p] >= end, "it is at %d of %d in %v", f.ends[p], end, p))
	}
	return err
}

// fetchAll reads each partition from its offset in next to its stable offset, and updates next.
func (f *follower) fetchAll(through func() *broker, next map[topicPartition]int64) (err error) {
	for _, topic := range transactionalTopics {
		for partition := range int32(transactionalPartitions) {
			err = errors.Join(err, f.fetch(through(), topicPartition{topic, partition}, next))
		}
	}
	return err
}

func (f *follower) fetch(b *broker, p topicPartition, next map[topicPartition]int64) error {
	for {
		reply, err := call(f.run, b.api.Fetch, &arusv1.FetchRequest{Topic: p.topic, Partition: p.partition, Start: arus.AtOffset(next[p]).Proto()})
		if err != nil {
			return err
		}
		for _, batch := range reply.GetBatches() {
			for i, record := range batch.GetRecords() {
				f.got(p, batch.GetBaseOffset()+int64(i), record.GetValue())
			}
		}
		if next[p] = reply.GetNextOffset(); next[p] >= reply.GetEndOffset() {
			return nil
		}
	}
}
