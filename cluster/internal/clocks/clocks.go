// Package clocks keeps one wrong clock from deleting records early.
//
// A broker compares its time of day with its peers' clocks, and with its own monotonic clock, which never jumps. That
// gives it a time to stamp records with, and a more conservative time to measure their age by.
//
// The package owns the results of those comparisons. It starts no goroutine and makes no network call: its caller
// supplies the peers' times.
package clocks

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/internal/wall"
)

// tolerance is how far apart two clocks may be and still agree.
const tolerance = 10 * time.Second

// A Clock is a broker's time of day, checked against the others. It is safe for concurrent use.
//
// It describes each time of day by its offset from the monotonic clock. The
// offset of a clock that runs normally stays the same, and a jump changes it.
type Clock struct {
	own     wall.Clock
	logger  *slog.Logger
	started time.Time    // where the monotonic clock is counted from
	trusted atomic.Int64 // the offset of the time that the broker uses

	mu      sync.Mutex
	history history // of the trusted offset
	slowest history // of the lowest offset that a broker might stamp records with
	// reached is the highest offset that a majority of the brokers' clocks have reached. It is valid only if
	// reachedKnown is set.
	reached      time.Duration
	reachedKnown bool
	notPassed    time.Duration // the lowest offset that a majority of the clocks have not passed; valid like reached
	everAgreed   bool          // a majority of the clocks have agreed since the start
	overruled    bool          // the broker is ignoring its own clock
}

// New returns a clock that follows own, this machine's clock, until Compare is first called.
func New(own wall.Clock, logger *slog.Logger) *Clock {
	c := &Clock{own: own, logger: logger, started: time.Now()}
	offset := c.offsetOf(own.Now())
	c.trusted.Store(int64(offset))
	c.history.add(offset, 0)
	return c
}

// steadyNow returns the time of day that it would be if no clock had jumped since the start.
func (c *Clock) steadyNow() time.Time { return c.started.Round(0).Add(time.Since(c.started)) }

// offsetOf returns the offset of a clock whose current reading is now.
func (c *Clock) offsetOf(now time.Time) time.Duration { return now.Sub(c.steadyNow()) }

// Now returns the time to stamp records with. That is the time on this machine's clock, unless this clock has jumped
// and most brokers' clocks have not.
func (c *Clock) Now() time.Time {
	own := c.own.Now()
	trusted := c.steadyNow().Add(time.Duration(c.trusted.Load()))
	if own.Sub(trusted).Abs() <= tolerance {
		return own
	}
	return trusted
}

// Compare updates the clock from the current times of the peers whose clocks are known. brokers is the size of the
// cluster, including this broker. Call it several times a second.
func (c *Clock) Compare(peers []time.Time, brokers int) {
	own := c.offsetOf(c.own.Now())
	offsets := []time.Duration{own}
	for _, now := range peers {
		offsets = append(offsets, c.offsetOf(now))
	}
	majority := brokers/2 + 1

	c.mu.Lock()
	defer c.mu.Unlock()
	before := time.Duration(c.trusted.Load())
	trusted := before // Keep the previous offset if no majority agrees.
	if agreed, ok := firstAgreed(offsets, majority); ok {
		trusted = agreed
		if !c.everAgreed && distance(own, agreed) > tolerance {
			// The broker started with a wrong clock. The cluster never used that clock's time, so the correction does
			// not count as a jump, and must not delay expiry.
			c.history = history{}
			before = agreed
		}
		c.everAgreed = true
	}
	c.trusted.Store(int64(trusted))
	c.history.add(trusted, time.Since(c.started))

	c.reachedKnown = len(offsets) >= majority
	if c.reachedKnown {
		slices.Sort(offsets)
		c.reached = offsets[len(offsets)-majority]
		c.notPassed = offsets[majority-1]
		c.noteSlowest(offsets, trusted, majority)
	}
	c.logChanges(own, before, trusted)
}

// firstAgreed returns the first of the offsets that a majority of them are close to.
func firstAgreed(offsets []time.Duration, majority int) (time.Duration, bool) {
	for _, candidate := range offsets {
		if agreeing(candidate, offsets) >= majority {
			return candidate, true
		}
	}
	return 0, false
}

// agreeing counts the offsets that are close to one.
func agreeing(offset time.Duration, offsets []time.Duration) (count int) {
	for _, other := range offsets {
		if distance(offset, other) <= tolerance {
			count++
		}
	}
	return count
}

// distance returns the absolute difference of two offsets. It avoids a plain subtraction, which would overflow for
// clocks that are centuries apart.
func distance(a, b time.Duration) time.Duration {
	return time.Time{}.Add(a).Sub(time.Time{}.Add(b)).Abs()
}

func (c *Clock) logChanges(own, before, trusted time.Duration) {
	if distance(trusted, before) > tolerance {
		c.logger.Warn("the time of day has jumped; records are still kept for their whole retention", "by", (trusted - before).Round(time.Second))
	}
	overruled := distance(own, trusted) > tolerance
	switch {
	case overruled && !c.overruled:
		c.logger.Warn("this machine's clock disagrees with most brokers', and is ignored; set it right", "ahead_by", (own - trusted).Round(time.Second))
	case c.overruled && !overruled:
		c.logger.Info("this machine's clock agrees with most brokers' again")
	}
	c.overruled = overruled
}

// ExpiryTime returns the time to use as now when deciding whether something is older than age. A majority of the
// brokers' clocks have reached that time. A jump forward counts only once age has really passed since the jump. While
// too few clocks are known, it returns the zero time.
func (c *Clock) ExpiryTime(age time.Duration) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.reachedKnown {
		return time.Time{}
	}
	offset := min(c.reached, c.history.lowestSince(time.Since(c.started)-age))
	return c.steadyNow().Add(offset)
}

// MajorityTime returns the latest time that a majority of the brokers' clocks have reached. No broker's ExpiryTime is later,
// so a period that begins at this time ends early on none of them. While too few clocks are known, it returns the zero time.
func (c *Clock) MajorityTime() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.reachedKnown {
		return time.Time{}
	}
	return c.steadyNow().Add(c.reached)
}

// DelayStart returns the time to count a delay from. It is Now, unless that may be behind most clocks, so a delay ends early
// by no broker's ExpiryTime. It reports false if the clocks have disagreed ever since this broker started.
func (c *Clock) DelayStart() (_ time.Time, known bool) {
	now := c.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.reachedKnown {
		return now, true
	}
	others := c.steadyNow().Add(c.notPassed)
	if others.After(now) && others.Sub(now) <= tolerance {
		return others, c.everAgreed
	}
	return now, c.everAgreed
}
