package chaos

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/tests/chaos/history"
)

// readEverywhere reads the topics through each broker, and then waits for the readers that have followed them all along.
func (w *transactional) readEverywhere(readers []*trackedReader) {
	var final *trackedReader
	for _, b := range w.brokers {
		final = w.newTrackedReader(b.String())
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
func (w *transactional) readWithGo(client *arus.Client) func(*trackedReader) {
	return func(f *trackedReader) {
		// A reader ends when a lone broker's disk fails. The next one starts over, and passes what the last has read.
		read := map[topicPartition]int64{}
		for {
			err := w.readUntilFailure(client, f, read)
			if w.ctx.Err() != nil || err == nil {
				return
			}
			if !errors.Is(err, arus.ErrStorageFailed) {
				w.broke(f.name, err)
				return
			}
			w.sleep(500 * time.Millisecond)
		}
	}
}

// readUntilFailure runs one reader. It notes the records from the offsets in read on, and then sets those to where it ended.
func (w *transactional) readUntilFailure(client *arus.Client, f *trackedReader, read map[topicPartition]int64) error {
	var reader *arus.Reader
	w.await(f.name+" is open", func() (err error) {
		reader, err = client.NewReader(w.ctx, arus.ReaderConfig{Topics: transactionalTopics, OnGap: func(gap arus.Gap) { w.broke(f.name, gap) }})
		return err
	})
	if reader == nil {
		return nil
	}
	defer reader.Close()
	readBefore := maps.Clone(read)
	for record, err := range reader.All(w.ctx) {
		if err != nil {
			return err
		}
		if p := (topicPartition{record.Topic, record.Partition}); record.Offset >= readBefore[p] {
			f.got(p, record.Offset, record.Value)
			read[p] = record.Offset + 1
		}
	}
	return nil
}

// readWithStubs makes each fetch through any broker.
func (w *transactional) readWithStubs(f *trackedReader) {
	for next := map[topicPartition]int64{}; w.ctx.Err() == nil; w.sleep(500 * time.Millisecond) {
		_ = f.fetchAll(w.anyBroker, next) // It goes on from where it failed.
	}
}

type topicPartition struct {
	topic     string
	partition int32
}

// A trackedReader writes down what one reader gets, from the start of each partition.
type trackedReader struct {
	*run
	name string

	mu   sync.Mutex
	ends map[topicPartition]int64 // the offset after the last record that it got
}

func (w *transactional) newTrackedReader(name string) *trackedReader {
	return &trackedReader{run: w.run, name: name, ends: map[topicPartition]int64{}}
}

// follow starts a reader, which must go on until the run ends.
func (w *transactional) follow(name string, read func(*trackedReader)) *trackedReader {
	f := w.newTrackedReader(name)
	w.tasks.Go(func() { read(f) })
	return f
}

func (f *trackedReader) got(p topicPartition, offset int64, value []byte) {
	f.Add(history.Event{Op: history.Got, Who: f.name, Topic: p.topic, Partition: p.partition, Offset: offset, Value: string(value)})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ends[p] = offset + 1
}

func (f *trackedReader) noteEnd() {
	if f.ctx.Err() == nil {
		f.Add(history.Event{Op: history.GotAll, Who: f.name})
	}
}

// behind returns an error unless it has come as far as a reader that has finished.
func (f *trackedReader) behind(final *trackedReader) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for p, end := range final.ends {
		err = errors.Join(err, unless(f.ends[p] >= end, "it is at %d of %d in %v", f.ends[p], end, p))
	}
	return err
}

// fetchAll reads each partition from its offset in next to its stable offset, and updates next.
func (f *trackedReader) fetchAll(through func() *broker, next map[topicPartition]int64) (err error) {
	for _, topic := range transactionalTopics {
		for partition := range int32(transactionalPartitions) {
			err = errors.Join(err, f.fetch(through(), topicPartition{topic, partition}, next))
		}
	}
	return err
}

func (f *trackedReader) fetch(b *broker, p topicPartition, next map[topicPartition]int64) error {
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
