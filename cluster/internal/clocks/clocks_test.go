package clocks

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

const day = 24 * time.Hour

// A machine runs on fake time. Its own clock and its peers' are ahead of the true time by what the test sets.
type machine struct {
	*Clock
	t       *testing.T
	brokers int
	own     time.Duration
	peers   []time.Duration
}

func run(t *testing.T, brokers int, own time.Duration, script func(m *machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{t: t, brokers: brokers, own: own, peers: make([]time.Duration, brokers-1)}
		m.Clock = New(func() time.Time { return time.Now().Round(0).Add(m.own) }, slog.New(slog.DiscardHandler))
		m.pass(time.Second)
		script(m)
	})
}

// pass compares the clocks, lets time go by, and compares them again.
func (m *machine) pass(d time.Duration) {
	for _, wait := range []time.Duration{0, d} {
		time.Sleep(wait)
		var peers []time.Time
		for _, ahead := range m.peers {
			peers = append(peers, time.Now().Add(ahead))
		}
		m.Compare(peers, m.brokers)
	}
}

func (m *machine) expectAhead(what string, got time.Time, want time.Duration) {
	m.t.Helper()
	if ahead := got.Sub(time.Now().Round(0)); ahead != want {
		m.t.Fatalf("%s is ahead of the true time by %v, want %v", what, ahead, want)
	}
}

func TestALoneBrokerCountsAJumpOnlyOnceTheAgeHasPassed(t *testing.T) {
	run(t, 1, 0, func(m *machine) {
		m.own = 30 * day
		m.pass(6 * day)
		m.expectAhead("the stamp", m.Now(), 30*day)
		m.expectAhead("the expiry of a week", m.ExpiryTime(7*day), 0)
		m.expectAhead("the expiry of a day", m.ExpiryTime(day), 30*day)
		m.pass(2 * day)
		m.expectAhead("the expiry of a week, later", m.ExpiryTime(7*day), 30*day)
	})
}

func TestRecordsStampedWhileAClockWasBehindKeepTheirAge(t *testing.T) {
	run(t, 1, 0, func(m *machine) {
		m.own = -30 * day
		m.pass(time.Minute)
		m.own = 0
		m.pass(6 * day)
		m.expectAhead("the expiry of a week", m.ExpiryTime(7*day), -30*day)
		m.pass(2 * day)
		m.expectAhead("the expiry of a week, later", m.ExpiryTime(7*day), 0)
	})
}

func TestAMajorityOverrulesOneClock(t *testing.T) {
	for _, wrong := range []time.Duration{30 * day, -30 * day} {
		run(t, 3, 0, func(m *machine) {
			m.own = wrong
			m.expectAhead("the stamp, before any comparison", m.Now(), 0)
			m.pass(8 * day)
			m.expectAhead("the stamp", m.Now(), 0)
			m.expectAhead("the expiry", m.ExpiryTime(7*day), 0)

			m.own, m.peers[0] = 0, wrong
			m.pass(8 * day)
			m.expectAhead("the expiry, with a peer wrong", m.ExpiryTime(7*day), 0)
		})
	}
}

func TestABrokerThatStartsWithItsClockAheadExpiresNothingEarly(t *testing.T) {
	run(t, 3, 30*day, func(m *machine) {
		m.expectAhead("the stamp", m.Now(), 0)
		m.expectAhead("the expiry", m.ExpiryTime(7*day), 0)
	})
}

func TestABrokerThatStartsWithItsClockBehindExpiresOnTime(t *testing.T) {
	run(t, 3, -30*day, func(m *machine) {
		m.expectAhead("the stamp", m.Now(), 0)
		m.expectAhead("the expiry", m.ExpiryTime(7*day), 0)

		m.peers = []time.Duration{30 * day, 30 * day}
		m.pass(time.Second)
		m.expectAhead("the expiry, after most clocks have jumped", m.ExpiryTime(7*day), 0)
	})
}

func TestOfTwoClocksThatDisagreeTheEarlierDecides(t *testing.T) {
	run(t, 3, 0, func(m *machine) {
		m.own, m.peers = 30*day, m.peers[:1]
		m.pass(8 * day)
		m.expectAhead("the stamp", m.Now(), 0)
		m.expectAhead("the expiry", m.ExpiryTime(7*day), 0)

		m.peers = nil
		m.pass(time.Second)
		if got := m.ExpiryTime(7 * day); !got.IsZero() {
			m.t.Fatalf("with no majority, the expiry time is %v", got)
		}
	})
}

func TestTheHistoryIsBoundedAndErrsTowardKeeping(t *testing.T) {
	var h history
	for i := range time.Duration(3 * maxPeriods) {
		h.add(i*time.Minute, i)
	}
	if len(h.periods) != maxPeriods || h.lowestSince(10) != 0 {
		t.Fatalf("it has %d periods, and the lowest offset is %v", len(h.periods), h.lowestSince(10))
	}
}

func (m *machine) expectAge(what string, stamp time.Time, want time.Duration) {
	m.t.Helper()
	if age, known := m.Age(stamp); !known || age != want {
		m.t.Fatalf("the age of a record %s is %v (known: %v), want %v", what, age, known, want)
	}
}

func TestAJumpAddsNothingToARecordsAge(t *testing.T) {
	run(t, 1, 0, func(m *machine) {
		before := m.Now()
		m.pass(time.Second)
		m.own = day
		m.pass(time.Second)
		after := m.Now()
		m.pass(time.Minute)
		m.expectAge("from before the jump", before, time.Minute+2*time.Second)
		m.expectAge("from after the jump", after, time.Minute)
		m.own = 0
		m.pass(time.Second)
		m.expectAge("from the future", after, 0)
	})
}

func TestARecordsAgeIsMeasuredByTheSlowestClockThatMayHaveStampedIt(t *testing.T) {
	run(t, 5, 0, func(m *machine) {
		m.peers[0], m.peers[1] = -8*time.Second, -day // The second is overruled, and stamps nothing.
		m.pass(time.Second)
		stamp := time.Now().Round(0).Add(m.peers[0])
		m.pass(time.Second)
		m.expectAge("from a slow leader", stamp, time.Second)
		m.peers[0] = 0
		m.pass(time.Second)
		m.expectAge("from a leader whose clock was set right since", stamp, 2*time.Second)
	})
}

func TestNoAgeIsKnownUntilAMajorityOfClocksIs(t *testing.T) {
	c := New(nil, slog.New(slog.DiscardHandler))
	c.Compare(nil, 3)
	if _, known := c.Age(time.Now()); known {
		t.Fatal("one clock of three gave an age")
	}
}

func TestADelayCountsFromNoSlowClock(t *testing.T) {
	expect := func(m *machine, want time.Duration) {
		m.t.Helper()
		m.pass(time.Second)
		start, known := m.DelayStart()
		if !known {
			m.t.Fatal("the time is unknown")
		}
		m.expectAhead("the start", start, want)
	}
	run(t, 3, 0, func(m *machine) {
		m.own = -5 * time.Second
		expect(m, 0)
		m.peers = []time.Duration{0} // The third broker is down, so either clock may be the right one.
		expect(m, 0)
		m.own, m.peers = 0, []time.Duration{0, 5 * time.Second}
		expect(m, 0)
		m.peers = []time.Duration{30 * day}
		expect(m, 0)
	})
	run(t, 2, -time.Hour, func(m *machine) {
		if _, known := m.DelayStart(); known {
			m.t.Fatal("a broker that started with a clock that no other confirms knows the time")
		}
	})
}
