package arus

import (
	"testing"
	"time"
)

func TestABackoffAddsLittleToAnOutage(t *testing.T) {
	var b backoff
	var outage, wait time.Duration
	for range 200 {
		if wait = b.next(); wait > min(max(outage/4, minBackoff), maxBackoff) || wait < minBackoff/2 {
			t.Fatalf("after %v, it waits for %v", outage, wait)
		}
		outage += wait
	}
	if wait < maxBackoff/2 {
		t.Errorf("after %v, it still waits for only %v", outage, wait)
	}
}

func TestABackoffStartsOverOnlyAfterAStreamThatWorked(t *testing.T) {
	broken, drained := ErrUnavailable.errorf("broken"), ErrUnavailable.errorf("drained").causedBy(errDrainNotice)
	for _, c := range []struct {
		lasted time.Duration
		end    error
		resets bool
	}{{-time.Hour, broken, false}, {-time.Hour, drained, true}, {300 * time.Millisecond, broken, true}} {
		b := backoff{waited: time.Minute}
		b.resetAfter(time.Now().Add(-c.lasted), c.end)
		if wait := b.next(); wait <= minBackoff != c.resets {
			t.Errorf("after a stream that lasted %v and was %v, it waits for %v", c.lasted, c.end, wait)
		}
	}
}
