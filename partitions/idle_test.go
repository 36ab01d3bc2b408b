package partitions_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
)

// A meter is a disk that counts its calls, all but those that close a file.
type meter struct {
	spy
	mu    sync.Mutex
	calls map[string]int
}

func newMeter(disk *simdisk.Disk) *meter {
	m := &meter{calls: map[string]int{}}
	m.spy = spy{disk, func(op, _ string, _ int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if op != "close" {
			m.calls[op]++
		}
	}}
	return m
}

// cost returns the calls that work makes, as "open:2 sync:1".
func (m *meter) cost(work func()) string {
	clear(m.calls)
	work()
	return strings.Trim(fmt.Sprint(m.calls)[len("map"):], "[]")
}

// A broker makes each of these calls once for each of its thousands of partitions.
func TestCostOfAnIdleLog(t *testing.T) {
	const loadCost = "list:1 open:3 read:3 stat:1"
	var (
		disk = simdisk.New(1)
		m    = newMeter(disk)
		s    = open(m)
		l    *partitions.Log
	)
	load := func() { l = must(s.Load(orders)) }
	closeStore := func() { check(s.Close()) }
	elect := func() {
		appendElection(l)
		check(syncLog(l))
	}

	equal(t, "Create", m.cost(func() { l = must(s.Create(orders, origin)) }), "open:3 rename:1 stat:1 sync:4 write:2")
	equal(t, "the first entry", m.cost(elect), "open:2 sync:1 write:2")
	equal(t, "Sync with nothing new", m.cost(func() { check(syncLog(l)) }), "")
	equal(t, "Load of an open log", m.cost(load), "")
	var killed *simdisk.Disk
	disk.KillAfter(1, func(found *simdisk.Disk) { killed = found })
	equal(t, "Close, which syncs the mark", m.cost(closeStore), "sync:1")
	equal(t, "files", fmt.Sprint(must(disk.List(ordersDir))), "[00000000000000000000.log durable start]")
	equal(t, "a small segment needs no index", inspect(disk).Segments[0].IndexIntact, true)

	s = open(m)
	equal(t, "Load after a clean stop", m.cost(load), loadCost)
	equal(t, "Sync after Load", m.cost(func() { check(syncLog(l)) }), "")
	equal(t, "Close of an unchanged log", m.cost(closeStore), "")

	m = newMeter(killed)
	s = open(m)
	defer closeStore()
	equal(t, "Load after kill -9", m.cost(load), loadCost)
	equal(t, "the first entry after Load", m.cost(elect), "open:1 sync:1 write:2")
	equal(t, "Remove, which syncs the rename and the removal", m.cost(func() { check(s.Remove(orders)) }), "open:1 read:1 remove:1 rename:1 sync:2")
}

func TestCostOfAnIdleLogWithAnIndex(t *testing.T) {
	disk, _ := closedLog(3*perSegment, perSegment*frameSize)
	m := newMeter(disk)
	s := open(m)
	var l *partitions.Log
	equal(t, "Load", m.cost(func() { l = must(s.Load(orders)) }), "list:1 open:9 read:15 stat:9")
	appendElection(l)
	equal(t, "Close, which syncs the entry and the mark", m.cost(func() { check(s.Close()) }), "open:1 sync:2 write:1")
}

func TestLogsMadeTogetherShareAnFsyncOfTheDataFolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			syncs   int
			proceed chan struct{}
		)
		s := open(spy{simdisk.New(1), func(op, name string, _ int) {
			if op == "sync" && name == dataDir && proceed != nil {
				syncs++
				<-proceed
			}
		}})
		defer s.Close()
		proceed = make(chan struct{})
		var created sync.WaitGroup
		for i := range 20 {
			created.Go(func() { must(s.Create(trialID(i), origin)) })
			synctest.Wait()
		}
		close(proceed)
		created.Wait()
		equal(t, "fsyncs: the first log's, and that of all that came meanwhile", syncs, 2)
	})
}

// BenchmarkIdleLogs takes 10,000 logs through the life of an idle partition, with
// the descriptors that ulimit -n 1024 allows them, and reports each step's seconds.
func BenchmarkIdleLogs(b *testing.B) {
	var (
		options = partitions.Options{Logger: quiet, MaxOpenFiles: 256}
		dir     = b.TempDir()
		logs    = make([]*partitions.Log, 10_000)
		s       *partitions.Store
	)
	timed := func(step string, do func()) {
		began := time.Now()
		do()
		b.ReportMetric(time.Since(began).Seconds(), step+"-s")
	}
	forEach := func(do func(i int)) {
		var g errgroup.Group
		g.SetLimit(32)
		for i := range logs {
			g.Go(func() error {
				do(i)
				return nil
			})
		}
		check(g.Wait())
	}
	elect := func() {
		var synced sync.WaitGroup
		synced.Add(len(logs))
		forEach(func(i int) {
			appendElection(logs[i])
			logs[i].Sync(func(err error) {
				check(err)
				synced.Done()
			})
		})
		synced.Wait()
	}
	for b.Loop() {
		s = must(partitions.Open(dir, options))
		timed("create", func() { forEach(func(i int) { logs[i] = must(s.Create(trialID(i), origin)) }) })
		timed("first-sync", elect)
		timed("close", func() { check(s.Close()) })
		s = must(partitions.Open(dir, options))
		timed("load", func() { forEach(func(i int) { logs[i] = must(s.Load(trialID(i))) }) })
		timed("next-sync", elect)
		timed("remove", func() { forEach(func(i int) { check(s.Remove(trialID(i))) }) })
		check(s.Close())
	}
}

// appendElection appends the empty entry with which a leader begins its term.
func appendElection(l *partitions.Log) {
	p := l.End()
	p.Term++
	check(l.Append([]partitions.Entry{entry(p)}))
}
