package batch

import (
	"time"

	"github.com/arusmq/arus/internal/names"
)

// A record's time to live is in its names.TTLHeader. A stored frame has Header.HasTTL if any of its records may have one,
// so that a stream group need not look inside the other frames. Clients are not sent that flag.

// MaxTTL is the longest time to live: ten years.
const MaxTTL = 3650 * 24 * time.Hour

// BadTTL completes the sentence "record N ..." for a header that ParseTTL refuses.
const BadTTL = "has an " + names.TTLHeader + " header that is not a whole number of milliseconds from 1 to 315360000000 (ten years)"

// ParseTTL returns the time to live that a header's value gives, or 0 if the value is not valid.
func ParseTTL(value []byte) time.Duration {
	var ttl time.Duration
	for _, digit := range value {
		if digit < '0' || digit > '9' {
			return 0
		}
		ttl = 10*ttl + time.Duration(digit-'0')*time.Millisecond
		if ttl > MaxTTL {
			return 0
		}
	}
	return ttl
}

// ShorterTTL returns the shorter of two times to live, where 0 means none.
func ShorterTTL(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}

// KeyAndTTL returns the record's key, and its time to live or 0. If the header is repeated, the shortest applies.
func (e Encoded) KeyAndTTL() (key []byte, ttl time.Duration) {
	var v View
	v.Parse(e, func(name, value []byte) {
		if string(name) == names.TTLHeader {
			ttl = ShorterTTL(ttl, ParseTTL(value))
		}
	})
	return v.Key, ttl
}

// HasTTL reports whether any frame in a run of verified frames may have a record with a time to live.
func HasTTL(run []byte) bool {
	for f := range Frames(run) {
		if f.flags()&flagTTL != 0 {
			return true
		}
	}
	return false
}

// ClearTTLFlags removes Header.HasTTL from each frame of a verified run, in place.
func ClearTTLFlags(run []byte) {
	for f := range Frames(run) {
		if f.flags()&flagTTL != 0 {
			h := f.Header()
			h.HasTTL = false
			f.SetHeader(h)
		}
	}
}
