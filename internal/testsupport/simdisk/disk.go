// Package simdisk is an in-memory disk whose power a test can cut. It implements vfs, the only package of this module
// that it calls.
//
// It promises no more than POSIX does. After a cut, a write that was not synced may be missing, torn at any byte or
// zero-filled, or may survive although earlier writes did not. The seed decides which, except in Pebble's files.
package simdisk

import (
	"math/rand/v2"
	"sync"

	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/internal/vfs"
)

const defaultFree = 1 << 40

// Disk implements vfs.FS. Relative paths start at its root. Pebble's files are in
// a tree of their own, which loses power at the same instant.
type Disk struct {
	mu     sync.Mutex // held through every operation, Pebble's too, so that a power cut never interrupts one
	random *rand.Rand
	root   *node
	pebble *pebblevfs.MemFS
	locks  map[*node]bool

	free        int64
	ignoreSyncs bool
	syncErr     error
	writeErr    error

	countdown int
	crash     func() // runs when countdown reaches 0
}

var _ vfs.FS = (*Disk)(nil)

// New returns an empty disk.
func New(seed uint64) *Disk { return newDisk(seed, newDir(), pebblevfs.NewCrashableMem(), defaultFree) }

func newDisk(seed uint64, root *node, pebble *pebblevfs.MemFS, free int64) *Disk {
	return &Disk{random: rand.New(rand.NewPCG(seed, 0)), root: root, pebble: pebble, locks: map[*node]bool{}, free: free}
}

// CutPower returns the disk as it would be found after a power cut now, with no
// locks and no faults. d goes on working as a detached copy, so that whatever
// runs on it can be shut down in the ordinary way.
func (d *Disk) CutPower() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.survivor()
}

// CutPowerTogether is CutPower for several disks at one instant. If they were cut one after another, a later disk could
// keep the effects of a write that an earlier disk never saw.
func CutPowerTogether(disks ...*Disk) (found []*Disk) {
	for _, d := range disks {
		d.mu.Lock()
		defer d.mu.Unlock()
	}
	for _, d := range disks {
		found = append(found, d.survivor())
	}
	return found
}

// CutPowerAfter cuts the power just before the n-th coming write, sync or change to a folder, counting from 1, and
// calls cut with the disk as it would be found afterwards.
//
// d is locked while cut runs, so anything that has been acknowledged by then was acknowledged before the cut. Because
// of that lock, cut must not use d or wait for anything that does.
func (d *Disk) CutPowerAfter(n int, cut func(*Disk)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.countdown, d.crash = max(n, 1), func() { cut(d.survivor()) }
}

// KillAfter is like CutPowerAfter, but only the process dies: the disk that is found has every change, and a later
// power cut can still lose the changes that were not synced. Pebble's files count as synced.
func (d *Disk) KillAfter(n int, killed func(*Disk)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.countdown, d.crash = max(n, 1), func() {
		killed(newDisk(d.random.Uint64(), d.root.clone(map[*node]*node{}), d.pebbleWith(100), d.free))
	}
}

// SetFree sets what FreeSpace reports. Writes do not change it, and are not limited by it.
func (d *Disk) SetFree(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.free = bytes
}

// FailSyncs makes syncs of files and folders return err, until it is called with nil. As on Linux, the writes that a
// failed sync covered can still be read, but no later sync stores them. Pebble's files are not affected, because Pebble
// would end the process.
func (d *Disk) FailSyncs(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.syncErr = err
}

// FailWrites makes each write store half of its bytes and return err, until it is called with nil. Pebble's files are
// not affected.
func (d *Disk) FailWrites(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writeErr = err
}

// IgnoreSyncs makes every later sync, Pebble's too, succeed and do nothing. It is for checking that a test of
// durability can fail.
func (d *Disk) IgnoreSyncs() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ignoreSyncs = true
}

// change locks d.mu for an operation that changes the disk, and counts it toward a planned crash. The caller unlocks
// d.mu.
func (d *Disk) change() {
	d.mu.Lock()
	if d.countdown == 0 {
		return
	}
	d.countdown--
	if d.countdown == 0 {
		d.crash()
	}
}

func (d *Disk) survivor() *Disk {
	root := d.root.survivor(d.random)
	pebble := d.pebbleWith(50 * d.random.IntN(3))
	return newDisk(d.random.Uint64(), root, pebble, d.free)
}

// pebbleWith copies Pebble's files, keeping about that percentage of the data that was not synced.
func (d *Disk) pebbleWith(percent int) *pebblevfs.MemFS {
	return d.pebble.CrashClone(pebblevfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rand.New(rand.NewPCG(d.random.Uint64(), 0))})
}
