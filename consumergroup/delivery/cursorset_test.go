package delivery

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// expectTurns takes every cursor that may deliver, and compares their epochs with want.
func expectTurns(t *testing.T, s *Session, want ...consumergroup.Epoch) {
	t.Helper()
	var got []consumergroup.Epoch
	for c := s.cursors.next(); c != nil; c = s.cursors.next() {
		got = append(got, c.epoch)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the turns go to epochs %v, want %v", got, want)
	}
}

func TestReadyCursorsGetOneTurnEachInOrder(t *testing.T) {
	s := newTestSession(t, new(arusv1.Open))
	first := addCursor(s, consumergroup.Assignment{Epoch: 1})
	second := addCursor(s, consumergroup.Assignment{Epoch: 2, Partition: 1})
	s.cursors.enqueue(first)
	expectTurns(t, s, 1, 2)
	s.cursors.enqueue(second)
	s.cursors.enqueue(first)
	expectTurns(t, s, 2, 1)
	s.cursors.enqueue(first)
	s.cursors.draining = true
	expectTurns(t, s)
}

func TestAFullWindowStopsDeliveryUntilItIsCredited(t *testing.T) {
	s := newTestSession(t, &arusv1.Open{WindowBytes: 100, PartitionWindowBytes: 10})
	first := addCursor(s, consumergroup.Assignment{Epoch: 1})
	addCursor(s, consumergroup.Assignment{Epoch: 2, Partition: 1})
	first.window.used, s.cursors.window.used = 10, 100
	expectTurns(t, s)
	s.cursors.credit(2, 1)
	expectTurns(t, s, 2)
	s.cursors.credit(1, 1)
	expectTurns(t, s, 1)
}

func TestANewEpochReplacesTheLastAndStaysPaused(t *testing.T) {
	s := newTestSession(t, new(arusv1.Open))
	old := addCursor(s, consumergroup.Assignment{Epoch: 1})
	old.paused = true
	next := addCursor(s, consumergroup.Assignment{Epoch: 2})
	if old.phase != dropped || s.cursors.byEpoch[1] != nil {
		t.Error("the old epoch is still known")
	}
	if !next.paused {
		t.Error("the partition is no longer paused")
	}
	expectTurns(t, s)
}

func TestADelayedCursorWaitsForItsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTestSession(t, new(arusv1.Open))
		s.mu.Lock()
		addCursor(s, consumergroup.Assignment{Epoch: 1, Delay: time.Minute})
		expectTurns(t, s)
		s.mu.Unlock()
		start := time.Now()
		<-s.outbox.wake
		if waited := time.Since(start); waited != time.Minute {
			t.Errorf("it waited for %v", waited)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		expectTurns(t, s, 1)
	})
}

func TestTheFirstSuspectIsDeliveredAlone(t *testing.T) {
	s := newTestSession(t, new(arusv1.Open))
	addCursor(s, consumergroup.Assignment{Epoch: 1})
	suspect := addCursor(s, consumergroup.Assignment{Epoch: 2, Partition: 1, Losses: 2, SuspectEnd: 5})
	expectTurns(t, s, 2)
	if limit := s.cursors.suspects.recordLimit(suspect); limit != 1 {
		t.Errorf("its turn may deliver %d records, want 1", limit)
	}
}
