package chaos

import (
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/tests/chaos/history"
)

func jumpClock(inj *injection) {
	target := pick(inj.Rand, inj.brokers)
	by := pick(inj.Rand, []time.Duration{5 * time.Second, time.Hour, 30 * 24 * time.Hour}) * pick(inj.Rand, []time.Duration{1, -1})
	inj.note("%v by %v", target, by)
	inj.Add(history.Event{Op: history.ClockWrong, Who: target.String(), Count: len(inj.brokers)})
	target.sim.skew.Add(int64(by))
	inj.last()
	target.sim.skew.Add(-int64(by))
	inj.Add(history.Event{Op: history.ClockRight, Who: target.String()})
}

// fillDisks leaves too little for records, for a follower's copies, or for anything.
func fillDisks(inj *injection) {
	targets, free := inj.some(), pick(inj.Rand, []int64{diskReserve * 3 / 4, diskReserve / 3, 0})
	inj.note("%v have %d bytes free", targets, free)
	for _, target := range targets {
		target.sim.free.Store(free)
		defer target.sim.free.Store(plenty)
	}
	inj.last()
}

func slowDisk(inj *injection) {
	target, lag := pick(inj.Rand, inj.brokers), between(inj.Rand, 10*time.Millisecond, 2*time.Second)
	inj.note("%v by %v", target, lag)
	target.sim.lag.Add(int64(lag))
	inj.last()
	target.sim.lag.Add(-int64(lag))
}

// failDisk fails fsyncs or writes, for a moment or for long. What met an error is out of service until
// a restart, after which the page cache may still show what a failed fsync never stored.
func failDisk(inj *injection) {
	target, release := inj.takeAny()
	defer release()
	disk := target.sim.disk.Load()
	fail, err := disk.FailSyncs, syscall.EIO
	if inj.IntN(3) == 0 {
		fail, err = disk.FailWrites, syscall.ENOSPC
	}
	fail(err)
	inj.sleep(between(inj.Rand, 0, pick(inj.Rand, []time.Duration{5 * time.Millisecond, time.Second})))
	fail(nil)
	inj.last()
	if inj.IntN(2) == 0 {
		_ = target.life.stop() // It reports the disk's error.
		target.start()
	} else {
		inj.down(target)()
	}
}

func cutAllPower(inj *injection) {
	for _, target := range inj.brokers {
		target.busy.Lock()
		defer target.busy.Unlock()
	}
	inj.note("all")
	inj.cutPower(inj.brokers)
}

func cutOnePower(inj *injection) {
	target, release := inj.takeAny()
	defer release()
	inj.cutPower([]*broker{target})
}

func (inj *injection) cutPower(targets []*broker) {
	plug := crash(inj.Rand, targets, true)
	for _, target := range targets {
		if inj.IntN(4) == 0 {
			target.crashDuringRecovery(inj.Rand)
		}
	}
	plug()
	for _, i := range inj.Perm(len(targets)) {
		targets[i].start()
	}
	inj.note("ends")
}

func flipBits(inj *injection) {
	inj.damage(func(f vfs.File, at int64) error {
		one := []byte{0}
		_, readErr := f.ReadAt(one, at)
		one[0] ^= 1 << inj.IntN(8)
		_, err := f.WriteAt(one, at)
		return errors.Join(readErr, err)
	})
}

func truncate(inj *injection) {
	inj.damage(func(f vfs.File, at int64) error { return f.Truncate(at * min(inj.Int64N(4), 1)) })
}

// damage harms a few of the victim's files while it is down. The binary's include Pebble's.
func (inj *injection) damage(harm func(f vfs.File, at int64) error) {
	inj.copying.RLock()
	defer inj.copying.RUnlock()
	target, release := inj.take(inj.victim)
	defer release()
	defer inj.down(target)()
	target.damaged = true
	inj.Add(history.Event{Op: history.Damaged, Who: target.String()})
	disk, dir := target.folder()
	for range 1 + inj.IntN(3) {
		name, info := inj.anyFile(disk, dir)
		if info.Size == 0 {
			continue
		}
		at := inj.Int64N(info.Size)
		inj.note("%s at byte %d of %d", name, at, info.Size)
		err := disk.SetReadOnly(name, false)
		f, openErr := disk.Open(name, vfs.ReadWrite)
		if err = errors.Join(err, openErr); err == nil {
			err = errors.Join(harm(f, at), f.Sync(), f.Close(), disk.SetReadOnly(name, info.ReadOnly))
		}
		if err != nil {
			inj.t.Error(err)
		}
	}
}

// anyFile walks down from a folder at random. Its size is 0 if it comes to an empty one.
func (inj *injection) anyFile(disk vfs.FS, name string) (string, vfs.Info) {
	if info, err := disk.Stat(name); err != nil || !info.Dir {
		return name, info
	}
	inside, _ := disk.List(name) // An emptied folder may be gone.
	if len(inside) == 0 {
		return name, vfs.Info{}
	}
	return inj.anyFile(disk, filepath.Join(name, pick(inj.Rand, inside)))
}
