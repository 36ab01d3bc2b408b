package simdisk_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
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

var (
	synced   = bytes.Repeat([]byte("s"), 1000)
	unsynced = bytes.Repeat([]byte("u"), 2000)
)

// afterCut returns a file with a synced and an unsynced half, as found after a cut.
func afterCut(seed uint64) []byte {
	d := simdisk.New(seed)
	check(vfs.WriteFile(d, "f", synced))
	must(must(d.Open("f", vfs.ReadWrite)).WriteAt(unsynced, int64(len(synced))))
	return must(vfs.ReadFile(d.CutPower(), "f", 1<<20))
}

func TestUnsyncedDataMeetsEveryFate(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(100) {
		got := afterCut(seed)
		if !bytes.Equal(got, afterCut(seed)) {
			t.Fatalf("seed %d gave two outcomes", seed)
		}
		tail, ok := bytes.CutPrefix(got, synced)
		switch {
		case !ok:
			t.Fatalf("seed %d lost synced bytes", seed)
		case len(tail) == 0:
			seen["dropped"] = true
		case bytes.Equal(tail, unsynced):
			seen["kept"] = true
		case bytes.HasPrefix(unsynced, tail):
			seen["torn"] = true
		case bytes.Contains(tail, []byte("\x00u")):
			seen["out of order"] = true
		case tail[len(tail)-1] == 0:
			seen["zero-filled"] = true
		}
	}
	if len(seen) != 5 {
		t.Fatalf("saw only %v", seen)
	}
}

func TestUnsyncedNamesMayBeUndone(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(100) {
		d := simdisk.New(seed)
		check(vfs.WriteFile(d, "old", synced))
		check(vfs.WriteFile(d, "removed", synced))
		check(d.Rename("old", "new"))
		check(d.Remove("removed"))
		check(d.Mkdir("made"))
		names := must(d.CutPower().List("/"))
		if slices.Contains(names, "old") == slices.Contains(names, "new") {
			t.Fatalf("seed %d: the rename was not atomic: %v", seed, names)
		}
		seen[strings.Join(names, " ")] = true

		check(d.SyncDir("/"))
		if names := must(d.CutPower().List("/")); !slices.Equal(names, []string{"made", "new"}) {
			t.Fatalf("seed %d: after a sync found %v", seed, names)
		}
	}
	if len(seen) != 8 {
		t.Fatalf("saw only %v", seen)
	}
}

func TestCutPowerAfterCountsChanges(t *testing.T) {
	d := simdisk.New(1)
	var found *simdisk.Disk
	d.CutPowerAfter(3, func(after *simdisk.Disk) { found = after })
	check(d.Mkdir("a"))
	check(d.SyncDir("/"))
	must(d.List("/"))
	if found != nil {
		t.Fatal("cut too early")
	}
	check(d.Mkdir("b"))
	if names := must(found.List("/")); !slices.Equal(names, []string{"a"}) {
		t.Fatalf("found %v", names)
	}
	must(d.Stat("b"))
}

func TestFailedSyncDropsItsWritesForGood(t *testing.T) {
	d := simdisk.New(1)
	check(vfs.WriteFile(d, "f", nil))
	f := must(d.Open("f", vfs.ReadWrite))
	must(f.WriteAt(unsynced, 0))
	d.FailSyncs(fs.ErrInvalid)
	if err := f.Sync(); !errors.Is(err, fs.ErrInvalid) {
		t.Fatalf("got %v", err)
	}
	d.FailSyncs(nil)
	check(f.Sync())
	if now, later := must(d.Stat("f")).Size, must(d.CutPower().Stat("f")).Size; now == 0 || later != 0 {
		t.Fatalf("the file has %d bytes, and %d after a cut", now, later)
	}
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// keysLost writes synced keys to Pebble until the power is cut, and counts those
// that were acknowledged and are gone.
func keysLost(seed uint64, ignoreSyncs bool) (lost int) {
	open := func(d *simdisk.Disk) *pebble.DB {
		return must(pebble.Open("/data/state", &pebble.Options{FS: d.Pebble(), Logger: quiet{pebble.DefaultLogger}}))
	}
	d := simdisk.New(seed)
	db := open(d)
	if ignoreSyncs {
		d.IgnoreSyncs()
	}
	cut := make(chan *simdisk.Disk, 1)
	d.CutPowerAfter(10+int(seed), func(after *simdisk.Disk) { cut <- after })
	acked := 0
	for ; ; acked++ {
		check(db.Set(fmt.Append(nil, acked), nil, pebble.Sync))
		if len(cut) > 0 {
			break
		}
	}
	check(db.Close())

	db = open(<-cut)
	for key := range acked {
		if _, closer, err := db.Get(fmt.Append(nil, key)); err != nil {
			lost++
		} else {
			check(closer.Close())
		}
	}
	check(db.Close())
	return lost
}

func TestPebbleLosesPowerToo(t *testing.T) {
	lostWithoutSyncs := 0
	for seed := range uint64(20) {
		if lost := keysLost(seed, false); lost > 0 {
			t.Fatalf("seed %d lost %d synced keys", seed, lost)
		}
		lostWithoutSyncs += keysLost(seed, true)
	}
	if lostWithoutSyncs == 0 {
		t.Fatal("nothing was lost although syncs were ignored")
	}
}
