package consumergroup

import (
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/stored"
)

// fuzzedRecords fill one page and part of another.
const fuzzedRecords = 300

// busyQueue is a queue that has read all of its log, and whose one worker holds it.
func busyQueue(t *testing.T) *queueWorld {
	p := newQueueWorld(t, nil, map[string]string{"t": strings.Repeat("-", fuzzedRecords)})
	if _, err := p.run(worker(1, "a", fuzzedRecords)); err != nil {
		t.Fatal(err)
	}
	return p
}

// grantedAfterFailover returns what a new coordinator hands out once the old worker has gone.
func grantedAfterFailover(t *testing.T, p *queueWorld) (offsets []int64) {
	p.failOver()
	effects, err := p.run(holds(worker(2, "a", fuzzedRecords), first))
	if err != nil {
		t.Fatal(err)
	}
	for _, effect := range effects {
		if notice, ok := effect.(Notice); ok {
			if granted, ok := notice.Event.(Granted); ok {
				offsets = append(offsets, granted.Offsets...)
			}
		}
	}
	slices.Sort(offsets)
	return offsets
}

// FuzzPages acknowledges any records of a queue. The next coordinator must hand out just the others.
func FuzzPages(f *testing.F) {
	f.Add([]byte{0x81, 0, 0xff})
	f.Add(append(slices.Repeat([]byte{0xff}, 32), 0xfe))
	f.Fuzz(func(t *testing.T, bits []byte) {
		var acked, want []int64
		for offset := range int64(fuzzedRecords) {
			if offset/8 < int64(len(bits)) && bits[offset/8]>>(offset%8)&1 == 1 {
				acked = append(acked, offset)
			} else {
				want = append(want, offset)
			}
		}
		p := busyQueue(t)
		if _, err := p.run(ack(1, acked...)); err != nil {
			t.Fatal(err)
		}
		if got := grantedAfterFailover(t, p); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

// FuzzLoad stores any page under any key. Load must refuse it by its key, or give a
// queue that hands out only records that it has read, each once, and can settle them.
func FuzzLoad(f *testing.F) {
	const page = "g/queued/t/0/"
	for _, key := range []string{"g", "@floor/t", "g/member", "g/queued/t/0", "g/trouble/t/0/0", page + "1", page + "0", page + ordinal(0), page + ordinal(512)} {
		f.Add(key, []byte{5})
	}
	f.Add(page+ordinal(0), slices.Repeat([]byte{0xff}, 33))
	f.Add(page+ordinal(256), []byte{})
	f.Fuzz(func(t *testing.T, key string, bits []byte) {
		p := busyQueue(t)
		change := stored.Put(stored.Key(Prefix, key), &stored.Page{Unsettled: bits})
		if err := stored.Write(p.db, pebble.NoSync, change); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Load(p.db, p.term+1, 0, p.now); err != nil {
			if !strings.Contains(err.Error(), "reading "+Prefix+"/") {
				t.Fatalf("the error names no key: %v", err)
			}
			return
		}
		if !strings.HasPrefix(key, "g/queued/") {
			return
		}
		got := grantedAfterFailover(t, p)
		if len(slices.Compact(slices.Clone(got))) != len(got) || len(got) > 0 && (got[0] < 0 || got[len(got)-1] >= fuzzedRecords) {
			t.Fatalf("it handed out %v", got)
		}
		if _, err := p.run(ack(2, got...)); err != nil {
			t.Fatal(err)
		}
		if left := p.m.groups["g"].partition("t", 0).window.Unsettled(); left > 0 {
			t.Fatalf("%d records can never be settled", left)
		}
	})
}
