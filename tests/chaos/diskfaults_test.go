package chaos

import (
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/tests/chaos/history"
)

func jumpClock(b *blow) {
	target := pick(b.Rand, b.brokers)
	by := pick(b.Rand, []time.Duration{5 * time.Second, time.Hour, 30 * 24 * time.Hour}) * pick(b.Rand, []time.Duration{1, -1})
	b.note("%v by %v", target, by)
	target.sim.skew.Add(int64(by))
	b.last()
	target.sim.skew.Add(-int64(by))
}

// fillDisks leaves too little for records, for a follower's copies, or for anything.
func fillDisks(b *blow) {
	targets, free := b.some(), pick(b.Rand, []int64{diskReserve * 3 / 4, diskReserve / 3, 0})
	b.note("%v have %d bytes free", targets, free)
	for _, target := range targets {
		target.sim.free.Store(free)
		defer target.sim.free.Store(plenty)
	}
	b.last()
}

func slowDisk(b *blow) {
	target, lag := pick(b.Rand, b.brokers), between(b.Rand, 10*time.Millisecond, 2*time.Second)
	b.note("%v by %v", target, lag)
	target.sim.lag.Add(int64(lag))
	b.last()
	target.sim.lag.Add(-int64(lag))
}

// failDisk fails fsyncs or writes, for a moment or for long. What met an error is out of service until
// a restart, after which the page cache may still show what a failed fsync never stored.
func failDisk(b *blow) {
	target, release := b.takeAny()
	defer release()
	disk := target.sim.disk.Load()
	fail, err := disk.FailSyncs, syscall.EIO
	if b.IntN(3) == 0 {
		fail, err = disk.FailWrites, syscall.ENOSPC
	}
	fail(err)
	b.sleep(between(b.Rand, 0, pick(b.Rand, []time.Duration{5 * time.Millisecond, time.Second})))
	fail(nil)
	b.last()
	if b.IntN(2) == 0 {
		_ = target.life.stop() // It reports the disk's error.
		target.start()
	} else {
		b.down(target)()
	}
}

func cutAllPower(b *blow) {
	for _, target := range b.brokers {
		target.busy.Lock()
		defer target.busy.Unlock()
	}
	b.note("all")
	b.cutPower(b.brokers)
}

func cutOnePower(b *blow) {
	target, release := b.takeAny()
	defer release()
	b.cutPower([]*broker{target})
}

func (b *blow) cutPower(targets []*broker) {
	plug := crash(b.Rand, targets, true)
	for _, target := range targets {
		if b.IntN(4) == 0 {
			target.stumble(b.Rand)
		}
	}
	plug()
	for _, i := range b.Perm(len(targets)) {
		targets[i].start()
	}
	b.note("ends")
}

func flipBits(b *blow) {
	b.damage(func(f vfs.File, at int64) error {
		one := []byte{0}
		_, readErr := f.ReadAt(one, at)
		one[0] ^= 1 << b.IntN(8)
		_, err := f.WriteAt(one, at)
		return errors.Join(readErr, err)
	})
}

func truncate(b *blow) {
	b.damage(func(f vfs.File, at int64) error { return f.Truncate(at * min(b.Int64N(4), 1)) })
}

// damage harms a few of the victim's files while it is down. The binary's include Pebble's.
func (b *blow) damage(harm func(f vfs.File, at int64) error) {
	b.copying.RLock()
	defer b.copying.RUnlock()
	target, release := b.take(b.victim)
	defer release()
	defer b.down(target)()
	target.damaged = true
	b.Add(history.Event{Op: history.Damaged, Who: target.String()})
	disk, dir := target.folder()
	for range 1 + b.IntN(3) {
		name, info := b.anyFile(disk, dir)
		if info.Size == 0 {
			continue
		}
		at := b.Int64N(info.Size)
		b.note("%s at byte %d of %d", name, at, info.Size)
		err := disk.SetReadOnly(name, false)
		f, openErr := disk.Open(name, vfs.ReadWrite)
		if err = errors.Join(err, openErr); err == nil {
			err = errors.Join(harm(f, at), f.Sync(), f.Close(), disk.SetReadOnly(name, info.ReadOnly))
		}
		if err != nil {
			b.t.Error(err)
		}
	}
}

// anyFile walks down from a folder at random. Its size is 0 if it comes to an empty one.
func (b *blow) anyFile(disk vfs.FS, name string) (string, vfs.Info) {
	if info, err := disk.Stat(name); err != nil || !info.Dir {
		return name, info
	}
	inside, _ := disk.List(name) // An emptied folder may be gone.
	if len(inside) == 0 {
		return name, vfs.Info{}
	}
	return b.anyFile(disk, filepath.Join(name, pick(b.Rand, inside)))
}
