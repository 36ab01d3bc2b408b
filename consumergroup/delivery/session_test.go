package delivery

import (
	"testing"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// newTestSession returns a session that has no broker and is not running, so its outbox keeps every event.
func newTestSession(t *testing.T, open *arusv1.Open) *Session {
	return newSession(t.Context(), nil, Caller{Access: unlimited{}, Memory: unlimited{}}, "1.s", open)
}

// addCursor begins an epoch in a partition of topic "t".
func addCursor(s *Session, a consumergroup.Assignment) *cursor {
	a.Topic = "t"
	s.cursors.add(a, nil)
	return s.cursors.byEpoch[a.Epoch]
}

// takeWakeUp reports whether the send loop was woken since the last call.
func takeWakeUp(o *outbox) bool {
	select {
	case <-o.wake:
		return true
	default:
		return false
	}
}
