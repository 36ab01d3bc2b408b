//go:build linux

package load

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// BenchmarkExpiry has a queue with no member dead-letter a backlog that has expired. The count is the records: -benchtime 1000000x.
func BenchmarkExpiry(b *testing.B) {
	run := func(label func(*arus.Record, int)) func(*testing.B) {
		return func(b *testing.B) {
			broker := startBroker(b)
			broker.fill(b.N, label)
			began, most := time.Now(), int64(0)
			_, err := broker.Admin().CreateGroup(b.Context(), &arusv1.CreateGroupRequest{
				Name: broker.topic, Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: []*arusv1.Binding{{Topic: broker.topic}},
				Config: &arusv1.GroupConfig{Ttl: durationpb.New(time.Millisecond)},
			})
			check(b, err)
			for status := broker.queueStatus(); status.GetCommittedOffset() < int64(b.N); status = broker.queueStatus() {
				most = max(most, status.GetBacklog().GetWaiting())
				time.Sleep(20 * time.Millisecond)
			}
			elapsed := time.Since(began)
			group, err := broker.Admin().DescribeGroup(b.Context(), broker.topic)
			check(b, err)
			if letters := group.GetSummary().GetDeadLetters(); letters != int64(b.N) {
				b.Fatalf("%d records made %d dead letters", b.N, letters)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N)/elapsed.Seconds(), "dead-letters/s")
			b.ReportMetric(float64(most), "most-waiting")
		}
	}
	b.Run("keyless", run(keyless))
	b.Run("keys=1000", run(keyed))
	b.Run("keys=1", run(func(r *arus.Record, _ int) { r.Key = append(r.Key[:0], stuckKey...) }))
}
