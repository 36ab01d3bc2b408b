package clocks

import (
	"slices"
	"time"
)

const (
	// jitter is the change of an offset that comes only from how it was measured.
	jitter = 100 * time.Millisecond
	// maxPeriods bounds a history.
	maxPeriods = 1000
)

// A history tells the lowest offset that a clock has had since any moment. Its periods
// are in order of time and of offset, because one that is followed by a lower offset
// can never be the lowest and is dropped.
type history struct{ periods []period }

// A period is a stretch of time in which the offset was no lower than a value.
type period struct {
	offset time.Duration
	end    time.Duration // by the monotonic clock
}

// add notes the offset at a moment that is later than all before it.
func (h *history) add(offset, at time.Duration) {
	if len(h.periods) > 0 {
		h.last().end = at // The last offset may have held until just now.
	}
	for len(h.periods) > 0 && h.last().offset > offset {
		h.periods = h.periods[:len(h.periods)-1]
	}
	if len(h.periods) > 0 && distance(offset, h.last().offset) <= jitter {
		h.last().end = at
		return
	}
	h.periods = append(h.periods, period{offset, at})
	if len(h.periods) > maxPeriods { // Joining two periods under the lower offset only delays an expiry.
		h.periods[1].offset = h.periods[0].offset
		h.periods = slices.Delete(h.periods, 0, 1)
	}
}

func (h *history) last() *period { return &h.periods[len(h.periods)-1] }

func (h *history) lowestSince(moment time.Duration) time.Duration {
	for _, p := range h.periods {
		if p.end >= moment {
			return p.offset
		}
	}
	return h.last().offset
}
