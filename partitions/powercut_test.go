package partitions_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
)

// promise is what one log may look like after a power cut. Bounds are loosened
// before a call and tightened after it.
type promise struct {
	mustExist, mayExist bool
	written             []batch.Frame // every entry after origin; the log holds a prefix
	synced              int           // the least length of that prefix
	minStart, maxStart  int64
	truncations         int // so that a sync does not vouch for entries written after it
}

// trial runs random work on a few logs, through one power cut after another.
type trial struct {
	random *rand.Rand
	store  *partitions.Store
	logs   [3]*partitions.Log

	mu       sync.Mutex // never held while using the disk
	promises [3]promise
	atCut    [3]promise
	found    *simdisk.Disk
}

func trialID(i int) partitions.ID {
	return partitions.ID{Topic: "t", TopicID: "id", Partition: int32(i)}
}

func (tr *trial) update(i int, change func(*promise)) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	change(&tr.promises[i])
}

func (tr *trial) wasCut() bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.found != nil
}

func (tr *trial) step() {
	i := tr.random.IntN(len(tr.logs))
	l := tr.logs[i]
	switch n := tr.random.IntN(100); {
	case l == nil:
		tr.update(i, func(p *promise) { *p = promise{mayExist: true, truncations: p.truncations + 1} })
		tr.logs[i] = must(tr.store.Create(trialID(i), origin))
		tr.update(i, func(p *promise) { p.mustExist = true })
	case n < 55:
		tr.append(i)
	case n < 75:
		if done := tr.sync(i); tr.random.IntN(2) == 0 {
			<-done
		}
	case n < 85:
		tr.syncTogether(l)
	case n < 92:
		keep := l.End().Index - tr.random.Uint64N(min(l.End().Index-l.Start().Index, 10)+1)
		kept := int(keep - origin.Index)
		tr.update(i, func(p *promise) { p.synced, p.truncations = min(p.synced, kept), p.truncations+1 })
		check(l.Truncate(keep + 1))
		tr.update(i, func(p *promise) { p.written = p.written[:kept:kept] })
	case n < 99:
		offset := l.Start().Offset + tr.random.Int64N(l.End().Offset-l.Start().Offset+1)
		tr.update(i, func(p *promise) { p.maxStart = max(p.maxStart, offset) })
		check(l.Trim(offset, l.End().Index))
		tr.update(i, func(p *promise) { p.minStart = l.Start().Offset })
	default:
		tr.update(i, func(p *promise) { p.mustExist = false })
		check(tr.store.Remove(trialID(i)))
		tr.update(i, func(p *promise) { p.mayExist = false })
		tr.logs[i] = nil
	}
}

func (tr *trial) append(i int) {
	l := tr.logs[i]
	l.SetRollLimits(4<<10<<(3*i), 0)
	at := l.End()
	at.Term += uint64(tr.random.IntN(8) / 7)
	values := make([][]byte, tr.random.IntN(4))
	for v := range values { // few sizes, so that new frames often line up with truncated ones
		values[v] = value(tr.random.Int(), 50<<(5*tr.random.IntN(2)))
	}
	e := entry(at, values...)
	tr.update(i, func(p *promise) { p.written = append(p.written, stamped(e)) })
	check(l.Append([]partitions.Entry{e}))
}

// syncTogether brings in the journal.
func (tr *trial) syncTogether(first *partitions.Log) {
	inOneRound(first, func() {
		for i, l := range tr.logs {
			if l != nil {
				tr.append(i)
				tr.sync(i)
			}
		}
	})
}

func (tr *trial) sync(i int) <-chan struct{} {
	var before promise
	tr.update(i, func(p *promise) { before = *p })
	done := make(chan struct{})
	tr.logs[i].Sync(func(err error) {
		tr.update(i, func(p *promise) {
			if err == nil && p.truncations == before.truncations {
				p.synced = len(before.written)
			}
		})
		close(done)
	})
	return done
}

