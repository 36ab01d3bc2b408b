package delivery

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// expectReport sends the report that is due, and checks that it has one position.
func expectReport(t *testing.T, s *Session, offset int64) {
	t.Helper()
	events, _ := s.next(false)
	if len(events) != 1 {
		t.Fatalf("got %v, want one heartbeat", events)
	}
	if positions := events[0].GetHeartbeat().GetPositions(); len(positions) != 1 || positions[0].GetOffset() != offset {
		t.Fatalf("got the positions %v, want only offset %d", positions, offset)
	}
}

func TestSkippedRecordsAreReportedAtOnceOnlyAtTheFirstEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTestSession(t, new(arusv1.Open))
		c := addCursor(s, consumergroup.Assignment{Epoch: 1})
		skipTo := func(offset int64, atEnd bool) time.Duration {
			start := time.Now()
			takeWakeUp(&s.outbox)
			s.mu.Lock()
			c.next = offset
			s.positions.noteSkipped(c, atEnd)
			s.mu.Unlock()
			<-s.outbox.wake
			expectReport(t, s, offset)
			return time.Since(start)
		}
		if waited := skipTo(10, false); waited != HeartbeatInterval {
			t.Errorf("before the end, the report took %v", waited)
		}
		if waited := skipTo(20, true); waited != 0 {
			t.Errorf("at the first end, the report took %v", waited)
		}
		if waited := skipTo(30, true); waited != HeartbeatInterval {
			t.Errorf("at a later end, the report took %v", waited)
		}
	})
}

func TestAnEpochThatHasEndedIsNotReported(t *testing.T) {
	s := newTestSession(t, new(arusv1.Open))
	c := addCursor(s, consumergroup.Assignment{Epoch: 1})
	c.next = 10
	s.positions.noteSkipped(c, true)
	s.cursors.drop(c)
	if events, _ := s.next(false); len(events) > 0 {
		t.Fatalf("got %v", events)
	}
}
