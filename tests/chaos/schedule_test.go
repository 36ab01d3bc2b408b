package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/tests/chaos/history"
)

const (
	timerPartitions = 3
	// timerStep divides every delay and due time, so that many records share one.
	timerStep  = 500 * time.Millisecond
	timerSteps = 4
	// timersSoon is more than any delay, together with the error of a clock that is not overruled.
	timersSoon = 20 * time.Second
	// timerBatchesPerErasure spaces out the erasures, which make a replica that is behind need a snapshot.
	timerBatchesPerErasure = 40
)

// timers is a light workload of scheduled records. Each partition has a stub that writes, and one that follows it.
type timers struct {
	*run
	next [timerPartitions]int64 // the offset that each partition's reader goes on from
}

// runTimers schedules and reads records until ctx ends. It then reads those that are yet to come.
func (r *run) runTimers(ctx context.Context) {
	w := &timers{run: r}
	r.await("the topic of timers is made", func() error {
		_, err := call(r, r.anyBroker().admin.CreateTopic, &arusv1.CreateTopicRequest{
			Name: history.Timers, Config: &arusv1.TopicConfig{Partitions: new(int32(timerPartitions)), SegmentBytes: new(int64(16 << 10))},
		})
		return unless(err == nil || refusedAs(err, errs.TopicExists), "%v", err)
	})
	reading, stopReading := context.WithCancel(r.ctx)
	var writers, readers sync.WaitGroup
	for partition := range int32(timerPartitions) {
		writers.Go(func() { w.write(ctx, partition) })
		readers.Go(func() { w.follow(reading, partition) })
	}
	writers.Wait()
	r.await("the timers that are due soon have come", w.noteWaiting)
	stopReading()
	readers.Wait()
	for partition := range int32(timerPartitions) {
		r.await("the timers are read", func() error { return w.readToEnd(partition) })
	}
	if r.ctx.Err() == nil {
		r.Add(history.Event{Op: history.TimersRead, Who: "timers"})
	}
}

// write sends numbered batches, each until it is acknowledged. It cancels some of their records.
func (w *timers) write(ctx context.Context, partition int32) {
	for sequence := uint64(0); ctx.Err() == nil; sequence++ {
		batch := &arusv1.Batch{ProducerId: 1, Sequence: sequence}
		for i := range 1 + rand.N(3) {
			batch.Records = append(batch.Records, w.newTimer(partition, fmt.Sprintf("timer-%d-%d-%d", partition, sequence, i)))
		}
		erases := partition == 0 && sequence%timerBatchesPerErasure == timerBatchesPerErasure-1
		timers := batch.Records
		if erases {
			batch.Records = append(batch.Records, &arusv1.Record{Key: []byte("erased")})
		}
		var base int64
		w.await("a timer is scheduled", func() error {
			reply, err := call(w.run, w.anyBroker().api.Publish, &arusv1.PublishRequest{Topic: history.Timers, Partition: &partition, Batch: batch})
			if err == nil {
				base = reply.GetOutcomes()[0].GetStored().GetBaseOffset()
			}
			return err
		})
		if w.ctx.Err() != nil {
			return
		}
		for _, record := range timers {
			w.Add(history.Event{Op: history.Scheduled, Who: "timers", Value: string(record.GetValue())})
		}
		if rand.N(4) == 0 {
			w.cancel(&arusv1.ScheduledId{Partition: partition, Offset: base}, string(timers[0].GetValue()))
		}
		if erases { // No rule depends on its result.
			_, _ = call(w.run, w.anyBroker().admin.EraseKey, &arusv1.EraseKeyRequest{Name: history.Timers, KeyForm: &arusv1.EraseKeyRequest_Key{Key: "erased"}})
		}
		sleep(ctx, w.Pace(100*time.Millisecond))
	}
}

