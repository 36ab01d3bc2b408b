package delivery

import (
	"errors"
	"testing"
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func TestAMemberIsOverdueOnlyIfItPromisedHeartbeats(t *testing.T) {
	now := time.Now()
	m := &member{session: newTestSession(t, new(arusv1.Open)), sessionTimeout: time.Second, lastHeard: now}
	if _, cause := m.overdue(now.Add(time.Hour)); cause != nil {
		t.Fatalf("with no promise: %v", cause)
	}
	m.heartbeats = true
	if _, cause := m.overdue(now.Add(time.Second)); cause != nil {
		t.Fatalf("within the timeout: %v", cause)
	}
	if silent, cause := m.overdue(now.Add(time.Second + 1)); !silent || !errors.Is(cause, errs.MemberEvicted) {
		t.Fatalf("after the timeout: got %v, %v", silent, cause)
	}
}

func TestAMemberThatCommitsNothingIsOverdueUnlessItIsPaused(t *testing.T) {
	for _, paused := range []bool{false, true} {
		s, now := newTestSession(t, new(arusv1.Open)), time.Now()
		m := &member{session: s, progressTimeout: time.Second}
		c := addCursor(s, consumergroup.Assignment{Epoch: 1})
		c.delivered, c.paused = 1, paused
		if _, cause := m.overdue(now); cause != nil {
			t.Fatalf("paused %v, at the first check: %v", paused, cause)
		}
		if silent, cause := m.overdue(now.Add(time.Minute)); silent || errors.Is(cause, errs.MemberEvicted) == paused {
			t.Fatalf("paused %v, after the timeout: got %v, %v", paused, silent, cause)
		}
	}
}
