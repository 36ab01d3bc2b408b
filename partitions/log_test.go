package partitions_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

func TestAppendChecksContinuity(t *testing.T) {
	_, l := newLog(t, simdisk.New(1), dataDir)
	fill(l, 1)
	end := l.End()
	good := entry(end, []byte("v"))
	after := func(change func(*partitions.Point)) partitions.Entry {
		p := pointAfter(stamped(good))
		change(&p)
		return entry(p, []byte("v"))
	}
	for message, bad := range map[string]partitions.Entry{
		"cannot follow":    after(func(p *partitions.Point) { p.Index++ }),
		"after term":       after(func(p *partitions.Point) { p.Term-- }),
		"after time":       after(func(p *partitions.Point) { p.Time-- }),
		"offset 2 instead": after(func(p *partitions.Point) { p.Offset-- }),
		"offset 4 instead": after(func(p *partitions.Point) { p.Offset++ }),
		"the 0 bytes":      {},
		"not one frame":    {Frame: good.Frame[:len(good.Frame)-1]},
	} {
		wantMessage(t, l.Append([]partitions.Entry{good, bad}), message)
		equal(t, "End", l.End(), end)
	}
	check(l.Append([]partitions.Entry{good}))
}

// A replica with nothing yet starts at the zero Point, and one that got a snapshot anywhere.
func TestLogMayStartAnywhere(t *testing.T) {
	for name, start := range map[string]partitions.Point{
		"zero":     {},
		"snapshot": {Index: 9000, Term: 7, Offset: 123_456, Time: 1_700_000_000_000},
	} {
		t.Run(name, func(t *testing.T) {
			disk := simdisk.New(1)
			s := open(disk)
			l := must(s.Create(orders, start))
			cutPower := func() {
				check(syncLog(l))
				disk = disk.CutPower()
				check(s.Close())
				equal(t, "damage", fmt.Sprint(inspect(disk).Damage), "[]")
				s = open(disk)
				l = must(s.Load(orders))
			}
			defer func() { check(s.Close()) }()
			wantEmpty(t, l, start)
			cutPower()
			wantEmpty(t, l, start)

			appendElection(l)
			frames := fill(l, 20)
			cutPower()
			equal(t, "Term of the start", must(l.Term(start.Index)), start.Term)
			equal(t, "Term of the first entry", must(l.Term(start.Index+1)), start.Term+1)
			equal(t, "OffsetAt", must(l.OffsetAt(start.Time+2)), start.Offset+2)
			equal(t, "TimeAt", must(l.TimeAt(start.Offset)), start.Time+1)
			sameFrames(t, "Read", must(l.Read(nil, start.Offset, l.End().Offset, noLimit)), join(frames))

			check(l.Truncate(start.Index + 1))
			wantEmpty(t, l, start)
			cutPower()
			wantEmpty(t, l, start)
		})
	}
}

func wantEmpty(t *testing.T, l *partitions.Log, start partitions.Point) {
	t.Helper()
	check(errors.Join(l.Truncate(start.Index+1), l.Trim(math.MaxInt64, math.MaxUint64)))
	equal(t, "Start, End and Size", fmt.Sprint(l.Start(), l.End(), l.Size()), fmt.Sprint(start, start, 0))
	equal(t, "Term", must(l.Term(start.Index)), start.Term)
	_, err := l.Term(start.Index + 1)
	wantMessage(t, err, "has no entry")
	for _, at := range []int64{0, start.Time, math.MaxInt64} {
		equal(t, "Expired", l.Expired(at, 1), start.Offset)
		equal(t, "OffsetAt", must(l.OffsetAt(at)), start.Offset)
	}
	for _, offset := range []int64{0, start.Offset, start.Offset + 1} {
		equal(t, "TimeAt", must(l.TimeAt(offset)), start.Time)
	}
	for _, limit := range []int64{start.Offset, math.MaxInt64} {
		equal(t, "Read", len(must(l.Read(nil, start.Offset, limit, noLimit))), 0)
		equal(t, "Locate", must(l.Locate(start.Offset, limit, noLimit)), nil)
	}
	_, err = l.Read(nil, start.Offset-1, math.MaxInt64, noLimit)
	wantErr(t, err, partitions.ErrTrimmed)
	_, err = l.Entries(start.Index, start.Index+1, noLimit)
	wantErr(t, err, partitions.ErrTrimmed)
	wantErr(t, l.Truncate(start.Index), partitions.ErrTrimmed)
}

