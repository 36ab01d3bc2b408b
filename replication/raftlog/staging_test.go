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

// pagedSnapshot returns a snapshot of entry 20 with so many keys, the pages that come before it, and the one that goes with it.
func pagedSnapshot(t *testing.T, keys int) (snapshot *raftpb.Snapshot, pages []*stored.StatePage, last *stored.StatePage) {
	leader := open(t, openDisk(t, simdisk.New(0)))
	var state []*stored.Change
	for i := range keys {
		state = append(state, stateKey(fmt.Sprint("new", i)))
	}
	check(t, leader.SaveCheckpoint(pebble.NoSync, &stored.Checkpoint{Index: 20}, state...))
	captured := leader.Capture(partitions.Point{Index: 20, Term: 2}, &stored.Checkpoint{Index: 20})
	last, err := captured.SendPages(func(page *stored.StatePage) error {
		page.Term = 2
		pages = append(pages, page)
		return nil
	})
	check(t, err)
	snapshot, err = captured.Encode()
	check(t, err)
	return snapshot, pages, last
}

func countKeys(t *testing.T, s *Storage, prefix []byte) (n int) {
	check(t, stored.Scan(s.disk.DB, prefix, func([]string, []byte) error { n++; return nil }))
	return n
}

func TestNoMessageOfASnapshotHasMoreThanAPageOfKeys(t *testing.T) {
	if _, pages, last := pagedSnapshot(t, pageKeys); len(pages) > 0 || last != nil {
		t.Fatalf("a state that fits its snapshot was sent in %d pages", len(pages))
	}
	snapshot, pages, _ := pagedSnapshot(t, 2*pageKeys+1)
	if len(pages) != 3 || len(pages[0].GetState()) != pageKeys || len(snapshot.GetData()) > 100 {
		t.Fatalf("got %d pages and a snapshot of %d bytes", len(pages), len(snapshot.GetData()))
	}
}

func TestASnapshotLacksItsPagesIfOneIsMissingOrAnotherTransferCameBetween(t *testing.T) {
	_, pages, last := pagedSnapshot(t, 2*pageKeys+1)
	_, otherPages, _ := pagedSnapshot(t, pageKeys+1)
	s := open(t, openDisk(t, simdisk.New(1)))
	for name, arrivals := range map[string][]*stored.StatePage{
		"one is missing":       {pages[0], pages[2]},
		"the last is missing":  {pages[0], pages[1]},
		"another came between": {pages[0], otherPages[0], pages[1], pages[2]},
	} {
		for _, page := range arrivals {
			_ = s.Stage(page) // It refuses those that are out of turn.
		}
		if s.HasStagedUpTo(last) {
			t.Errorf("it has all pages, though %s", name)
		}
	}
}

func TestAPowerCutLeavesAPagedSnapshotWhollyInstalledOrNotAtAll(t *testing.T) {
	const keys = pageKeys + 1
	snapshot, pages, last := pagedSnapshot(t, keys)
	describe := func(s *Storage) string {
		return fmt.Sprintf("entry %d, %d keys", s.Checkpoint().GetIndex(), countKeys(t, s, s.state))
	}
	before, after := "entry 10, 1 keys", fmt.Sprintf("entry 20, %d keys", keys)

	for step, finished := 1, false; !finished && !t.Failed(); step++ {
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			fs := simdisk.New(uint64(step))
			s := open(t, openDisk(t, fs))
			check(t, s.SaveVote(2, 1))
			check(t, s.SaveCheckpoint(pebble.Sync, &stored.Checkpoint{Index: 10}, stateKey("old")))
			for _, page := range pages {
				check(t, s.Stage(page))
			}
			if !s.HasStagedUpTo(last) {
				t.Fatal("it lacks pages")
			}

			cut := make(chan *simdisk.Disk, 1)
			fs.CutPowerAfter(step, func(d *simdisk.Disk) { cut <- d })
			check(t, s.Install(snapshot))
			if got, staged := describe(s), countKeys(t, s, s.key("staged")); got != after || staged > 0 {
				t.Fatalf("got %q, with %d keys left staged", got, staged)
			}
			finished = len(cut) == 0
			if finished {
				return
			}
			if got := describe(open(t, openDisk(t, <-cut))); got != before && got != after {
				t.Fatalf("after the power cut, got %q", got)
			}
		})
	}
}

func TestAPageFromADeposedLeaderIsRefused(t *testing.T) {
	_, pages, _ := pagedSnapshot(t, pageKeys+1)
	s := open(t, openDisk(t, simdisk.New(1)))
	check(t, s.SaveVote(pages[0].GetTerm()+1, 1))
	if err := s.Stage(pages[0]); err == nil {
		t.Fatal("it was staged")
	}
}
