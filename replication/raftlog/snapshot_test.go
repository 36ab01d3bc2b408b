package raftlog

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
)

func stateKey(name string) *stored.Change {
	return &stored.Change{Key: stored.Key(string(spec.State), name), Value: []byte{}}
}

// everything describes all of a replica that a snapshot replaces.
func everything(t *testing.T, s *Storage) string {
	var keys []string
	check(t, stored.Scan(s.disk.DB, s.state, func(parts []string, _ []byte) error {
		keys = append(keys, parts...)
		return nil
	}))
	hard, conf, err := s.InitialState()
	check(t, err)
	return fmt.Sprintf("after %d: %s; applied %d, commit %d; voters %v since %d; keys %v", s.Log().Start().Index,
		contents(t, s), s.Checkpoint().GetIndex(), hard.GetCommit(), conf.GetVoters(), s.Members().GetIndex(), keys)
}

func TestAPowerCutLeavesASnapshotWhollyInstalledOrNotAtAll(t *testing.T) {
	const (
		before = "after 10: 2/11 2/12 next offset 2; applied 11, commit 11; voters [1] since 0; keys [old]"
		after  = "after 20: next offset 7; applied 20, commit 20; voters [1 2] since 25; keys [new]"
	)
	leader := open(t, openDisk(t, simdisk.New(0)))
	check(t, leader.SaveMembers(&stored.Membership{Voters: []uint64{1, 2}, Index: 25}))
	check(t, leader.SaveCheckpoint(pebble.NoSync, &stored.Checkpoint{Index: 30}, stateKey("new")))
	snapshot, err := leader.Capture(partitions.Point{Index: 20, Term: 2, Offset: 7}, &stored.Checkpoint{Index: 20}).Encode()
	check(t, err)

	// Each step is tried several times, since what a cut spares is random.
	for round, finished := 0, false; !finished && !t.Failed(); round++ {
		step := 1 + round/4
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			fs := simdisk.New(uint64(round))
			s := open(t, openDisk(t, fs))
			check(t, s.SaveVote(2, 1))
			check(t, s.Append([]*raftpb.Entry{entry(2, 11, 0), entry(2, 12, 1)}))
			flush(t, s)
			check(t, s.SaveCheckpoint(pebble.Sync, &stored.Checkpoint{Index: 11}, stateKey("old")))

			cut := make(chan *simdisk.Disk, 1)
			fs.CutPowerAfter(step, func(d *simdisk.Disk) { cut <- d })
			check(t, s.Install(snapshot))
			if finished = len(cut) == 0; !finished {
				if got := everything(t, open(t, openDisk(t, <-cut))); got != before && got != after {
					t.Fatalf("got %q", got)
				}
				return
			}
			if got := everything(t, s); got != after {
				t.Fatalf("got %q, want %q", got, after)
			}
			// No later start may take the installation for unfinished, and empty the log again.
			check(t, s.Append([]*raftpb.Entry{entry(2, 21, 7)}))
			flush(t, s)
			if got := contents(t, open(t, openDisk(t, fs.CutPower()))); got != "2/21 next offset 8" {
				t.Fatalf("after one more entry and a power cut, got %q", got)
			}
		})
	}
}

func TestACaptureHasTheKeysAsTheyWereThoughTheReplicaGoesOn(t *testing.T) {
	leader := open(t, openDisk(t, simdisk.New(0)))
	check(t, leader.SaveCheckpoint(pebble.NoSync, &stored.Checkpoint{Index: 20}, stateKey("before")))
	captured := leader.Capture(partitions.Point{Index: 20, Term: 2, Offset: 7}, &stored.Checkpoint{Index: 20})
	check(t, leader.SaveCheckpoint(pebble.NoSync, &stored.Checkpoint{Index: 21}, stateKey("after")))
	snapshot, err := captured.Encode()
	check(t, err)

	follower := open(t, openDisk(t, simdisk.New(1)))
	check(t, follower.Install(snapshot))
	const want = "after 20: next offset 7; applied 20, commit 20; voters [1] since 0; keys [before]"
	if got := everything(t, follower); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}