// newTimer returns a record with a delay or a due time, and notes that it is about to be sent.
func (w *timers) newTimer(partition int32, value string) *arusv1.Record {
	wait := rand.N[time.Duration](timerSteps+1) * timerStep
	header := &arusv1.Header{Name: names.DelayHeader, Value: fmt.Append(nil, wait.Milliseconds())}
	due := w.Elapsed() + wait
	if rand.N(2) == 0 {
		at := time.Now().Add(wait).Truncate(timerStep)
		header = &arusv1.Header{Name: names.DeliverAtHeader, Value: fmt.Append(nil, at.UnixMilli())}
		due = w.Elapsed() + time.Until(at)
	}
	key := fmt.Sprintf("k%d-%d", partition, rand.N(2))
	w.Add(history.Event{Op: history.Scheduling, Who: "timers", Key: key, Value: value, Due: due, Text: header.GetName() + "=" + string(header.GetValue())})
	return &arusv1.Record{Key: []byte(key), Value: []byte(value), Headers: []*arusv1.Header{header}}
}

func (w *timers) cancel(id *arusv1.ScheduledId, value string) {
	req := &arusv1.CancelScheduledRecordsRequest{Topic: history.Timers, Ids: []*arusv1.ScheduledId{id}}
	switch reply, err := call(w.run, w.anyBroker().admin.CancelScheduledRecords, req); {
	case err != nil:
		w.Add(history.Event{Op: history.MaybeCancelled, Who: "timers", Value: value})
	case reply.GetCancelled() > 0:
		w.Add(history.Event{Op: history.Cancelled, Who: "timers", Value: value})
	}
}

func (w *timers) follow(ctx context.Context, partition int32) {
	for ctx.Err() == nil {
		if _, err := w.fetch(partition, timerStep); err != nil {
			sleep(ctx, 50*time.Millisecond)
		}
	}
}

func (w *timers) readToEnd(partition int32) error {
	for {
		if atEnd, err := w.fetch(partition, 0); atEnd || err != nil {
			return err
		}
	}
}

// fetch reads a partition's next records through any broker.
func (w *timers) fetch(partition int32, wait time.Duration) (atEnd bool, err error) {
	reply, err := call(w.run, w.anyBroker().api.Fetch, &arusv1.FetchRequest{
		Topic: history.Timers, Partition: partition, MaxWait: durationpb.New(wait),
		Start: &arusv1.Position{At: &arusv1.Position_Offset{Offset: w.next[partition]}},
	})
	if err != nil {
		return false, err
	}
	for _, batch := range reply.GetBatches() {
		for i, record := range batch.GetRecords() {
			if string(record.GetKey()) != "erased" {
				w.Add(history.Event{
					Op: history.Arrived, Who: "timers", Topic: history.Timers, Partition: partition, Offset: batch.GetBaseOffset() + int64(i),
					Value: string(record.GetValue()),
				})
			}
		}
	}
	w.next[partition] = reply.GetNextOffset()
	return reply.GetNextOffset() >= reply.GetEndOffset(), nil
}

// noteWaiting fails while some record is due soon. Otherwise it notes those that are still scheduled.
func (w *timers) noteWaiting() error {
	var waiting []*arusv1.ScheduledRecord
	for req := (&arusv1.ListScheduledRecordsRequest{Topic: history.Timers}); ; {
		page, err := call(w.run, w.anyBroker().admin.ListScheduledRecords, req)
		if err != nil {
			return err
		}
		waiting = append(waiting, page.GetRecords()...)
		if len(waiting) > 0 && time.Until(waiting[0].GetDueTime().AsTime()) < timersSoon {
			return fmt.Errorf("%s is due at %v", waiting[0].GetRecord().GetValue(), waiting[0].GetDueTime().AsTime())
		}
		req.PageToken = page.GetNextPageToken()
		if req.PageToken == "" {
			break
		}
	}
	for _, record := range waiting {
		w.Add(history.Event{Op: history.StillScheduled, Who: "timers", Value: string(record.GetRecord().GetValue())})
	}
	return nil
}
