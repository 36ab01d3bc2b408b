package clocks

import (
	"slices"
	"time"
)

const (
	// jitter is the largest change of an offset that is treated as measurement error.
	jitter = 100 * time.Millisecond
	// maxPeriods bounds the number of periods in a history.
	maxPeriods = 1000
)

// A history records a clock's past offsets, to find the lowest offset since any given moment. Its periods are sorted
// both by time and by offset: once a lower offset follows a period, that period can never be the lowest, so it is
// dropped.
type history struct{ periods []period }

// A period is a stretch of time in which the offset was no lower than a value.
type period struct {
	offset time.Duration
	end    time.Duration // by the monotonic clock
}

// add records that the clock had this offset at the monotonic time at, which must be later than in any earlier call.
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
