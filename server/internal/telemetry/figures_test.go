package telemetry

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/metric/noop"
)

func TestSubjectsPastTheLimitShareASeries(t *testing.T) {
	f := newFigures()
	for range 2 { // A subject that has a series keeps it.
		for i := range maxSubjects + 3 {
			of := subject{group: fmt.Sprint(i)}
			f.add(queueDepth, of, "ready", 1)
			f.add(queueDepth, of, "blocked", 10)
			f.add(lagTime, of, "", float64(maxSubjects+3-i))
		}
	}
	if got, want := len(f.values), 3*(maxSubjects+1); got != want {
		t.Errorf("got %d series, want %d", got, want)
	}
	for s, want := range map[series]float64{
		{family{queueDepth, "ready"}, subject{group: "0"}}: 2,
		{family{queueDepth, "ready"}, overflow}:            6,
		{family{queueDepth, "blocked"}, overflow}:          60,
		{family{lagTime, ""}, overflow}:                    3,
	} {
		if got := f.values[s]; got != want {
			t.Errorf("%s of %v: got %v, want %v", s.name, s.attributes(), got, want)
		}
	}
}

func TestDeletedTopicsMakeRoomForOthers(t *testing.T) {
	d, err := newDetail(noop.Meter{})
	if err != nil {
		t.Fatal(err)
	}
	m := &Meter{detail: d}
	for i := range maxSubjects + 3 {
		m.Delivered(fmt.Sprint(i), 1, 1)
	}
	if len(d.topics) != maxSubjects {
		t.Fatalf("%d topics are kept", len(d.topics))
	}
	d.report(newFigures(), func(string) bool { return false })
	m.Delivered("new", 5, 5)
	f := newFigures()
	d.report(f, func(string) bool { return true })
	delivered := family{quantity: deliveredRecords}
	named, others := f.values[series{delivered, subject{topic: "new"}}], f.values[series{delivered, overflow}]
	if len(d.topics) != 1 || named != 5 || others != 3 {
		t.Fatalf("%d topics are kept; the new one has %v records, and the others %v", len(d.topics), named, others)
	}
}
