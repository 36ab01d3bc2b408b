package timeindex

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/filter"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func emptyStore(t *testing.T) Store {
	db, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem(), Logger: quietPebble{pebble.DefaultLogger}})
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()) })
	return Store{DB: db, Prefix: []byte("time")}
}

// A memoryLog has its frames in memory, and its ranges in a real Store.
type memoryLog struct {
	Store
	frames  []batch.Frame
	records []Record // in order; a repair leaves holes in their offsets
	keys    []string // of the records
	end     int64

	forgetful  bool // it stores no range that a search learns
	framesRead int
	onRead     func()
}

func (l *memoryLog) add(h batch.Header, records ...batch.Record) {
	h.BaseOffset = l.end
	l.frames = append(l.frames, batch.New(h, records...))
	for _, r := range records {
		found := Record{Offset: l.end, Term: h.Term, Time: h.AppendTime}
		if r.HasProducerTime {
			found.Time = r.ProducerTime
		}
		l.records, l.keys = append(l.records, found), append(l.keys, string(r.Key))
		l.end++
	}
}

func (l *memoryLog) Read(dst []byte, from int64, maxBytes int) ([]byte, error) {
	if l.onRead != nil {
		l.onRead()
	}
	first := sort.Search(len(l.frames), func(i int) bool { return l.frames[i].Header().NextOffset() > from })
	for _, frame := range l.frames[first:] {
		if len(dst) == 0 && frame.Header().Count == 0 {
			continue
		}
		if len(dst) > 0 && len(dst)+len(frame) > maxBytes {
			break
		}
		dst = append(dst, frame...)
		l.framesRead++
	}
	return dst, nil
}

func (l *memoryLog) RangesAfter(offset int64) ([]Range, error) { return l.After(offset) }

func (l *memoryLog) Remember(r Range) error {
	if l.forgetful {
		return nil
	}
	return l.Add(r)
}

// bruteForce returns what First and Max should, for the records with a key, or all for "".
func (l *memoryLog) bruteForce(s *Search, t int64, key string) (first, highest Record) {
	first, highest = None, None
	for i, r := range l.records {
		if r.Offset < s.Start || r.Offset >= s.End || key != "" && l.keys[i] != key {
			continue
		}
		if first == None && r.Time >= t {
			first = r
		}
		if r.Time > highest.Time {
			highest = r
		}
	}
	return first, highest
}

// drawRange returns any range that is true of the log. Its MaxTime may be higher than it need be.
func (l *memoryLog) drawRange(t *rapid.T) Range {
	r := Begin(rapid.Int64Range(0, l.end).Draw(t, "start")).Range
	r.End = r.Start + rapid.Int64Range(1, 12).Draw(t, "length")
	for _, record := range l.records {
		if r.Start <= record.Offset && record.Offset < r.End {
			r.MaxTime = max(r.MaxTime, record.Time)
		}
	}
	r.MaxTime += rapid.SampledFrom([]int64{0, 0, 1, 100}).Draw(t, "slack")
	return r
}

func drawLog(t *rapid.T, store Store) *memoryLog {
	l := &memoryLog{Store: store, forgetful: rapid.Bool().Draw(t, "forgetful")}
	times := rapid.Int64Range(-3, 40)
	anyRecord := rapid.Custom(func(t *rapid.T) batch.Record {
		return batch.Record{
			Key: []byte(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "key")), Value: make([]byte, 50),
			HasProducerTime: rapid.Bool().Draw(t, "timed"), ProducerTime: times.Draw(t, "time"),
		}
	})
	for i := range rapid.IntRange(0, 40).Draw(t, "batches") {
		records := rapid.SliceOfN(anyRecord, 0, 4).Draw(t, "records")
		if len(records) == 0 {
			l.end += rapid.Int64Range(0, 3).Draw(t, "offsets lost in a repair")
		}
		compression := rapid.SampledFrom([]batch.Compression{batch.None, batch.None, batch.Zstd}).Draw(t, "compression")
		l.add(batch.Header{Term: uint64(i / 4), AppendTime: int64(i), Compression: compression}, records...)
	}
	for range rapid.IntRange(0, 20).Draw(t, "ranges") {
		check(t, l.Add(l.drawRange(t)))
	}
	return l
}

