package cleaner

import (
	"context"
	"time"

	"github.com/arusmq/arus/internal/ctxtime"
)

const (
	// workSlice is about how long a cleaner works before it may rest.
	workSlice = 10 * time.Millisecond
	// maxRest bounds one rest, since a long slice was mostly spent waiting.
	maxRest = 100 * time.Millisecond
)

// A pacer makes a cleaner give way to producers, who need the same processors and the same disk. After a slice of work in
// which the broker stored anything, the cleaner rests for as long as it worked. So it keeps half of its time however busy the
// broker is, and has all of it on an idle one.
type pacer struct {
	appends func() int64 // counts the broker's appends
	began   time.Time    // of the slice
	before  int64        // the count at that time
}

func newPacer(appends func() int64) *pacer {
	return &pacer{appends: appends, began: time.Now(), before: appends()}
}

// pace rests if that is due.
func (p *pacer) pace(ctx context.Context) {
	worked := time.Since(p.began)
	if worked < workSlice {
		return
	}
	if p.appends() != p.before {
		ctxtime.Sleep(ctx, min(worked, maxRest))
	}
	p.began, p.before = time.Now(), p.appends()
}
