package raftlog

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/vfs"
	"github.com/arusmq/arus/partitions"
)

var (
	id   = partitions.ID{Topic: "t", TopicID: "id"}
	spec = Spec{Folder: id, ID: 1, Placement: &stored.Placement{Founders: []uint64{1}}, State: Key(id, "producer")}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func openDisk(t *testing.T, fs vfs.FS) Disk {
	store, err := partitions.Open("data", partitions.Options{FS: fs})
	check(t, err)
	db, err := pebble.Open("state", &pebble.Options{FS: fs.Pebble(), Logger: quietPebble{pebble.DefaultLogger}})
	check(t, err)
	t.Cleanup(func() { check(t, db.Close()); check(t, store.Close()) })
	return Disk{Store: store, DB: db}
}

func open(t *testing.T, d Disk) *Storage {
	s, err := d.Open(spec)
	check(t, err)
	return s
}

func flush(t *testing.T, s *Storage) {
	done := make(chan error, 1)
	s.Log().Sync(func(err error) { done <- err })
	check(t, <-done)
}

// entry has one record at offset, or no data if offset is negative.
func entry(term, index uint64, offset int64) *raftpb.Entry {
	e := &raftpb.Entry{Term: &term, Index: &index}
	if offset >= 0 {
		e.Data = batch.New(batch.Header{BaseOffset: offset}, batch.Record{})
	}
	return e
}

func contents(t *testing.T, s *Storage) (text string) {
	first, _ := s.FirstIndex()
	last, _ := s.LastIndex()
	for first <= last {
		entries, err := s.Entries(first, last+1, math.MaxUint64)
		check(t, err)
		for _, e := range entries {
			text += fmt.Sprintf("%d/%d ", e.GetTerm(), e.GetIndex())
			first++
		}
	}
	return fmt.Sprint(text, "next offset ", s.Log().End().Offset)
}

func TestANewLeadersEntriesReplaceTheOldInMemoryAndOnDisk(t *testing.T) {
	fs := simdisk.New(1)
	s := open(t, openDisk(t, fs))
	check(t, s.SaveVote(2, 1))
	check(t, s.Append([]*raftpb.Entry{entry(2, 11, -1), entry(2, 12, 0), entry(2, 13, 1), entry(2, 14, 2)}))
	check(t, s.SaveVote(3, 9))
	check(t, s.Append([]*raftpb.Entry{entry(3, 13, -1), entry(3, 14, 1)}))
	flush(t, s)

	const want = "2/11 2/12 3/13 3/14 next offset 2"
	recovered := open(t, openDisk(t, fs.CutPower()))
	if got, again := contents(t, s), contents(t, recovered); got != want || again != want {
		t.Fatalf("got %q, and %q after a power cut; want %q", got, again, want)
	}
	hard, conf, _ := recovered.InitialState()
	if got := fmt.Sprint(hard.GetTerm(), hard.GetVote(), hard.GetCommit(), conf.GetVoters()); got != "3 9 10 [1]" {
		t.Fatalf("term, vote, commit and voters are %s", got)
	}
}

func TestHalfAReplicaIsNeverTakenForANewOne(t *testing.T) {
	for want, damage := range map[string]func(Disk, *Storage) error{
		"is missing": func(d Disk, _ *Storage) error { return d.Store.Remove(id) },
		"knows nothing of": func(d Disk, s *Storage) error {
			return stored.Write(d.DB, pebble.Sync, stored.Delete(s.key("replica")))
		},
		"does not match": func(_ Disk, s *Storage) error { return s.SaveCheckpoint(pebble.Sync, &stored.Checkpoint{Index: 12}) },
	} {
		fs := simdisk.New(1)
		d := openDisk(t, fs)
		s := open(t, d)
		check(t, s.SaveVote(2, 1))
		check(t, s.Append([]*raftpb.Entry{entry(2, 11, 0)}))
		flush(t, s)
		check(t, damage(d, s))
		if _, err := openDisk(t, fs.CutPower()).Open(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