// recover loads log i, holds it to its promise, and makes what it found the new promise.
func (tr *trial) recover(i int) error {
	p := tr.promises[i]
	l, err := tr.store.Load(trialID(i))
	tr.logs[i] = l
	switch {
	case errors.Is(err, partitions.ErrNotFound) && !p.mustExist:
		tr.update(i, func(p *promise) { p.mayExist = false })
		return nil
	case err != nil:
		return err
	case !p.mayExist:
		return errors.New("a removed log came back")
	}
	start, from, to := l.Start().Offset, int(l.Start().Index-origin.Index), int(l.End().Index-origin.Index)
	if to < p.synced || to > len(p.written) || start < p.minStart || start > p.maxStart {
		return fmt.Errorf("found %d entries and start %d, want %d to %d and %d to %d", to, start, p.synced, len(p.written), p.minStart, p.maxStart)
	}
	frames, err := allEntries(l)
	if err != nil || !bytes.Equal(join(frames), join(p.written[from:to])) {
		return errors.Join(err, errors.New("the entries are not those written"))
	}
	for _, f := range frames {
		if term, err := l.Term(f.Header().Index); term != f.Header().Term {
			return errors.Join(err, fmt.Errorf("entry %d has the wrong term", f.Header().Index))
		}
	}
	tr.update(i, func(p *promise) {
		*p = promise{mustExist: true, mayExist: true, written: p.written[:to:to], synced: to, minStart: start, maxStart: start}
	})
	return nil
}

// run lasts until the power is cut, which may be during recovery.
func (tr *trial) run(disk *simdisk.Disk) (err error) {
	disk.CutPowerAfter(1+tr.random.IntN(1<<(4+tr.random.IntN(7))), func(found *simdisk.Disk) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.found, tr.atCut = found, tr.promises
	})
	o := partitions.Options{FS: disk, Logger: quiet, MaxOpenFiles: 2 + tr.random.IntN(30)}
	tr.store, err = partitions.Open(dataDir, o.WithJournalFiles(page<<tr.random.IntN(6)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tr.store.Close()) }()
	for i := range tr.logs {
		if err := tr.recover(i); err != nil {
			return fmt.Errorf("log %d: %w", i, err)
		}
	}
	for !tr.wasCut() {
		tr.step()
	}
	return nil
}

func cutPowerRepeatedly(seed uint64, ignoreSyncs bool) error {
	tr := &trial{random: rand.New(rand.NewPCG(seed, 1))}
	disk := simdisk.New(seed)
	check(open(disk).Close())
	for cut := range 12 {
		if ignoreSyncs {
			disk.IgnoreSyncs()
		}
		for _, r := range must(partitions.Inspect(dataDir, partitions.InspectOptions{FS: disk})) {
			if !ignoreSyncs && (r.Err != nil || len(r.Damage) > 0) {
				return fmt.Errorf("after cut %d, Inspect took a crash for damage: %+v", cut, r)
			}
		}
		if err := tr.run(disk); err != nil {
			return fmt.Errorf("after cut %d: %w", cut, err)
		}
		disk, tr.found, tr.promises = tr.found, nil, tr.atCut
	}
	return nil
}

func TestPowerCutLosesNothingSynced(t *testing.T) {
	for seed := range uint64(60) {
		if err := cutPowerRepeatedly(seed, false); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestPowerCutTestFailsWithoutFsync(t *testing.T) {
	for seed := range uint64(10) {
		if cutPowerRepeatedly(seed, true) == nil {
			t.Errorf("seed %d lost nothing although syncs were ignored", seed)
		}
	}
}

// One cut falls in a truncation, and a second tears the slot of the mark that each sync overwrites.
func TestMarkOutlivesTwoPowerCuts(t *testing.T) {
	const liveSlot = 512
	clean, _ := closedLog(3, 0)
	for try := range 400 {
		disk := clean.CutPower()
		s := open(disk)
		l := must(s.Load(orders))
		var found *simdisk.Disk
		disk.CutPowerAfter(1+try%8, func(after *simdisk.Disk) { found = after })
		check(errors.Join(l.Truncate(3), s.Close()))

		s = open(found)
		fill(must(s.Load(orders)), 1)
		check(s.Close())
		flip(found, ordersDir+"/durable", liveSlot)
		equal(t, "damage", fmt.Sprint(inspect(found).Damage), "[]")
	}
}

func TestPowerCutWhileMakingTheDataFolder(t *testing.T) {
	for n := 1; ; n++ {
		var found *simdisk.Disk
		disk := simdisk.New(uint64(n))
		disk.CutPowerAfter(n, func(after *simdisk.Disk) { found = after })
		check(open(disk).Close())
		if found == nil {
			equal(t, "the power was cut at all", n > 5, true)
			return
		}
		s := open(found)
		equal(t, "the version", string(contents(found, dataDir+"/version")), "1\n")
		check(s.Close())
	}
}
