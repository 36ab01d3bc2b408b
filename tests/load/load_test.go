package load

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

const recordBytes = 100

func (b *broker) producer() *arus.Producer {
	_, err := b.Admin().CreateTopic(b.t.Context(), b.topic, nil)
	check(b.t, err)
	p, err := b.NewProducer(b.t.Context(), arus.ProducerConfig{Topic: b.topic})
	check(b.t, err)
	b.t.Cleanup(func() { check(b.t, p.Close(context.Background())) })
	return p
}

// produce returns once n more records are stored.
func (b *broker) produce(p *arus.Producer, n int) {
	ctx, record := b.t.Context(), &arus.Record{Value: make([]byte, b.recordBytes)}
	rand.Read(record.Value)
	for range n {
		if err := p.Send(ctx, record, nil); err != nil {
			b.t.Fatal(err)
		}
	}
	check(b.t, p.Flush(ctx))
}

// consume returns once a group has processed and committed the records before end.
func (b *broker) consume(end int) {
	ctx, last := b.t.Context(), make(chan struct{})
	c, err := b.NewConsumer(ctx, arus.ConsumerConfig{Group: b.topic, Topics: []string{b.topic}}, func(_ context.Context, r *arus.Record) error {
		if r.Offset == int64(end-1) {
			close(last)
		}
		return nil
	})
	check(b.t, err)
	select {
	case <-last:
	case <-c.Done():
	}
	check(b.t, c.Close(ctx))
	b.checkCommitted(b.topic, end)
}

func (b *broker) checkCommitted(name string, end int) {
	group, err := b.Admin().DescribeGroup(b.t.Context(), name)
	check(b.t, err)
	if committed := group.GetPartitions()[0].GetCommittedOffset(); committed != int64(end) {
		b.t.Fatalf("%d of %d records were committed", committed, end)
	}
}

// batches returns how many batches the topic has, from the Raft indexes of its first and last.
func (b *broker) batches() uint64 {
	rpc := arusv1connect.NewBrokerServiceClient(connect.NewClient(connecthttp.NewTransport(
		&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, "http://"+b.report().Addr)))
	fetch := func(offset int64) *arusv1.FetchResponse {
		at := &arusv1.Position{At: &arusv1.Position_Offset{Offset: offset}}
		reply, err := rpc.Fetch(b.t.Context(), &arusv1.FetchRequest{Topic: b.topic, Start: at, MaxBytes: 1})
		check(b.t, err)
		return reply
	}
	first := fetch(0)
	return fetch(first.GetEndOffset() - 1).GetBatches()[0].GetIndex() - first.GetBatches()[0].GetIndex() + 1
}

func TestTheBrokerAllocatesPerBatchAndNotPerRecord(t *testing.T) {
	const records = 200_000
	b := startBroker(t)
	p := b.producer()
	in := b.allocationsDuring(func() { b.produce(p, records) })
	out := b.allocationsDuring(func() { b.consume(records) })
	batches := float64(b.batches())
	t.Logf("%v batches; %v allocations in and %v out", batches, in, out)
	if in > 5000+200*batches || out > records/4 {
		t.Fatal("that is too many")
	}
}

// An operation is one record, so run these with a count: -benchtime 20000000x.

func BenchmarkProduce(b *testing.B) {
	broker := startBroker(b)
	p := broker.producer()
	measure(b, broker, func() { broker.produce(p, b.N) })
}

func BenchmarkConsume(b *testing.B) {
	broker := startBroker(b)
	broker.produce(broker.producer(), b.N)
	measure(b, broker, func() { broker.consume(b.N) })
}

func measure(b *testing.B, broker *broker, work func()) {
	b.SetBytes(recordBytes)
	allocations := broker.allocationsDuring(func() {
		b.ResetTimer()
		work()
		b.StopTimer()
	})
	batches := float64(broker.batches())
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
	b.ReportMetric(float64(b.N)/batches, "records/batch")
	b.ReportMetric(allocations/batches, "broker-allocs/batch")
	b.ReportMetric(allocations/float64(b.N), "broker-allocs/record")
}

// BenchmarkDisk is the yardstick for BenchmarkProduce: the same bytes written
// to one file by a bare loop, with an fsync for every 4 MiB.
func BenchmarkDisk(b *testing.B) {
	f, err := os.Create(filepath.Join(b.TempDir(), "log"))
	check(b, err)
	defer f.Close()
	chunk := make([]byte, 4<<20)
	rand.Read(chunk)
	b.SetBytes(recordBytes)
	b.ResetTimer()
	for left := b.N * recordBytes; left > 0; left -= len(chunk) {
		_, err := f.Write(chunk[:min(left, len(chunk))])
		check(b, err)
		check(b, f.Sync())
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
}

// BenchmarkHeap passes 5 GB in and out in ten steps, whatever the count, and watches the broker's heap.
func BenchmarkHeap(b *testing.B) {
	const steps, recordsPerStep = 10, 500_000_000 / recordBytes
	broker := startBroker(b)
	p := broker.producer()
	var live []float64
	for step := range steps {
		broker.produce(p, recordsPerStep)
		broker.consume((step + 1) * recordsPerStep)
		live = append(live, float64(broker.report().LiveBytes)/1e6)
	}
	b.Logf("live MB after each 500 MB: %.1f", live)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(live[0], "first-live-MB")
	b.ReportMetric(live[steps-1], "last-live-MB")
	b.ReportMetric(slices.Max(live), "most-live-MB")
	b.ReportMetric(float64(broker.report().HeapBytes)/1e6, "peak-heap-MB")
}
