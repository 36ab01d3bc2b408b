package check

import (
	"slices"
	"testing"
	"time"

	"github.com/arusmq/arus/tests/chaos/history"
)

func TestTheRulesOfScheduledRecords(t *testing.T) {
	const due = 10 * time.Second
	sent := []history.Event{
		{Op: history.Scheduling, Key: "k", Value: "a", Due: due}, {Op: history.Scheduled, Value: "a"},
		{Op: history.Scheduling, Key: "k", Value: "b", Due: due}, {Op: history.Scheduled, Value: "b"},
	}
	arrives := func(value string, offset int64, at time.Duration) history.Event {
		return history.Event{Op: history.Arrived, Value: value, Offset: offset, At: at}
	}
	a, b, earlyA := arrives("a", 2, due), arrives("b", 3, due), arrives("a", 2, due-1)
	wrong := func(broker string) history.Event { return history.Event{Op: history.ClockWrong, Who: broker, Count: 3} }
	for name, c := range map[string]struct {
		events []history.Event
		want   Kind
	}{
		"on time":                {[]history.Event{a, b}, ""},
		"cancelled":              {[]history.Event{a, {Op: history.Cancelled, Value: "b"}}, ""},
		"perhaps cancelled":      {[]history.Event{{Op: history.MaybeCancelled, Value: "a"}, {Op: history.MaybeCancelled, Value: "b"}, a}, ""},
		"early by most clocks":   {[]history.Event{wrong("1"), wrong("2"), earlyA, b}, ""},
		"early by one clock":     {[]history.Event{wrong("1"), wrong("1"), earlyA, b}, Early},
		"twice":                  {[]history.Event{a, b, arrives("a", 4, due)}, ScheduledTwice},
		"missing":                {[]history.Event{a}, ScheduledLost},
		"stuck":                  {[]history.Event{a, {Op: history.StillScheduled, Value: "b"}}, ScheduledLost},
		"cancelled and appended": {[]history.Event{a, b, {Op: history.Cancelled, Value: "b"}}, CancelledArrives},
		"out of order":           {[]history.Event{b, arrives("a", 4, due)}, ScheduleOrder},
	} {
		events := slices.Concat(sent, c.events, []history.Event{{Op: history.TimersRead}})
		checker := &checker{Result: Result{Anomalies: map[Kind]*Anomaly{}}, events: events}
		checker.checkSchedule()
		if found := checker.Anomalies; c.want == "" && len(found) > 0 || c.want != "" && (len(found) != 1 || found[c.want] == nil) {
			t.Errorf("%s: got %v, want %q", name, found, c.want)
		}
	}
}