// logIO counts the calls and bytes of each kind of access to .log files.
type logIO struct {
	spy
	mu           sync.Mutex
	calls, bytes map[string]int
}

func countLogIO(fsys vfs.FS) *logIO {
	c := &logIO{calls: map[string]int{}, bytes: map[string]int{}}
	c.spy = spy{fsys, func(op, name string, bytes int) {
		if strings.HasSuffix(name, ".log") {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.calls[op]++
			c.bytes[op] += bytes
		}
	}}
	return c
}

func TestAppendGathersWrites(t *testing.T) {
	disk := countLogIO(simdisk.New(1))
	_, l := newLog(t, disk, dataDir)
	var (
		entries []partitions.Entry
		frames  []batch.Frame
	)
	for p := origin; len(entries) < 1000; p = pointAfter(frames[len(frames)-1]) {
		e := entry(p, value(len(entries), 300))
		if len(entries) == 900 {
			e = entry(p, value(1, 1<<20))
		}
		entries, frames = append(entries, e), append(frames, stamped(e))
	}
	check(l.Append(entries))
	equal(t, "writes", disk.calls["write"], 4)
	sameFrames(t, "the file", contents(disk, files(disk, ordersDir, ".log")[0]), join(frames))
}

func TestStartUpReadsOnlyTheTail(t *testing.T) {
	disk := simdisk.New(1)
	s, l := newLog(t, disk, dataDir)
	l.SetRollLimits(1<<20, 0)
	for range 120 {
		fill(l, 50)
		check(syncLog(l))
	}
	check(s.Close())

	counted := countLogIO(disk.CutPower())
	s = open(counted)
	defer s.Close()
	equal(t, "End", must(s.Load(orders)).End(), l.End())
	if n := counted.bytes["read"]; n >= 4096 {
		t.Fatalf("read %d bytes of a log of %d", n, l.Size())
	}
	for i, name := range files(disk, ordersDir, ".log") {
		equal(t, name+" is read-only", must(disk.Stat(name)).ReadOnly, i < 2)
	}
}

func TestDamageFailsOnlyTheReadsThatMeetIt(t *testing.T) {
	disk, frames := closedLog(60, 0)
	name := files(disk, ordersDir, ".log")[0]
	flip(disk, name, 5*frameSize+100)
	s := open(disk)
	defer s.Close()
	l := must(s.Load(orders))

	sameFrames(t, "before it", must(l.Read(nil, 0, 120, noLimit)), join(frames[:5]))
	got, err := l.Read(nil, 10, 120, noLimit)
	d := wantDamage(t, err)
	equal(t, "the damage", fmt.Sprint(len(got), d.File, d.Position, d.FromOffset), fmt.Sprint(0, name, 5*frameSize, 10))
	sameFrames(t, "after it", must(l.Read(nil, 12, 120, noLimit)), join(frames[6:]))
	fill(l, 1)
	check(syncLog(l))
}

func TestReadsRunBesideEverything(t *testing.T) {
	s := must(partitions.Open(t.TempDir(), partitions.Options{Logger: quiet, MaxOpenFiles: 4}))
	defer s.Close()
	l := must(s.Create(orders, origin))
	l.SetRollLimits(16<<10, 0)

	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for from := int64(0); ; runtime.Gosched() {
				limit := l.End().Offset
				run, err := l.Read(nil, from, limit, 2000)
				switch {
				case errors.Is(err, partitions.ErrClosed):
					return
				case errors.Is(err, partitions.ErrTrimmed):
					from = l.Start().Offset
				case err != nil || len(run) == 0 && from < limit:
					t.Errorf("read nothing from [%d, %d): %v", from, limit, err)
					return
				}
				for f := range batch.Frames(run) {
					if base := f.Header().BaseOffset; base != from {
						t.Errorf("read offset %d instead of %d", base, from)
					}
					from = f.Header().NextOffset()
				}
			}
		})
	}
	for i := range 200 {
		fill(l, 5)
		l.Sync(func(error) {})
		appendValues(l)
		if i%20 == 19 {
			check(l.Truncate(l.End().Index))
			check(l.Trim(l.End().Offset-50, l.End().Index))
		}
	}
	check(s.Remove(orders))
	readers.Wait()
}

