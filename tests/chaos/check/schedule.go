package check

import (
	"slices"
	"time"

	"github.com/arusmq/arus/tests/chaos/history"
)

// The kinds that scheduled records can show.
const (
	Early            Kind = "a scheduled record comes early"
	ScheduledTwice   Kind = "a scheduled record comes twice"
	ScheduledLost    Kind = "a scheduled record never comes"
	CancelledArrives Kind = "a cancelled record comes"
	ScheduleOrder    Kind = "a key's records of one due time or delay are out of order"
)

// clockMemory is how long after a clock is set right the brokers may still act on its error.
const clockMemory = 2 * time.Second

// A timer is what became of one scheduled record. Each field is its first event of that kind, or nil.
type timer struct {
	sent, acknowledged, cancelled, maybeCancelled, arrived, stillScheduled *history.Event
}

// A period is a stretch of the At of the run's own events.
type period struct{ from, to time.Duration }

type periods []period

func (all periods) overlap(from, to time.Duration) bool {
	return slices.ContainsFunc(all, func(p period) bool { return p.from <= to && from <= p.to })
}

// clocksUntrusted returns the periods in which half of the clocks or more were wrong. Nothing can then tell the time.
func (c *checker) clocksUntrusted() (all periods) {
	const never = time.Duration(1<<63 - 1)
	jumps := map[string]int{} // by broker, those that are not undone
	open := false
	for e := range c.all {
		switch e.Op {
		case history.ClockWrong:
			jumps[e.Who]++
			if !open && 2*len(jumps) >= e.Count {
				all, open = append(all, period{e.At, never}), true
			}
		case history.ClockRight:
			jumps[e.Who]--
			if jumps[e.Who] == 0 {
				delete(jumps, e.Who)
			}
			if open && len(jumps) == 0 {
				all[len(all)-1].to, open = e.At+clockMemory, false
			}
		}
	}
	return all
}

// checkSchedule checks that each scheduled record comes once, never early and in order, unless it is cancelled.
func (c *checker) checkSchedule() {
	timers, inOrder, complete := c.followTimers()
	untrusted := c.clocksUntrusted()
	type series struct{ key, schedule string }
	latest := map[series]*timer{}
	for _, value := range inOrder {
		t := timers[value]
		if t.arrived == nil {
			// A clock that was ahead may have stamped a time that is still to come.
			waits := t.stillScheduled != nil && t.acknowledged != nil && untrusted.overlap(t.sent.At, t.acknowledged.At)
			if complete && t.acknowledged != nil && t.cancelled == nil && t.maybeCancelled == nil && !waits {
				c.report(ScheduledLost, t.acknowledged, "%s, which is listed: %v", value, t.stillScheduled != nil)
			}
			continue
		}
		if t.cancelled != nil {
			c.report(CancelledArrives, t.arrived, "%s, which was cancelled at line %d", value, t.cancelled.Line)
		}
		if untrusted.overlap(t.sent.At, t.arrived.At) {
			continue
		}
		if t.arrived.At < t.sent.Due {
			c.report(Early, t.arrived, "%s, by %v", value, t.sent.Due-t.arrived.At)
		}
		of := series{t.sent.Key, t.sent.Text}
		if before := latest[of]; before != nil && before.arrived.Offset > t.arrived.Offset {
			c.report(ScheduleOrder, t.arrived, "%s is before %s", value, before.sent.Value)
		}
		latest[of] = t
	}
}

// followTimers returns the scheduled records by value, and their values in the order of sending. complete means that the reader
// got to the end.
func (c *checker) followTimers() (timers map[string]*timer, inOrder []string, complete bool) {
	timers = map[string]*timer{}
	for e := range c.all {
		t := timers[e.Value]
		switch {
		case e.Op == history.TimersRead:
			complete = true
		case e.Op == history.Scheduling:
			timers[e.Value], inOrder = &timer{sent: e}, append(inOrder, e.Value)
		case t == nil && e.Op == history.Arrived:
			c.report(Invented, e, "%s in %v", e.Value, spotOf(e))
		case t == nil:
		case e.Op == history.Scheduled:
			t.acknowledged = e
		case e.Op == history.Cancelled:
			t.cancelled = e
		case e.Op == history.MaybeCancelled:
			t.maybeCancelled = e
		case e.Op == history.StillScheduled:
			t.stillScheduled = e
		case e.Op == history.Arrived && t.arrived != nil:
			c.report(ScheduledTwice, e, "%s, at offsets %d and %d", e.Value, t.arrived.Offset, e.Offset)
		case e.Op == history.Arrived:
			t.arrived = e
		}
	}
	return timers, inOrder, complete
}
