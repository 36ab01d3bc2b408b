package queue

import (
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// Backlog counts the window's records by state.
func (w *Window) Backlog() *arusv1.Backlog {
	c := &w.counts
	return &arusv1.Backlog{
		Ready:    int64(c[ready] + c[suspected] + c[unread]),
		InFlight: int64(c[held]),
		Waiting:  int64(c[waiting] + c[deadLettering] + c[committing]),
		Blocked:  int64(c[blocked]),
	}
}

// Blocker describes the oldest record that has failed or that blocks others. With worst, it describes the record that
// blocks the most. It returns nil if there is none. The key is left unset, since the queue has only its hash.
func (w *Window) Blocker(worst bool, now time.Time) *arusv1.Blocker {
	w.dropSettledFollowers()
	var blocker *Record
	for r := range w.recordsAndWithdrawn() {
		if r.behind || r.followers.len() == 0 && (r.failure == nil || r.state == withdrawn) {
			continue
		}
		if blocker == nil || r.followers.len() > blocker.followers.len() {
			blocker = r
		}
		if !worst {
			break
		}
	}
	if blocker == nil {
		return nil
	}
	return blocker.describe(now)
}

func (r *Record) describe(now time.Time) *arusv1.Blocker {
	b := &arusv1.Blocker{Offset: r.offset, Failures: r.Failures(), LastError: r.failure.GetLastError()}
	b.Behind = int32(min(r.followers.len(), math.MaxInt32))
	if r.holder != nil {
		b.Member = r.holder.Member
	}
	if r.state == waiting {
		b.RetryIn = durationpb.New(max(0, time.UnixMilli(r.failure.GetDueMs()).Sub(now).Truncate(time.Millisecond)))
	}
	return b
}
