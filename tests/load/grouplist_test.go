package load

import (
	"fmt"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// BenchmarkGroupList gives the time to list groups that have filters, as a ratio to the
// time with none. An operation is one group on each of two brokers, with 10 MiB of lag.
// Run it with -benchtime 2000x.
func BenchmarkGroupList(b *testing.B) {
	plain, filtered := startBroker(b), startBroker(b)
	plain.produceRouted()
	filtered.produceRouted()
	groups := 0
	for b.Loop() {
		name := fmt.Sprint("g", groups)
		plain.createListedGroup(name, nil)
		filtered.createListedGroup(name, &arusv1.Filter{Route: new(listedRoute(groups))})
		groups++
	}
	const rounds = 5
	var without, with time.Duration
	for range rounds {
		without += plain.timeListing(groups)
		with += filtered.timeListing(groups)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(without.Seconds()/rounds, "plain-s")
	b.ReportMetric(with.Seconds()/rounds, "filtered-s")
	b.ReportMetric(float64(with)/float64(without), "ratio")
}

func listedRoute(i int) string { return fmt.Sprint("region.", i%100) }

func (b *broker) produceRouted() {
	p, value := b.producer(), make([]byte, b.recordBytes)
	for i := range 10 << 20 / b.recordBytes {
		check(b.t, p.Send(b.t.Context(), &arus.Record{Route: listedRoute(i), Value: value}, nil))
	}
	check(b.t, p.Flush(b.t.Context()))
}

func (b *broker) createListedGroup(name string, filter *arusv1.Filter) {
	_, err := b.Admin().CreateGroup(b.t.Context(), &arusv1.CreateGroupRequest{Name: name, Bindings: []*arusv1.Binding{{Topic: b.topic, Filter: filter}}})
	check(b.t, err)
}

func (b *broker) timeListing(want int) time.Duration {
	began, lagging := time.Now(), 0
	for group, err := range b.Admin().ListGroups(b.t.Context()) {
		check(b.t, err)
		if group.GetLag() > 0 {
			lagging++
		}
	}
	if lagging != want {
		b.t.Fatalf("%d groups have a lag, want %d", lagging, want)
	}
	return time.Since(began)
}
