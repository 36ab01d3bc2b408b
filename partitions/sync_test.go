package partitions_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
)

// gatedDisk holds up each fsync of a .log file, once armed, until the test lets it go.
type gatedDisk struct {
	spy
	armed            atomic.Bool
	arrived, proceed chan struct{}
}

func newGatedDisk() *gatedDisk {
	g := &gatedDisk{arrived: make(chan struct{}), proceed: make(chan struct{})}
	g.spy = spy{simdisk.New(1), func(op, name string, _ int) {
		if op == "sync" && strings.HasSuffix(name, ".log") && g.armed.Load() {
			g.arrived <- struct{}{}
			<-g.proceed
		}
	}}
	return g
}

func TestSyncsThatArriveDuringAnFsyncShareTheNext(t *testing.T) {
	disk := newGatedDisk()
	s, l := newLog(t, disk, dataDir)
	other := must(s.Create(trialID(0), origin))
	disk.armed.Store(true)

	done := make(chan int, 100)
	for i := range cap(done) {
		fill(l, 1)
		l.Sync(func(err error) {
			check(err)
			done <- i
		})
		if i == 0 {
			<-disk.arrived // so the appends that follow happen during an fsync
		}
	}
	appendValues(other, value(0, 200<<10)) // too much for the journal
	other.Sync(check)
	equal(t, "syncs answered before any fsync", len(done), 0)

	disk.proceed <- struct{}{}
	<-disk.arrived // both files of the second round, side by side
	<-disk.arrived
	equal(t, "syncs answered by the first fsync", len(done), 1)
	close(disk.proceed)
	for i := range cap(done) {
		equal(t, "the next answer", <-done, i)
	}
}

func TestIndexNeverRunsAheadOfFsync(t *testing.T) {
	disk := newGatedDisk()
	_, l := newLog(t, disk, dataDir)
	disk.armed.Store(true)
	done := make(chan error, 1)
	l.Sync(func(err error) { done <- err })
	check(<-done) // nothing to sync, so no fsync to hold up

	appendValues(l, value(0, 4096))
	l.Sync(func(err error) { done <- err })
	<-disk.arrived
	for i := range 100 {
		appendValues(l, value(i, 4096))
	}
	disk.armed.Store(false)
	disk.proceed <- struct{}{}
	check(<-done)
	const rowSize = 36
	equal(t, "rows", len(contents(disk, files(disk, ordersDir, ".index")[0]))/rowSize, 2)
}

func TestSyncCallbackMayUseTheLog(t *testing.T) {
	s, l := newLog(t, simdisk.New(1), dataDir)
	done := make(chan error)
	l.Sync(func(error) {
		fill(l, 2)
		check(l.Truncate(l.End().Index))
		check(l.Trim(2, l.End().Index))
		l.Sync(func(err error) { done <- err })
	})
	check(<-done)
	equal(t, "Start", l.Start().Offset, 2)

	var answers []error
	l.Sync(func(err error) { answers = append(answers, err) })
	check(s.Close())
	l.Sync(func(err error) { answers = append(answers, err) })
	equal(t, "answers around Close", fmt.Sprint(answers), fmt.Sprint([]error{nil, partitions.ErrClosed}))
}

func TestSyncPendingAtRemoveIsAnsweredOnce(t *testing.T) {
	disk := newGatedDisk()
	s, l := newLog(t, disk, dataDir)
	other := must(s.Create(trialID(0), origin))
	disk.armed.Store(true)
	underWay, queued := make(chan error, 2), make(chan error, 2)

	fill(other, 1)
	other.Sync(func(err error) { underWay <- err })
	<-disk.arrived
	fill(l, 1)
	l.Sync(func(err error) { queued <- err })
	check(s.Remove(orders))

	removed := make(chan error)
	go func() { removed <- s.Remove(trialID(0)) }()
	close(disk.proceed)
	check(<-removed)
	check(s.Close())
	equal(t, "answers", fmt.Sprint(len(underWay), len(queued)), "1 1")
	check(<-underWay)
	wantErr(t, <-queued, partitions.ErrClosed)
}

func TestFailedFsyncEndsWritingForGood(t *testing.T) {
	disk := simdisk.New(1)
	s, l := newLog(t, disk, dataDir)
	other := must(s.Create(trialID(0), origin))
	frames := fill(l, 3)

	disk.FailSyncs(errIO)
	wantErr(t, syncLog(l), errIO)
	disk.FailSyncs(nil)
	wantErr(t, syncLog(l), errIO)
	wantErr(t, l.Append([]partitions.Entry{entry(l.End())}), errIO)
	wantErr(t, l.Truncate(3), errIO)
	wantErr(t, l.Trim(2, 9), errIO)
	sameFrames(t, "reads", join(must(allEntries(l))), join(frames))
	fill(other, 1)
	check(syncLog(other))
	wantErr(t, s.Close(), errIO)

	// The next start still sees the entries in the page cache, and must make them durable.
	s = open(disk)
	defer s.Close()
	equal(t, "End after a restart", must(s.Load(orders)).End().Offset, 6)
	found := open(disk.CutPower())
	defer found.Close()
	sameFrames(t, "after a power cut", join(must(allEntries(must(found.Load(orders))))), join(frames))
}

func TestFsyncThatFailsOnEvictionIsReported(t *testing.T) {
	disk := simdisk.New(1)
	s := must(partitions.Open(dataDir, partitions.Options{FS: disk, Logger: quiet, MaxOpenFiles: 1}))
	l, other := must(s.Create(orders, origin)), must(s.Create(trialID(0), origin))
	fill(l, 1)
	disk.FailSyncs(errIO)
	fill(other, 1)
	disk.FailSyncs(nil)
	check(syncLog(other))
	wantErr(t, syncLog(l), errIO)
	wantErr(t, s.Close(), errIO)
}

func TestFailedWriteEndsWritingForGood(t *testing.T) {
	disk := simdisk.New(1)
	s, l := newLog(t, disk, dataDir)
	fill(l, 1)
	end, next := l.End(), []partitions.Entry{entry(l.End(), value(1, 100))}

	disk.FailWrites(errIO)
	wantErr(t, l.Append(next), errIO)
	disk.FailWrites(nil)
	wantErr(t, l.Append(next), errIO)
	wantErr(t, syncLog(l), errIO)
	wantErr(t, s.Close(), errIO)

	s = open(disk)
	defer s.Close()
	equal(t, "End once the half-written frame is cut", must(s.Load(orders)).End(), end)
	equal(t, "torn bytes left", inspect(disk).TornBytes, 0)
}
