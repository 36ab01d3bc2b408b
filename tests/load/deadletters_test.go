//go:build linux

package load

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
)

// BenchmarkDeadLetters has one member of a queue on three brokers acknowledge all records of one topic,
// and then reject all of another. The count is the records of each: -benchtime 500000x.
func BenchmarkDeadLetters(b *testing.B) {
	var servers []string
	for _, each := range arustest.StartCluster(b, 3).Brokers {
		servers = append(servers, each.Addr())
	}
	client, err := arus.NewClient(arus.Config{Servers: servers, Logger: slog.New(slog.DiscardHandler)})
	check(b, err)
	b.Cleanup(func() { check(b, client.Close()) })
	cluster := &broker{Client: client, t: b, recordBytes: recordBytes}

	cluster.topic = "acked"
	cluster.fill(b.N, keyless)
	acks := cluster.workOff(b.N, 1, queueWorkers, func() {})

	cluster.topic = "rejected"
	cluster.fill(b.N, keyless)
	deadLetters := cluster.rejectAll(b.N)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(acks, "acks/s")
	b.ReportMetric(deadLetters, "dead-letters/s")
	b.ReportMetric(deadLetters/acks, "ratio")
}

// rejectAll returns the rate at which one member makes dead letters of all n records of the topic.
// The time runs from before it joins until the last of them is stored.
func (b *broker) rejectAll(n int) float64 {
	var handled atomic.Int64
	last := make(chan struct{})
	began := time.Now()
	c, err := b.queueMember(queueWorkers, func(context.Context, *arus.Record) error {
		if handled.Add(1) == int64(n) {
			close(last)
		}
		return arus.Reject(errors.New("the record is malformed"))
	})
	check(b.t, err)
	select {
	case <-last:
	case <-c.Done():
	}
	check(b.t, errors.Join(c.Close(b.t.Context()), c.Err()))
	for b.queueStatus().GetLag() > 0 {
		time.Sleep(5 * time.Millisecond)
	}
	rate := float64(n) / time.Since(began).Seconds()

	group, err := b.Admin().DescribeGroup(b.t.Context(), b.topic)
	check(b.t, err)
	if count := group.GetSummary().GetDeadLetters(); count != int64(n) {
		b.t.Fatalf("%d records became %d dead letters", n, count)
	}
	return rate
}
