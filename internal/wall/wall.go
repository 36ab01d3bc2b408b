// Package wall is the broker's wall clock, which a test can make jump. It calls no other package of this module.
//
// It is only for times that are stored or compared with stored ones. Timeouts
// use the monotonic clock, which never jumps.
package wall

import "time"

// A Clock tells the time of day. Nil is the machine's.
type Clock func() time.Time

// Now returns the time of day.
func (c Clock) Now() time.Time {
	if c == nil {
		return time.Now()
	}
	return c()
}

// Steady returns a clock that starts at c's current time and then advances monotonically, whatever jumps c makes.
func (c Clock) Steady() Clock {
	set, began := c.Now(), time.Now()
	return func() time.Time { return set.Add(time.Since(began)) }
}
