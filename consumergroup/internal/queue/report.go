package queue

import (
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

// Blocker describes the oldest record that has failed or that blocks others. If the window is full, it describes the
// record that blocks the most. It returns nil if there is none. The key is left unset, since the queue has only its
// hash.
func (w *Window) Blocker(full bool, now time.Time) (worst *arusv1.Blocker) {
	for r := range w.recordsAndWithdrawn() {
		if r.ahead != nil || r.behind == nil && (r.failure == nil || r.state == withdrawn) {
			continue
		}
		if b := r.describe(now); worst == nil || b.Behind > worst.Behind {
			worst = b
		}
		if !full {
			break
		}
	}
	return worst
}

func (r *Record) describe(now time.Time) *arusv1.Blocker {
	b := &arusv1.Blocker{Offset: r.offset, Failures: r.Failures(), LastError: r.failure.GetLastError()}
	for next := r.behind; next != nil; next = next.behind {
		b.Behind++
	}
	if r.holder != nil {
		b.Member = r.holder.Member
	}
	if r.state == waiting {
		b.RetryIn = durationpb.New(max(0, time.UnixMilli(r.failure.GetDueMs()).Sub(now).Truncate(time.Millisecond)))
	}
	return b
}
