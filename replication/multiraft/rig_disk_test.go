package multiraft_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	pebblevfs "github.com/cockroachdb/pebble/v2/vfs"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
)

var errDisk = errors.New("the disk has failed")

// A disk is a simulated one whose syncs can be held up, and whose segments' reads are counted.
type disk struct {
	*simdisk.Disk
	logSyncs, stateSyncs gate
	reads                atomic.Int64
}

// A gate is open unless it is held.
type gate struct{ held atomic.Pointer[chan struct{}] }

func (g *gate) hold() { g.held.Store(new(make(chan struct{}))) }

func (g *gate) release() {
	if held := g.held.Swap(nil); held != nil {
		close(*held)
	}
}

func (g *gate) pass() {
	if held := g.held.Load(); held != nil {
		<-*held
	}
}

func (d *disk) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.Disk.Open(name, mode)
	if err != nil || !strings.HasSuffix(name, ".log") && !strings.Contains(name, "journal") {
		return f, err
	}
	return segmentFile{f, d}, nil
}

type segmentFile struct {
	vfs.File
	disk *disk
}

func (f segmentFile) Sync() error {
	f.disk.logSyncs.pass()
	return f.File.Sync()
}

func (f segmentFile) ReadAt(p []byte, pos int64) (int, error) {
	f.disk.reads.Add(1)
	return f.File.ReadAt(p, pos)
}

func (d *disk) Pebble() pebblevfs.FS { return stateFS{d.Disk.Pebble(), &d.stateSyncs} }

type stateFS struct {
	pebblevfs.FS
	syncs *gate
}

func (fs stateFS) Create(name string, category pebblevfs.DiskWriteCategory) (pebblevfs.File, error) {
	f, err := fs.FS.Create(name, category)
	return stateFile{f, fs.syncs}, err
}

type stateFile struct {
	pebblevfs.File
	syncs *gate
}

// SyncData is how Pebble syncs its write-ahead log.
func (f stateFile) SyncData() error {
	f.syncs.pass()
	return f.File.SyncData()
}

// corrupt overwrites the value of the record at an offset, on the broker's disk.
func (b *broker) corrupt(offset int64, value, with string) {
	r, name := b.rig, fmt.Sprintf("data/t-0/%020d.log", offset)
	r.Helper()
	info, err := b.disk.Stat(name)
	r.check(err)
	r.check(b.disk.SetReadOnly(name, false))
	f, err := b.disk.Disk.Open(name, vfs.ReadWrite)
	r.check(err)
	content := make([]byte, info.Size)
	_, err = f.ReadAt(content, 0)
	r.check(err)
	r.expect(bytes.Contains(content, []byte(value)), "%s does not hold %q", name, value)
	_, err = f.WriteAt([]byte(with), int64(bytes.Index(content, []byte(value))))
	r.check(errors.Join(err, f.Sync(), f.Close(), b.disk.SetReadOnly(name, info.ReadOnly)))
}
