package raftlog

import (
	"bytes"
	"math"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
)

// FuzzEntries checks that each kind of entry is read back from disk as that kind, whatever its data looks like.
func FuzzEntries(f *testing.F) {
	change, _ := proto.Marshal(&stored.Control{ConfChange: []byte("c")})
	f.Add(change)
	f.Add([]byte(batch.NewControl(batch.Header{}, change)))
	f.Fuzz(func(t *testing.T, data []byte) {
		record, members := entry(2, 11, -1), entry(2, 12, -1)
		record.Data = batch.New(batch.Header{}, batch.Record{Value: data})
		members.Type, members.Data = raftpb.EntryConfChange.Enum(), append([]byte{0}, data...)
		want := []*raftpb.Entry{record, members, entry(2, 13, -1)}

		fs := simdisk.New(1)
		s := open(t, openDisk(t, fs))
		check(t, s.SaveVote(2, 1))
		check(t, s.Append(want))
		flush(t, s)
		got, err := open(t, openDisk(t, fs.CutPower())).Entries(11, 14, math.MaxUint64)
		check(t, err)
		if len(got) != len(want) {
			t.Fatalf("got %v", got)
		}
		for i, e := range got {
			same := bytes.Equal(e.GetData(), want[i].GetData())
			if e.GetType() == raftpb.EntryNormal { // Its header has been stamped.
				same = bytes.Equal(batch.Frame(e.GetData()).Payload(), frameOf(want[i], batch.Header{}).Payload())
			}
			if !same || e.GetType() != want[i].GetType() || e.GetIndex() != want[i].GetIndex() || e.GetTerm() != 2 {
				t.Fatalf("got %v, want %v", e, want[i])
			}
		}
	})
}

// FuzzSnapshot gives a replica any content for a snapshot. It must change nothing, or else
// start where Raft believes that it does and touch no key but its own. Either outlasts a power cut.
func FuzzSnapshot(f *testing.F) {
	start, members := &stored.Point{Index: 20, Term: 2, Offset: 7}, &stored.Membership{Voters: []uint64{1, 2}, Index: 25}
	neighbour := &stored.Change{Key: stored.Key("other", "key"), Value: []byte("kept")}
	for _, content := range []*stored.Snapshot{
		{Start: start, Members: members, Checkpoint: &stored.Checkpoint{Index: 20}, State: []*stored.Change{stateKey("new")}},
		{Start: start, Members: members, Checkpoint: &stored.Checkpoint{Index: 20}, State: []*stored.Change{stored.Delete(neighbour.Key)}},
		{Start: start, Members: members, Checkpoint: &stored.Checkpoint{Index: 21}},
		{},
	} {
		data, _ := proto.Marshal(content)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fs := simdisk.New(1)
		s := open(t, openDisk(t, fs))
		check(t, s.SaveVote(2, 1))
		check(t, s.SaveCheckpoint(pebble.Sync, s.Checkpoint(), stateKey("old"), neighbour))
		before := everything(t, s)

		snapshot := s.describe(partitions.Point{Index: 20, Term: 2})
		snapshot.Data = data
		err := s.Install(snapshot)
		after, start := everything(t, s), s.Log().Start()
		if err != nil && after != before || err == nil && (start.Index != 20 || start.Term != 2) {
			t.Fatalf("got %q, with the error %v", after, err)
		}
		s = open(t, openDisk(t, fs.CutPower()))
		others, err := stored.Dump(s.disk.DB, stored.Key("other"))
		check(t, err)
		if got := everything(t, s); got != after || len(others) != 1 || !proto.Equal(others[0], neighbour) {
			t.Fatalf("after a power cut, got %q and %v; want %q", got, others, after)
		}
	})
}
