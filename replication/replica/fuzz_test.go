package replica

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
)

// FuzzProducers stores a batch for each two bytes of a script, with checkpoints
// among them. Each checkpoint must load as the table that it was taken from.
func FuzzProducers(f *testing.F) {
	f.Add(uint64(1), slices.Repeat([]byte{0, 1, 0x81, 0}, 2*batch.MaxInFlight))
	f.Add(uint64(1<<64-4), []byte{0x80, 0, 0x81, 30, 0x80, 0, 0x83, 255})
	f.Fuzz(func(t *testing.T, firstID uint64, script []byte) {
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		db, prefix := emptyDB(t), stored.Key("producer")
		table := newProducers(db, prefix, 0)
		want := map[uint64]*producer{}

		var h batch.Header
		var index uint64
		for step := range slices.Chunk(script[:min(len(script), 256)&^1], 2) {
			who, checkpoint, pause := step[0]&3, step[0]&0x80 != 0, time.Duration(step[1])*time.Minute
			h = batch.Header{ProducerID: firstID + uint64(who), BaseOffset: h.NextOffset(), Count: 1 + int(who), AppendTime: h.AppendTime + pause.Milliseconds()}
			if p := want[h.ProducerID]; p != nil {
				h.Sequence = p.next
			}
			index++
			check(table.applyBatch(index, h))
			want[h.ProducerID] = want[h.ProducerID].after(h)
			want[h.ProducerID].lastIndex = index
			if !checkpoint {
				continue
			}
			check(stored.Write(db, pebble.NoSync, table.changes()...))
			table.saved()
			loaded := newProducers(db, prefix, 0)
			for id, p := range want {
				got, err := loaded.find(id)
				check(err)
				if !reflect.DeepEqual(got, p) {
					t.Fatalf("at offset %d, producer %d was loaded as %+v, want %+v", h.BaseOffset, id, got, p)
				}
			}
			if got, err := want[h.ProducerID].check(h); got != (Stored{BaseOffset: h.BaseOffset, Count: h.Count, Duplicate: true}) {
				t.Fatalf("a repeat of %+v gives %+v, %v", h, got, err)
			}
		}
	})
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func emptyDB(t *testing.T) *pebble.DB {
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem(), Logger: quietPebble{pebble.DefaultLogger}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}
