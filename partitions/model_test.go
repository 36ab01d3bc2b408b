package partitions_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
)

// model is a log with no files and no indexes: it answers by looking at every frame.
type model struct {
	start     partitions.Point
	segments  [][]batch.Frame
	rollBytes int64
	rollAge   int64
}

func hasRecords(f batch.Frame) bool { return f.Header().Count > 0 }

func size(frames []batch.Frame) (n int64) {
	for _, f := range frames {
		n += int64(len(f))
	}
	return n
}

func (m *model) frames() []batch.Frame { return slices.Concat(m.segments...) }

func (m *model) active() *[]batch.Frame { return &m.segments[len(m.segments)-1] }

func (m *model) end() partitions.Point {
	if all := m.frames(); len(all) > 0 {
		return pointAfter(all[len(all)-1])
	}
	return m.start
}

func (m *model) append(f batch.Frame) {
	active := *m.active()
	if i := slices.IndexFunc(active, hasRecords); i >= 0 {
		age := f.Header().AppendTime - active[i].Header().AppendTime
		if size(active)+int64(len(f)) > m.rollBytes || m.rollAge > 0 && age >= m.rollAge {
			m.segments = append(m.segments, nil)
		}
	}
	*m.active() = append(*m.active(), f)
}

func (m *model) truncate(index uint64) {
	for i, s := range m.segments {
		if n := slices.IndexFunc(s, func(f batch.Frame) bool { return f.Header().Index == index }); n >= 0 {
			m.segments = append(m.segments[:i], s[:n])
			return
		}
	}
}

func (m *model) trim(offset int64, maxIndex uint64) {
	if slices.ContainsFunc(*m.active(), hasRecords) && m.end().Offset <= offset {
		m.segments = append(m.segments, nil)
	}
	for len(m.segments) > 1 {
		end := pointAfter(m.segments[0][len(m.segments[0])-1])
		if end.Offset > offset || end.Index > maxIndex {
			return
		}
		m.start, m.segments = end, m.segments[1:]
	}
}

func (m *model) expired(beforeMs, keepBytes int64) int64 {
	offset := m.start.Offset
	for i, s := range m.segments {
		young := slices.ContainsFunc(s, func(f batch.Frame) bool { return hasRecords(f) && f.Header().AppendTime >= beforeMs })
		if len(s) == 0 || young && (keepBytes == 0 || size(slices.Concat(m.segments[i+1:]...)) < keepBytes) {
			break
		}
		offset = pointAfter(s[len(s)-1]).Offset
	}
	return offset
}

func (m *model) read(from, limit int64, maxBytes int) (run []byte) {
	for _, s := range m.segments {
		first := slices.IndexFunc(s, func(f batch.Frame) bool { return hasRecords(f) && f.Header().NextOffset() > from })
		if first < 0 || from >= limit {
			continue
		}
		for _, f := range s[first:] {
			h := f.Header()
			if h.NextOffset() > limit || h.BaseOffset >= limit || len(run) > 0 && len(run)+len(f) > maxBytes {
				break
			}
			run = append(run, f...)
		}
		break
	}
	return run
}

// firstRecord returns the first frame with records that matches, or else a header for the end.
func (m *model) firstRecord(match func(batch.Header) bool) batch.Header {
	for _, f := range m.frames() {
		if hasRecords(f) && match(f.Header()) {
			return f.Header()
		}
	}
	return batch.Header{BaseOffset: m.end().Offset, AppendTime: m.end().Time}
}

// machine does the same things to a real log and to the model.
type machine struct {
	m        model
	disk     *simdisk.Disk
	maxFiles int
	store    *partitions.Store
	log      *partitions.Log
	appended int
}

func TestLogMatchesModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := &machine{
			disk:     simdisk.New(rapid.Uint64().Draw(t, "seed")),
			maxFiles: rapid.SampledFrom([]int{1, 3, 100}).Draw(t, "open files"),
			m: model{
				start:     partitions.Point{Index: 1, Term: 1, Offset: rapid.Int64Range(0, 5).Draw(t, "start")},
				segments:  make([][]batch.Frame, 1),
				rollBytes: rapid.SampledFrom([]int64{1, 4 << 10, 40 << 10, 1 << 30}).Draw(t, "segment bytes"),
				rollAge:   rapid.SampledFrom([]int64{0, 0, 20}).Draw(t, "segment age"),
			},
		}
		x.store = open(x.disk)
		must(x.store.Create(orders, x.m.start))
		x.Restart(t)
		defer func() { check(x.store.Close()) }()
		t.Repeat(rapid.StateMachineActions(x))
	})
}

func (x *machine) Check(t *rapid.T) {
	equal(t, "Start", x.log.Start(), x.m.start)
	equal(t, "End", x.log.End(), x.m.end())
	equal(t, "Size", x.log.Size(), size(x.m.frames()))
	equal(t, "segments", len(files(x.disk, ordersDir, ".log")), len(x.m.segments))
	equal(t, "Term of the start", must(x.log.Term(x.m.start.Index)), x.m.start.Term)
	for _, f := range x.m.frames() {
		equal(t, "Term", must(x.log.Term(f.Header().Index)), f.Header().Term)
	}
	_, err := x.log.Term(x.m.start.Index - 1)
	wantErr(t, err, partitions.ErrTrimmed)
	_, err = x.log.Term(x.m.end().Index + 1)
	wantMessage(t, err, "has no entry")
	for range 3 {
		x.checkRead(t)
		x.checkEntries(t)
		x.checkTimes(t)
	}
}

func (x *machine) drawOffset(t *rapid.T) int64 {
	return rapid.Int64Range(x.m.start.Offset-1, x.m.end().Offset+1).Draw(t, "offset")
}

func (x *machine) drawIndex(t *rapid.T) uint64 {
	return x.m.end().Index + 1 - rapid.Uint64Range(0, x.m.end().Index-x.m.start.Index+1).Draw(t, "entries back")
}

var byteLimits = rapid.SampledFrom([]int{0, 500, 5000, 20000, noLimit})

func (x *machine) checkRead(t *rapid.T) {
	from, limit, maxBytes := x.drawOffset(t), x.drawOffset(t), byteLimits.Draw(t, "bytes")
	limit = rapid.SampledFrom([]int64{limit, x.m.end().Offset}).Draw(t, "limit")
	got, err := x.log.Read([]byte("kept"), from, limit, maxBytes)
	span, spanErr := x.log.Locate(from, limit, maxBytes)
	if from < x.m.start.Offset {
		wantErr(t, err, partitions.ErrTrimmed)
		wantErr(t, spanErr, partitions.ErrTrimmed)
		return
	}
	want := x.m.read(from, limit, maxBytes)
	equal(t, "dst", string(must(got, err)[:4]), "kept")
	sameFrames(t, "Read", got[4:], want)
	equal(t, "Locate finds nothing", must(span, spanErr) == nil, len(want) == 0)
	if span == nil {
		return
	}
	defer span.Close()
	var sent bytes.Buffer
	equal(t, "Span.Size", must(span.WriteTo(&sent)), span.Size)
	sameFrames(t, "Locate", sent.Bytes(), want)
	frames := slices.Collect(batch.Frames(want))
	equal(t, "Span.BaseOffset", span.BaseOffset, frames[0].Header().BaseOffset)
	equal(t, "Span.NextOffset", span.NextOffset, pointAfter(frames[len(frames)-1]).Offset)
}

func (x *machine) checkEntries(t *rapid.T) {
	a, b, maxBytes := x.drawIndex(t), x.drawIndex(t), byteLimits.Draw(t, "bytes")
	lo, hi := min(a, b), max(a, b)
	got, err := x.log.Entries(lo, hi, maxBytes)
	switch {
	case lo <= x.m.start.Index:
		wantErr(t, err, partitions.ErrTrimmed)
	case lo == hi:
		wantMessage(t, err, "has no entries")
	default:
		want := x.m.frames()[lo-x.m.start.Index-1 : hi-x.m.start.Index-1]
		for len(want) > 1 && size(want) > int64(maxBytes) {
			want = want[:len(want)-1]
		}
		sameFrames(t, "Entries", join(must(got, err)), join(want))
	}
}