func TestASearchAgreesWithBruteForceWhateverTheIndexHas(t *testing.T) {
	store, limiter, ctx := emptyStore(t), NewLimiter(), t.Context()
	rapid.Check(t, func(t *rapid.T) {
		check(t, store.Drop(0, LastOffset))
		l := drawLog(t, store)
		for range 4 { // Later searches use what the earlier ones learned.
			s := &Search{Log: l, Limiter: limiter, Tail: l.drawRange(t), RangeBytes: rapid.IntRange(1, 1000).Draw(t, "range bytes")}
			s.Start = rapid.Int64Range(0, l.end).Draw(t, "start")
			s.End = l.end - rapid.Int64Range(0, l.end-s.Start).Draw(t, "offsets left out")
			key, at := rapid.SampledFrom([]string{"", "a"}).Draw(t, "key"), rapid.Int64Range(0, 41).Draw(t, "time")
			if key != "" {
				var err error
				s.Filter, err = filter.NewAny([]*arusv1.Filter{{KeyForm: &arusv1.Filter_Key{Key: key}}})
				check(t, err)
			}
			wantFirst, wantHighest := l.bruteForce(s, at, key)
			if first, err := s.First(ctx, at); err != nil || first != wantFirst {
				t.Fatalf("First gives %+v, %v; want %+v", first, err, wantFirst)
			}
			if highest, err := s.Max(ctx); err != nil || highest != wantHighest {
				t.Fatalf("Max gives %+v, %v; want %+v", highest, err, wantHighest)
			}
		}
	})
}

// longLog has more ranges than a page, each of two batches, and no index yet. Each record's time is its offset, except
// that the first has the highest of all.
func longLog(t *testing.T) (*memoryLog, *Search) {
	l := &memoryLog{Store: emptyStore(t)}
	l.add(batch.Header{AppendTime: math.MaxInt64}, batch.Record{})
	for l.end < 4*pageRanges {
		l.add(batch.Header{AppendTime: l.end}, batch.Record{})
	}
	return l, &Search{Log: l, End: l.end, RangeBytes: 2 * len(l.frames[0]), Limiter: NewLimiter()}
}

func TestAnIndexedSearchReadsOnlyAFewRanges(t *testing.T) {
	l, s := longLog(t)
	_, err := s.Max(t.Context())
	check(t, err)
	s.Start = 1 // The first range now claims a time that none of its records has.

	l.framesRead = 0
	last := l.records[l.end-1]
	if found, err := s.First(t.Context(), last.Time); err != nil || found != last || l.framesRead != 4 {
		t.Errorf("First gives %+v, %v after reading %d batches; want %+v after 4", found, err, l.framesRead, last)
	}
	l.framesRead = 0
	if found, err := s.Max(t.Context()); err != nil || found != last || l.framesRead != 4 {
		t.Errorf("Max gives %+v, %v after reading %d batches; want %+v after 4", found, err, l.framesRead, last)
	}
}

func TestASearchThatRunsOutOfTimeGetsFurtherWhenItIsRepeated(t *testing.T) {
	l, s := longLog(t)
	s.Start = 2
	const framesPerAttempt = 300
	last := l.records[l.end-1]
	for attempt := 1; ; attempt++ {
		ctx, cancel := context.WithCancel(t.Context())
		l.framesRead = 0
		l.onRead = func() {
			if l.framesRead >= framesPerAttempt {
				cancel()
			}
		}
		found, err := s.First(ctx, last.Time)
		cancel()
		if err == nil && found == last && attempt > 1 {
			return
		}
		if !errors.Is(err, context.Canceled) || attempt > len(l.frames)/framesPerAttempt {
			t.Fatalf("attempt %d gives %+v, %v", attempt, found, err)
		}
	}
}

// A stuckLog counts the reads that have begun, and ends none until it is released.
type stuckLog struct {
	Log
	begun, release chan struct{}
}

func (stuckLog) RangesAfter(int64) ([]Range, error) { return nil, nil }

func (l stuckLog) Read([]byte, int64, int) ([]byte, error) {
	l.begun <- struct{}{}
	<-l.release
	return nil, nil
}

func TestOnlyAFewSearchesReadAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const searches = 10
		l, limiter := stuckLog{begun: make(chan struct{}, searches), release: make(chan struct{})}, NewLimiter()
		for range searches {
			s := &Search{Log: l, End: 1, Tail: Range{End: 1}, Limiter: limiter}
			go func() { _, _ = s.First(t.Context(), 0) }()
		}
		synctest.Wait()
		if len(l.begun) != maxScans {
			t.Errorf("%d searches read at once, want %d", len(l.begun), maxScans)
		}
		close(l.release)
		synctest.Wait()
		if len(l.begun) != searches {
			t.Errorf("%d of %d searches got a turn", len(l.begun), searches)
		}
	})
}

func TestDropDeletesExactlyTheRangesThatEndBetweenTwoOffsets(t *testing.T) {
	for _, dropped := range []int64{3, 2 * fewRanges} {
		store := emptyStore(t)
		for end := range dropped + 2 {
			check(t, store.Add(Range{Start: end, End: end + 1}))
		}
		check(t, store.Drop(1, dropped+1))
		kept, err := store.After(0)
		if want := []Range{{Start: 0, End: 1}, {Start: dropped + 1, End: dropped + 2}}; err != nil || !slices.Equal(kept, want) {
			t.Errorf("after dropping %d ranges, there are %+v, %v; want %+v", dropped, kept, err, want)
		}
	}
}
