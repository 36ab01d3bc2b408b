package raftlog

import (
	"math"
	"sync/atomic"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
)

func TestMembersSurviveAPowerCutWithTheCommitOfTheirEntry(t *testing.T) {
	fs := simdisk.New(1)
	s := open(t, openDisk(t, fs))
	check(t, s.SaveVote(2, 1))
	check(t, s.Append([]*raftpb.Entry{entry(2, 11, 0), entry(2, 12, -1), entry(2, 13, 1)}))
	flush(t, s)
	check(t, s.SaveMembers(&stored.Membership{Voters: []uint64{1, 2}, Index: 12}))

	const want = "after 10: 2/11 2/12 2/13 next offset 2; applied 10, commit 12; voters [1 2] since 12; keys []"
	if got := everything(t, open(t, openDisk(t, fs.CutPower()))); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestACommitIndexIsStoredOnlyWithItsEntries(t *testing.T) {
	fs := simdisk.New(1)
	s := open(t, openDisk(t, fs))
	check(t, s.SaveVote(2, 1))
	check(t, s.Append([]*raftpb.Entry{entry(2, 11, 0), entry(2, 12, 1)}))
	check(t, s.SaveCommit(12))

	const want = "after 10: 2/11 2/12 next offset 2; applied 10, commit 12; voters [1] since 0; keys []"
	for range 10 { // What a cut spares is random.
		if got := everything(t, open(t, openDisk(t, fs.CutPower()))); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

// A segment is named for its first offset, which Raft's own entries do not move.
func TestRaftsOwnEntriesNeverRollASegmentThatHasNoRecords(t *testing.T) {
	fs := simdisk.New(1)
	s := open(t, openDisk(t, fs))
	s.Log().SetRollLimits(1, 0)
	check(t, s.SaveVote(2, 1))
	for i, offset := range []int64{-1, -1, 0, -1, -1, 1} {
		check(t, s.Append([]*raftpb.Entry{entry(2, 11+uint64(i), offset)}))
	}
	flush(t, s)

	const want = "2/11 2/12 2/13 2/14 2/15 2/16 next offset 2"
	if got := contents(t, open(t, openDisk(t, fs.CutPower()))); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// A meter is a disk that counts the bytes that are read from it.
type meter struct {
	vfs.FS
	bytes atomic.Int64
}

type meteredFile struct {
	vfs.File
	meter *meter
}

func (m *meter) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := m.FS.Open(name, mode)
	return meteredFile{f, m}, err
}

func (f meteredFile) ReadAt(p []byte, pos int64) (int, error) {
	f.meter.bytes.Add(int64(len(p)))
	return f.File.ReadAt(p, pos)
}

func TestAColdEntryIsFoundWithoutReadingThoseBeforeIt(t *testing.T) {
	const count = 4000
	fs := &meter{FS: simdisk.New(1)}
	s := open(t, openDisk(t, fs))
	var entries []*raftpb.Entry
	for i := range int64(count) {
		entries = append(entries, entry(1, origin.Index+1+uint64(i), i))
	}
	check(t, s.Append(entries))
	last := origin.Index + count
	s.Release(last)

	fs.bytes.Store(0)
	found, err := s.Entries(last, last+1, math.MaxUint64)
	check(t, err)
	if read := fs.bytes.Load(); found[0].GetIndex() != last || read == 0 || read > s.Log().Size()/10 {
		t.Fatalf("it read %d of %d bytes, and found entry %d", read, s.Log().Size(), found[0].GetIndex())
	}
}

func TestTheTailKeepsTheNewestEntriesWithinItsBoundUntilTheyAreApplied(t *testing.T) {
	const kept, last = 4, 10
	var cache tail
	data := make([]byte, maxTailBytes/kept)
	for index := range uint64(last) {
		cache.add([]*raftpb.Entry{{Index: new(index + 1), Data: data}})
	}
	holds := func(lo uint64) int { return len(cache.slice(lo, last+1, math.MaxInt)) }
	if holds(last-kept) != 0 || holds(last-kept+1) != kept {
		t.Fatalf("it holds %d entries, not the last %d", len(cache.entries), kept)
	}
	if cache.release(last); len(cache.entries) != 0 || cache.bytes != 0 {
		t.Fatalf("it still holds %d entries and counts %d bytes", len(cache.entries), cache.bytes)
	}
}
