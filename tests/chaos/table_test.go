package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/tests/chaos/history"
)

const tableKeys = 40

// A tableWriter is a third, light workload. It changes a compacted topic with a stub, and reads it back through any broker.
type tableWriter struct {
	*run
	id, sequence uint64
}

func (r *run) createTable() {
	r.await("the table is made", func() error {
		_, err := call(r, r.anyBroker().admin.CreateTopic, &arusv1.CreateTopicRequest{Name: history.Table, Config: &arusv1.TopicConfig{
			Compact: new(true), TombstoneRetention: durationpb.New(history.TombstoneAge), SegmentBytes: new(int64(4096)),
		}})
		return unless(err == nil || refusedAs(err, errs.TopicExists), "%v", err)
	})
}

// store sends a record until it is acknowledged, and returns its offset. An empty value makes a tombstone.
func (w *tableWriter) store(key, value string) (offset int64) {
	record := &arusv1.Record{Key: []byte(key)}
	if value != "" {
		record.Value = []byte(value)
	}
	req := &arusv1.PublishRequest{
		Topic: history.Table, Partition: new(int32(0)), Batch: &arusv1.Batch{ProducerId: w.id, Sequence: w.sequence, Records: []*arusv1.Record{record}},
	}
	w.sequence++
	w.await("the table takes a record", func() error {
		reply, err := call(w.run, w.anyBroker().api.Publish, req)
		if err == nil {
			offset = reply.GetOutcomes()[0].GetStored().GetBaseOffset()
		}
		return err
	})
	return offset
}

// changeTable sets and deletes keys until ctx ends. In the end it reads the table through every broker.
func (r *run) changeTable(ctx context.Context) {
	w := &tableWriter{run: r, id: 1}
	for n := 1; ctx.Err() == nil; n++ {
		change := history.Event{Op: history.Changing, Who: "table", Key: fmt.Sprint("key-", rand.IntN(tableKeys))}
		if rand.IntN(4) > 0 {
			change.Value = fmt.Sprint(n, strings.Repeat(".", 100))
		}
		r.Add(change)
		change.Op, change.Offset = history.Changed, w.store(change.Key, change.Value)
		if r.ctx.Err() != nil {
			return
		}
		r.Add(change)
		if n%20 == 0 {
			_ = r.scanTable(r.anyBroker()) // A scan that fails proves nothing.
		}
		sleep(ctx, r.Pace(30*time.Millisecond))
	}
	for _, b := range r.brokers {
		r.await(fmt.Sprint(b, " serves the table"), func() error { return r.scanTable(b) })
	}
}

func (r *run) scanTable(b *broker) error {
	r.Add(history.Event{Op: history.Scanning, Who: b.String()})
	req := &arusv1.FetchRequest{Topic: history.Table}
	for {
		reply, err := call(r, b.api.Fetch, req)
		if err != nil {
			return err
		}
		for _, batch := range reply.GetBatches() {
			for i, record := range batch.GetRecords() {
				r.Add(history.Event{
					Op: history.Row, Who: b.String(), Key: string(record.GetKey()), Value: string(record.GetValue()), Offset: batch.GetBaseOffset() + int64(i),
				})
			}
		}
		if reply.GetNextOffset() >= reply.GetEndOffset() {
			r.Add(history.Event{Op: history.Scanned, Who: b.String()})
			return nil
		}
		req.Start = &arusv1.Position{At: &arusv1.Position_Offset{Offset: reply.GetNextOffset()}}
	}
}

// eraseKeys stores a new key and erases it, and has the table compacted, every few seconds until ctx ends.
func (r *run) eraseKeys(ctx context.Context) {
	w := &tableWriter{run: r, id: 2}
	for n := 0; ctx.Err() == nil; n++ {
		key := fmt.Sprint("erased-", n)
		w.store(key, "secret")
		sleep(ctx, time.Second)
		if _, err := call(r, r.anyBroker().admin.EraseKey, &arusv1.EraseKeyRequest{Name: history.Table, KeyForm: &arusv1.EraseKeyRequest_Key{Key: key}}); err == nil {
			r.Add(history.Event{Op: history.KeyErased, Who: "eraser", Key: key})
		}
		sleep(ctx, time.Second)
		_, _ = call(r, r.anyBroker().admin.CompactTopic, &arusv1.CompactTopicRequest{Name: history.Table}) // No rule depends on its result.
	}
}
