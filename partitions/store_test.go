package partitions_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

func TestSecondStoreOnAFolderIsRefused(t *testing.T) {
	dir, o := filepath.Join(t.TempDir(), "new", "data"), partitions.Options{Logger: quiet}
	first := must(partitions.Open(dir, o))
	_, err := partitions.Open(dir, o)
	wantMessage(t, err, dir, "in use by another broker")
	check(first.Close())

	check(must(partitions.Open(dir, o)).Close())
}

func TestOtherFormatsAreLeftUntouched(t *testing.T) {
	for version, message := range map[string]string{"3\n": "upgrade Arus", "v1.0": "instead of a format version", "": "instead of a format version"} {
		dir := t.TempDir()
		check(vfs.WriteFile(vfs.OS, filepath.Join(dir, "version"), []byte(version)))
		before := tree(vfs.OS, dir)
		_, err := partitions.Open(dir, partitions.Options{})
		wantMessage(t, err, dir, message)
		_, err = partitions.Repair(dir, partitions.RepairOptions{})
		wantMessage(t, err, dir, message)
		equal(t, "the folder", tree(vfs.OS, dir), before)
	}
}

func TestPartitionsComeAndGo(t *testing.T) {
	dir := t.TempDir()
	s, l := newLog(t, vfs.OS, dir)
	for _, foreign := range []string{"lost+found", "state", "notes-1", "orders-01"} {
		check(vfs.OS.Mkdir(filepath.Join(dir, foreign)))
	}
	longest := partitions.ID{Topic: strings.Repeat("z", 249), TopicID: "t2", Partition: 99999}
	must(s.Create(longest, origin))
	equal(t, "List", fmt.Sprint(must(s.List())), fmt.Sprint([]partitions.ID{orders, longest}))
	equal(t, "Load of an open log", must(s.Load(orders)), l)

	reborn := partitions.ID{Topic: "orders", TopicID: "t3"}
	_, err := s.Create(reborn, origin)
	wantErr(t, err, partitions.ErrExists)
	_, err = s.Load(reborn)
	wantMessage(t, err, "another topic of the same name", "t1", "t3")
	check(s.Remove(reborn))
	check(s.Remove(partitions.ID{Topic: "notes", Partition: 1}))
	fill(l, 1)

	for range 2 {
		check(s.Remove(orders))
		check(s.Remove(longest))
	}
	_, err = s.Load(orders)
	wantErr(t, err, partitions.ErrNotFound)
	_, err = l.Read(nil, 0, 2, noLimit)
	wantErr(t, err, partitions.ErrClosed)
	wantErr(t, l.Append(nil), partitions.ErrClosed)
	wantErr(t, syncLog(l), partitions.ErrClosed)
	equal(t, "what is left", fmt.Sprint(must(vfs.OS.List(dir))), "[lock lost+found notes-1 orders-01 state version]")
	equal(t, "a topic made again", must(s.Create(reborn, origin)).End(), origin)

	check(s.Close())
	_, err = s.Load(reborn)
	wantErr(t, err, partitions.ErrClosed)
}

func TestBadNamesAreRefused(t *testing.T) {
	s, _ := newLog(t, simdisk.New(1), dataDir)
	long := strings.Repeat("x", 256)
	for _, id := range []partitions.ID{{}, {Topic: "../x"}, {Topic: `a\b`}, {Topic: "a", Partition: -1}, {Topic: long[:254]}, {Topic: "a", TopicID: long}} {
		if _, err := s.Create(id, origin); err == nil {
			t.Errorf("created %+v", id)
		}
	}
}

func TestDiskReserve(t *testing.T) {
	const mib = 1 << 20
	disk := simdisk.New(1)
	s, _ := newLog(t, disk, dataDir)

	disk.SetFree(513 * mib)
	check(s.CheckSpace(partitions.Ordinary, mib))
	disk.SetFree(512 * mib) // that write has landed
	err := s.CheckSpace(partitions.Ordinary, mib)
	wantErr(t, err, partitions.ErrDiskFull)
	wantMessage(t, err, "512 MiB is free", "512 MiB is kept in reserve")
	check(s.CheckSpace(partitions.Essential, 384*mib))

	disk.SetFree(128 * mib)
	wantMessage(t, s.CheckSpace(partitions.Essential, 1), "128 MiB is kept in reserve")
	disk.SetFree(1 << 40)
	check(s.CheckSpace(partitions.Ordinary, 100*mib))

	disk.SetFree(0) // someone else has filled the disk
	wantErr(t, s.CheckSpace(partitions.Essential, 1), partitions.ErrDiskFull)
}

// poorHost has a low limit on open files and a network file system.
type poorHost struct{ vfs.FS }

func (poorHost) OpenFilesLimit() int   { return 1024 }
func (poorHost) IsNetwork(string) bool { return true }

func TestManyLogsShareFewDescriptors(t *testing.T) {
	var (
		mu         sync.Mutex
		now, worst int
		warnings   strings.Builder
	)
	disk := simdisk.New(1)
	counted := spy{disk, func(op, _ string, _ int) {
		mu.Lock()
		defer mu.Unlock()
		now += map[string]int{"open": 1, "close": -1}[op]
		worst = max(worst, now)
	}}
	s := must(partitions.Open(dataDir, partitions.Options{FS: poorHost{counted}, Logger: slog.New(slog.NewTextHandler(&warnings, nil))}))
	wantMessage(t, fmt.Errorf("%s", &warnings), "ulimit -n", "network file system")

	logs := make([]*partitions.Log, 1500)
	for i := range logs {
		logs[i] = must(s.Create(trialID(i), origin))
	}
	for _, l := range logs {
		fill(l, 1)
	}
	var synced sync.WaitGroup
	for _, l := range logs {
		synced.Add(1)
		l.Sync(func(err error) {
			check(err)
			synced.Done()
		})
	}
	synced.Wait()
	found := open(disk.CutPower())
	defer found.Close()
	check(s.Close())

	if worst > 300 || now != 0 {
		t.Fatalf("%d files were open at once, and %d still are", worst, now)
	}
	for i := range logs {
		equal(t, "records after a power cut", must(found.Load(trialID(i))).End().Offset, 2)
	}
}
