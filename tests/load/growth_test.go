//go:build linux

package load

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// BenchmarkGrowth adds a partition to a topic on three brokers, while keyed records go one at a time from a producer to
// a stream group. It reports the mean of each growth's slowest record. The count is the growths: -benchtime 20x.
func BenchmarkGrowth(b *testing.B) {
	ctx, config := b.Context(), arus.Config{Logger: slog.New(slog.DiscardHandler)}
	for _, each := range arustest.StartCluster(b, 3).Brokers {
		config.Servers = append(config.Servers, each.Addr())
	}
	client, err := arus.NewClient(config)
	check(b, err)
	b.Cleanup(func() { check(b, client.Close()) })
	_, err = client.Admin().CreateTopic(ctx, "t", nil)
	check(b, err)
	handled := make(chan string, 1)
	_, err = client.NewConsumer(ctx, arus.ConsumerConfig{Group: "g", Topics: []string{"t"}}, func(ctx context.Context, r *arus.Record) error {
		select {
		case handled <- string(r.Key):
		case <-ctx.Done():
		}
		return nil
	})
	check(b, err)
	producer, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: "t"})
	check(b, err)

	sent := 0
	roundTrip := func() time.Duration {
		sent++
		key, began := strconv.Itoa(sent), time.Now()
		check(b, producer.Send(ctx, &arus.Record{Key: []byte(key)}, nil))
		for {
			if <-handled == key { // A rebalance may repeat an earlier record.
				return time.Since(began)
			}
		}
	}
	roundTrip()
	var total time.Duration
	for count := int32(2); b.Loop(); count++ {
		grown := make(chan error, 1)
		go func() {
			_, err := client.Admin().UpdateTopic(ctx, "t", &arusv1.TopicConfig{Partitions: &count})
			grown <- err
		}()
		var slowest time.Duration
		for len(grown) == 0 {
			slowest = max(slowest, roundTrip())
		}
		check(b, <-grown)
		total += max(slowest, roundTrip())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms-pause")
}
