package clocks

import "time"

// A time to live can be much shorter than the tolerance, within which a leader stamps records by its own clock. So a record's
// age is measured by the slowest clock that could have stamped it, and not only by the majority's.

// noteSlowest records the lowest offset that a broker might now stamp records with. The lock is held.
func (c *Clock) noteSlowest(offsets []time.Duration, trusted time.Duration, majority int) {
	slowest := min(trusted, c.reached)
	for _, offset := range offsets {
		if distance(offset, trusted) <= tolerance || agreeing(offset, offsets) >= majority {
			slowest = min(slowest, offset)
		}
	}
	c.slowest.add(slowest, time.Since(c.started))
}

// Age returns how much time has certainly passed since a broker stamped a record. Neither a jump of the clocks since then nor a
// difference between them adds to it. It is not known until a majority of the clocks have been compared once.
func (c *Clock) Age(stamp time.Time) (age time.Duration, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.slowest.periods) == 0 {
		return 0, false
	}
	now := c.steadyNow()
	apparent := max(0, now.Add(c.slowest.last().offset).Sub(stamp))
	// If the apparent age is too high, this period covers the moment of the stamp, and so the offset that it was made with.
	lowest := c.slowest.lowestSince(time.Since(c.started) - apparent)
	return max(0, now.Add(lowest).Sub(stamp)), true
}
