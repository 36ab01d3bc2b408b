package cleaner_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/cleaner"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newLog(fsys *simdisk.Disk) (*partitions.Store, cleaner.Log) {
	store := must(partitions.Open("/data", partitions.Options{FS: fsys, Logger: slog.New(slog.DiscardHandler)}))
	log := must(store.Create(partitions.ID{Topic: "t", TopicID: "id"}, partitions.Point{Index: 1, Term: 1}))
	log.SetRollLimits(1000, 0)
	return store, cleaner.Log{
		Log: log, Name: "id/0", Allow: func(context.Context, uint64) error { return nil },
		Hide: func(run []byte) ([]byte, error) { return run, nil },
	}
}

func appendTo(log cleaner.Log, records ...batch.Record) {
	end := log.End()
	must(0, log.Append([]partitions.Entry{{Term: 1, Index: end.Index + 1, Frame: batch.New(batch.Header{BaseOffset: end.Offset}, records...)}}))
}

func offsetsIn(log cleaner.Log) (offsets []int64) {
	for from := int64(0); from < log.End().Offset; {
		from = must(batch.Walk(must(log.Read(nil, from, log.End().Offset, 1<<20)), from, func(item batch.Item) bool {
			offsets = append(offsets, item.Offset)
			return true
		}))
	}
	return offsets
}

// keptBy returns the offsets that a compaction leaves.
func keptBy(c *stored.Compaction, records []batch.Record) (offsets []int64) {
	for i, r := range records {
		offset := int64(i)
		replaced := offset < c.Below && slices.ContainsFunc(records[i+1:c.Below], func(later batch.Record) bool {
			return later.Key != nil && string(later.Key) == string(r.Key)
		})
		if r.Key == nil || !replaced && (r.Value != nil || offset >= c.TombstonesBelow) {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// Replicas differ in their memory and in which instructions they see together, and must end with the same records.
func TestTheResultDependsOnlyOnTheLatestInstruction(t *testing.T) {
	keys := [][]byte{nil, {}, []byte("a"), []byte("b"), []byte("c"), []byte("d"), []byte("e")}
	record := rapid.Custom(func(t *rapid.T) batch.Record {
		return batch.Record{Key: rapid.SampledFrom(keys).Draw(t, "key"), Value: rapid.SampledFrom([][]byte{nil, {}, make([]byte, 100)}).Draw(t, "value")}
	})
	rapid.Check(t, func(t *rapid.T) {
		store, log := newLog(simdisk.New(1))
		defer store.Close()
		c := &cleaner.Cleaner{MapBytes: rapid.Int64Range(0, 300).Draw(t, "memory")}
		var records []batch.Record
		wanted, done := new(stored.Compaction), new(stored.Compaction)
		for range rapid.IntRange(1, 4).Draw(t, "instructions") {
			for _, some := range rapid.SliceOfN(rapid.SliceOfN(record, 1, 5), 0, 10).Draw(t, "batches") {
				appendTo(log, some...)
				records = append(records, some...)
			}
			below := rapid.Int64Range(wanted.Below, int64(len(records))).Draw(t, "below")
			wanted = &stored.Compaction{Below: below, TombstonesBelow: rapid.Int64Range(wanted.TombstonesBelow, below).Draw(t, "tombstones")}
			for done.Below < wanted.Below || done.TombstonesBelow < wanted.TombstonesBelow {
				done = must(c.Compact(context.Background(), log, done, wanted))
				if got, want := offsetsIn(log), keptBy(done, records); !slices.Equal(got, want) {
					t.Fatalf("after a pass up to %v the log has %v, want %v", done, got, want)
				}
			}
		}
		if got, want := c.Totals().CompactedRecords, int64(len(records)-len(offsetsIn(log))); got != want {
			t.Fatalf("%d records were counted as removed, want %d", got, want)
		}
	})
}

func TestAnErasureTakesOnlyItsKeyBeforeItsOffset(t *testing.T) {
	store, log := newLog(simdisk.New(1))
	defer store.Close()
	from := []batch.RecordHeader{{Name: "source", Value: []byte("orders")}}
	ann, bob := []byte("ann"), []byte("bob")
	appendTo(log, batch.Record{Key: ann}, batch.Record{Key: bob}, batch.Record{Key: bob, Headers: from}, batch.Record{}, batch.Record{Key: []byte{}})
	appendTo(log, batch.Record{Key: ann}, batch.Record{Key: []byte("anne")})
	must(0, new(cleaner.Cleaner).Erase(t.Context(), log, []*stored.Erasure{
		{KeyHash: cleaner.KeyHash(log.Name, ann), At: &stored.Point{Offset: 5}},
		{KeyHash: cleaner.KeyHash(log.Name, bob), HeaderName: "source", HeaderValue: "orders", At: &stored.Point{Offset: 7}},
		{KeyHash: cleaner.KeyHash(log.Name, nil), At: &stored.Point{Offset: 7}},
	}, 7))
	if got := fmt.Sprint(offsetsIn(log)); got != "[1 3 5 6]" {
		t.Fatalf("the log has %s", got)
	}
}
