package partitions_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	dataDir   = "/data"
	ordersDir = "/data/orders-0"
	noLimit   = math.MaxInt32
)

var (
	orders = partitions.ID{Topic: "orders", TopicID: "t1"}
	origin = partitions.Point{Index: 1, Term: 1}
	quiet  = slog.New(slog.DiscardHandler)
	errIO  = errors.New("input/output error")
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func equal[T comparable](t failer, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func wantErr(t failer, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func wantMessage(t failer, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one that says %q", err, part)
		}
	}
}

func wantDamage(t failer, err error) *partitions.DamageError {
	t.Helper()
	damage, ok := errors.AsType[*partitions.DamageError](err)
	if !ok {
		t.Fatalf("got error %v, want a DamageError", err)
	}
	return damage
}

func open(fsys vfs.FS) *partitions.Store {
	return must(partitions.Open(dataDir, partitions.Options{FS: fsys, Logger: quiet}))
}

// newLog returns an empty log in a store that is closed with the test.
func newLog(t testing.TB, fsys vfs.FS, dir string) (*partitions.Store, *partitions.Log) {
	s := must(partitions.Open(dir, partitions.Options{FS: fsys, Logger: quiet}))
	t.Cleanup(func() { _ = s.Close() }) // some tests break the disk
	return s, must(s.Create(orders, origin))
}

func syncLog(l *partitions.Log) error {
	done := make(chan error, 1)
	l.Sync(func(err error) { done <- err })
	return <-done
}

// entry returns the entry after p, with a record for each value.
func entry(p partitions.Point, values ...[]byte) partitions.Entry {
	h := batch.Header{BaseOffset: p.Offset, AppendTime: p.Time}
	e := partitions.Entry{Term: p.Term, Index: p.Index + 1, Frame: batch.NewControl(h, nil)}
	if len(values) > 0 {
		records := make([]batch.Record, len(values))
		for i, v := range values {
			records[i].Value = v
		}
		e.Frame = batch.New(h, records...)
	}
	return e
}

// stamped returns an entry's frame as the log should store it.
func stamped(e partitions.Entry) batch.Frame {
	f := batch.Frame(bytes.Clone(e.Frame))
	h := f.Header()
	h.Term, h.Index = e.Term, e.Index
	f.SetHeader(h)
	return f
}

func pointAfter(f batch.Frame) partitions.Point {
	h := f.Header()
	return partitions.Point{Index: h.Index, Term: h.Term, Offset: h.NextOffset(), Time: h.AppendTime}
}

// value returns size bytes that depend on n.
func value(n, size int) []byte {
	word := fmt.Append(nil, n, " ")
	return bytes.Repeat(word, size/len(word)+1)[:size]
}

// appendValues appends one entry, a millisecond after the last.
func appendValues(l *partitions.Log, values ...[]byte) batch.Frame {
	p := l.End()
	p.Time++
	e := entry(p, values...)
	check(l.Append([]partitions.Entry{e}))
	return stamped(e)
}

// fill appends n entries of two records each, about 500 bytes an entry.
func fill(l *partitions.Log, n int) (frames []batch.Frame) {
	for i := range n {
		frames = append(frames, appendValues(l, value(i, 200), value(-i, 200)))
	}
	return frames
}

// closedLog leaves n entries from fill on a new disk, as a clean stop does.
func closedLog(n int, segmentBytes int64) (*simdisk.Disk, []batch.Frame) {
	disk := simdisk.New(1)
	s := open(disk)
	l := must(s.Create(orders, origin))
	l.SetRollLimits(segmentBytes, 0)
	frames := fill(l, n)
	check(s.Close())
	return disk, frames
}

func allEntries(l *partitions.Log) (frames []batch.Frame, err error) {
	for next, end := l.Start().Index+1, l.End().Index; next <= end && err == nil; {
		var more []batch.Frame
		more, err = l.Entries(next, end+1, noLimit)
		frames, next = append(frames, more...), next+uint64(len(more))
	}
	return frames, err
}

func join(frames []batch.Frame) (run []byte) {
	for _, f := range frames {
		run = append(run, f...)
	}
	return run
}

func sameFrames(t failer, what string, got, want []byte) {
	t.Helper()
	indexes := func(run []byte) (list []uint64) {
		for f := range batch.Frames(run) {
			list = append(list, f.Header().Index)
		}
		return list
	}
	if !bytes.Equal(got, want) {
		t.Fatalf("%s: got entries %v, want %v", what, indexes(got), indexes(want))
	}
}

// files returns the paths in dir that end in suffix.
func files(fsys vfs.FS, dir, suffix string) (paths []string) {
	for _, name := range must(fsys.List(dir)) {
		if strings.HasSuffix(name, suffix) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func contents(fsys vfs.FS, name string) []byte { return must(vfs.ReadFile(fsys, name, noLimit)) }

// tree returns every file under dir, with its bytes, as text to compare.
func tree(fsys vfs.FS, dir string) (text string) {
	for _, name := range files(fsys, dir, "") {
		if must(fsys.Stat(name)).Dir {
			text += tree(fsys, name)
		} else {
			text += fmt.Sprintf("%s %x\n", name, contents(fsys, name))
		}
	}
	return text
}

// tamper durably changes a file in place, even a sealed one.
func tamper(fsys vfs.FS, name string, change func([]byte) []byte) {
	data, readOnly := change(contents(fsys, name)), must(fsys.Stat(name)).ReadOnly
	check(fsys.SetReadOnly(name, false))
	f := must(fsys.Open(name, vfs.ReadWrite))
	must(f.WriteAt(data, 0))
	check(errors.Join(f.Truncate(int64(len(data))), f.Sync(), f.Close(), fsys.SetReadOnly(name, readOnly)))
}

func flip(fsys vfs.FS, name string, pos int) {
	tamper(fsys, name, func(b []byte) []byte {
		b[pos] ^= 0x40
		return b
	})
}

func removeAll(fsys vfs.FS, names ...string) {
	for _, name := range names {
		check(errors.Join(fsys.Remove(name), fsys.SyncDir(filepath.Dir(name))))
	}
}

// spy is a disk that shows a test each use of a file or a folder.
type spy struct {
	vfs.FS
	see func(op, name string, bytes int)
}

type spiedFile struct {
	vfs.File
	see func(op string, bytes int)
}

func (s spy) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := s.FS.Open(name, mode)
	if err != nil {
		return nil, err
	}
	s.see("open", name, 0)
	return spiedFile{f, func(op string, bytes int) { s.see(op, name, bytes) }}, nil
}

func (s spy) Stat(name string) (vfs.Info, error) {
	s.see("stat", name, 0)
	return s.FS.Stat(name)
}

func (s spy) List(dir string) ([]string, error) {
	s.see("list", dir, 0)
	return s.FS.List(dir)
}

func (s spy) Rename(from, to string) error {
	s.see("rename", to, 0)
	return s.FS.Rename(from, to)
}

func (s spy) Remove(name string) error {
	s.see("remove", name, 0)
	return s.FS.Remove(name)
}

func (s spy) SyncDir(dir string) error {
	s.see("sync", dir, 0)
	return s.FS.SyncDir(dir)
}

func (f spiedFile) Truncate(size int64) error {
	f.see("truncate", 0)
	return f.File.Truncate(size)
}

func (f spiedFile) ReadAt(p []byte, pos int64) (int, error) {
	f.see("read", len(p))
	return f.File.ReadAt(p, pos)
}

func (f spiedFile) WriteAt(p []byte, pos int64) (int, error) {
	f.see("write", len(p))
	return f.File.WriteAt(p, pos)
}

func (f spiedFile) Sync() error {
	f.see("sync", 0)
	return f.File.Sync()
}

func (f spiedFile) Close() error {
	f.see("close", 0)
	return f.File.Close()
}
