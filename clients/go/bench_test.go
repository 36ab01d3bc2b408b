package arus_test

import (
	"context"
	"runtime"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
)

// The benchmarks move 100-byte records through one partition of a broker in this
// process, over loopback and with fsync on. An operation is a record, and the
// allocations are the client's and the broker's together. Run them with a count,
// such as -benchtime 20000000x.

func BenchmarkProduce(b *testing.B) {
	p := newProducer(b, arustest.Start(b).Client(), arus.ProducerConfig{Topic: "t"})
	measure(b, func() { produce(b, p) })
}

func BenchmarkConsume(b *testing.B) {
	client := arustest.Start(b).Client()
	produce(b, newProducer(b, client, arus.ProducerConfig{Topic: "t"}))
	measure(b, func() {
		last := make(chan struct{})
		c := newConsumer(b, client, member(), func(_ context.Context, r *arus.Record) error {
			if r.Offset == int64(b.N-1) {
				close(last)
			}
			return nil
		})
		<-last
		check(b, c.Close(b.Context()))
	})
	wantEqual(b, []int64{progress(b, client, 0).GetCommittedOffset()}, int64(b.N))
}

func produce(b *testing.B, p *arus.Producer) {
	ctx, record := b.Context(), numbered(0)
	for range b.N {
		if err := p.Send(ctx, record, nil); err != nil {
			b.Fatal(err)
		}
	}
	check(b, p.Flush(ctx))
}

func measure(b *testing.B, run func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	b.SetBytes(100)
	b.ResetTimer()
	run()
	b.StopTimer()
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
	b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(b.N), "allocs/record")
}