// shapeChecker notes whether net/http is offered what it needs for sendfile(2).
type shapeChecker struct {
	http.ResponseWriter
	offered chan<- bool
}

func (c shapeChecker) ReadFrom(r io.Reader) (int64, error) {
	var isFile bool
	if limited, ok := r.(*io.LimitedReader); ok {
		_, isFile = limited.R.(*os.File)
	}
	c.offered <- isFile
	return c.ResponseWriter.(io.ReaderFrom).ReadFrom(r)
}

func TestSpanReachesHTTPAsAFile(t *testing.T) {
	_, l := newLog(t, vfs.OS, t.TempDir())
	frames := fill(l, 100)
	span := must(l.Locate(21, 180, noLimit))
	defer span.Close()

	offered := make(chan bool, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.FormatInt(span.Size, 10))
		must(span.WriteTo(shapeChecker{w, offered}))
	}))
	defer server.Close()
	reply, err := server.Client().Get(server.URL)
	check(err)
	defer reply.Body.Close()
	sameFrames(t, "the reply", must(io.ReadAll(reply.Body)), join(frames[10:90]))
	equal(t, "an *os.File behind an io.LimitedReader", <-offered, true)
}

func TestReadAllocatesNothingPerFrame(t *testing.T) {
	_, l := newLog(t, vfs.OS, t.TempDir())
	fill(l, 1000)
	check(syncLog(l))
	buf := make([]byte, 0, 1<<20)
	allocs := testing.AllocsPerRun(100, func() { must(l.Read(buf, 100, 1900, cap(buf))) })
	if allocs > 10 {
		t.Fatalf("reading 900 frames took %v allocations", allocs)
	}
}

func TestHeapStaysFlatAsTheLogGrows(t *testing.T) {
	dir := t.TempDir()
	_, l := newLog(t, vfs.OS, dir)
	l.SetRollLimits(32<<20, 0)
	heapAfter := func(syncs int) int64 {
		for range syncs {
			for range 250 {
				appendValues(l, make([]byte, 4000))
			}
			check(syncLog(l))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	// One cursor in memory for each of the index's rows would come to 400 KiB.
	if before, after := heapAfter(1), heapAfter(60); after-before > 64<<10 {
		t.Fatalf("the heap grew by %d bytes", after-before)
	}
	equal(t, "segments", len(files(vfs.OS, filepath.Join(dir, "orders-0"), ".log")), 2)
}

func BenchmarkAppend(b *testing.B) {
	_, l := newLog(b, vfs.OS, b.TempDir())
	entries := []partitions.Entry{entry(origin, make([]byte, 256<<10))}
	b.SetBytes(int64(len(entries[0].Frame)))
	b.ReportAllocs()
	for b.Loop() {
		end, h := l.End(), entries[0].Frame.Header()
		h.BaseOffset, entries[0].Index = end.Offset, end.Index+1
		entries[0].Frame.SetHeader(h)
		check(l.Append(entries))
		l.Sync(check)
	}
}

func BenchmarkRead(b *testing.B) {
	_, l := newLog(b, vfs.OS, b.TempDir())
	for range 16 << 10 {
		appendValues(l, make([]byte, 4<<10))
	}
	check(syncLog(l))
	buf, end := make([]byte, 0, 1<<20), l.End().Offset
	b.SetBytes(int64(len(must(l.Read(buf, 0, end, cap(buf))))))
	b.ReportAllocs()
	for from := int64(0); b.Loop(); from = (from + 256) % end {
		must(l.Read(buf, from, end, cap(buf)))
	}
}