func (x *machine) checkTimes(t *rapid.T) {
	offset := x.drawOffset(t)
	at := rapid.Int64Range(x.m.start.Time-1, x.m.end().Time+1).Draw(t, "time")
	keep := int64(byteLimits.Draw(t, "keep"))
	equal(t, "OffsetAt", must(x.log.OffsetAt(at)), x.m.firstRecord(func(h batch.Header) bool { return h.AppendTime >= at }).BaseOffset)
	equal(t, "TimeAt", must(x.log.TimeAt(offset)), x.m.firstRecord(func(h batch.Header) bool { return h.NextOffset() > offset }).AppendTime)
	equal(t, "Expired", x.log.Expired(at, keep), x.m.expired(at, keep))
}

func (x *machine) Append(t *rapid.T) {
	var entries []partitions.Entry
	p := x.m.end()
	for range rapid.IntRange(1, 20).Draw(t, "entries") {
		p.Term += rapid.SampledFrom([]uint64{0, 0, 0, 0, 0, 0, 1, 3}).Draw(t, "new term")
		p.Time += rapid.Int64Range(0, 3).Draw(t, "delay")
		x.appended++
		v := value(x.appended, rapid.SampledFrom([]int{1500, 100, 0, 700, 1500, 12000}).Draw(t, "size"))
		e := entry(p, slices.Repeat([][]byte{v}, rapid.IntRange(0, 3).Draw(t, "records"))...)
		entries, p = append(entries, e), pointAfter(stamped(e))
		x.m.append(stamped(e))
	}
	check(x.log.Append(entries))
	for _, e := range entries {
		equal(t, "the caller's frame's index", e.Frame.Header().Index, 0)
	}
}

func (x *machine) AppendAndSync(t *rapid.T) {
	x.Append(t)
	check(syncLog(x.log))
}

func (x *machine) Truncate(t *rapid.T) {
	index := x.drawIndex(t)
	if err := x.log.Truncate(index); index <= x.m.start.Index {
		wantErr(t, err, partitions.ErrTrimmed)
	} else {
		check(err)
		x.m.truncate(index)
	}
}

func (x *machine) Trim(t *rapid.T) {
	offset, maxIndex := x.drawOffset(t), x.drawIndex(t)
	check(x.log.Trim(offset, maxIndex))
	x.m.trim(offset, maxIndex)
}

func (x *machine) load() {
	x.store = must(partitions.Open(dataDir, partitions.Options{FS: x.disk, Logger: quiet, MaxOpenFiles: x.maxFiles}))
	x.log = must(x.store.Load(orders))
	x.log.SetRollLimits(x.m.rollBytes, time.Duration(x.m.rollAge)*time.Millisecond)
}

func (x *machine) Restart(t *rapid.T) {
	check(x.store.Close())
	report := inspect(x.disk)
	equal(t, "damage found by Inspect", len(report.Damage), 0)
	equal(t, "End found by Inspect", report.End, x.m.end())
	x.load()
}

func (x *machine) SyncAndCutPower(*rapid.T) {
	check(syncLog(x.log))
	x.disk = x.disk.CutPower()
	check(x.store.Close())
	x.load()
}

func (x *machine) drawIndexFile(t *rapid.T) string {
	names := files(x.disk, ordersDir, "index")
	if len(names) == 0 {
		t.Skip("the log is too small to have an index")
	}
	return rapid.SampledFrom(names).Draw(t, "file")
}

func (x *machine) RestartWithoutAnIndex(t *rapid.T) {
	name := x.drawIndexFile(t)
	check(x.store.Close())
	if rapid.Bool().Draw(t, "delete") {
		removeAll(x.disk, name)
	} else {
		tamper(x.disk, name, func(b []byte) []byte { return b[:rapid.IntRange(0, len(b)).Draw(t, "keep")] })
	}
	x.load()
}

func (x *machine) DamageAnIndex(t *rapid.T) {
	name := x.drawIndexFile(t)
	if n := len(contents(x.disk, name)); n > 0 {
		flip(x.disk, name, (n/2+rapid.IntRange(0, n).Draw(t, "byte"))%n)
	}
}
