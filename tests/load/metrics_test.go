//go:build linux

package load

import (
	"context"
	"math"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

const (
	// pairedRunTime is how long one pair of brokers takes turns.
	pairedRunTime  = 2500 * time.Millisecond
	scrapeInterval = time.Second
)

// In a round, each producer sends some records and waits for them, several times. A group consumes them all.
type roundShape struct{ producers, flushes, records int }

// BenchmarkMetrics gives throughput and the broker's CPU time with metrics on, as ratios
// to those with metrics off. An operation is a paired run: two new brokers, one of each kind, take
// short rounds in turn. The margins are 95% intervals over paired runs, so they cover the luck of
// a process too. Run it with -benchtime 55x.
func BenchmarkMetrics(b *testing.B) {
	b.Run("bulk", func(b *testing.B) { compareMetrics(b, roundShape{1, 1, 50_000}) })
	// Metrics are counted for each batch, so this is their worst case.
	b.Run("one-record-batches", func(b *testing.B) { compareMetrics(b, roundShape{16, 10, 1}) })
}

func compareMetrics(b *testing.B, shape roundShape) {
	var speeds, costs []float64
	var on, off outcome
	for b.Loop() {
		with, without := pairedRun(b, shape, len(speeds)%2)
		speeds, costs = append(speeds, with.rate()/without.rate()), append(costs, with.cpuPerRecord()/without.cpuPerRecord())
		on, off = on.plus(with), off.plus(without)
	}
	b.ReportMetric(0, "ns/op")
	reportRatio(b, speeds, "throughput")
	reportRatio(b, costs, "cpu")
	b.ReportMetric(on.rate(), "on-records/s")
	b.ReportMetric(off.rate(), "off-records/s")
	b.ReportMetric(on.cpuPerRecord(), "on-cpu-ns/record")
	b.ReportMetric(off.cpuPerRecord(), "off-cpu-ns/record")
}

// reportRatio gives the geometric mean, and how far it may be out.
func reportRatio(b *testing.B, ratios []float64, name string) {
	const student = 2.15 // for 15 paired runs; it is too small for fewer
	n, mean, squares := float64(len(ratios)), 0.0, 0.0
	for _, r := range ratios {
		mean += math.Log(r) / n
	}
	for _, r := range ratios {
		squares += (math.Log(r) - mean) * (math.Log(r) - mean)
	}
	b.ReportMetric(math.Exp(mean), name+"-on/off")
	b.ReportMetric(student*math.Sqrt(squares/(n-1)/n), name+"-margin")
}

type outcome struct {
	records      int
	elapsed, cpu time.Duration
}

func (o outcome) plus(p outcome) outcome {
	return outcome{o.records + p.records, o.elapsed + p.elapsed, o.cpu + p.cpu}
}

func (o outcome) rate() float64         { return float64(o.records) / o.elapsed.Seconds() }
func (o outcome) cpuPerRecord() float64 { return float64(o.cpu) / float64(o.records) }

// pairedRun starts with the broker that has metrics if first is 0, and with the other if it is 1.
func pairedRun(b *testing.B, shape roundShape, first int) (with, without outcome) {
	var sides [2]*side
	for _, i := range []int{first, 1 - first} {
		sides[i] = newSide(b, shape, i == 0)
		defer sides[i].stop()
		for range 3 {
			sides[i].round()
		}
	}
	var cpuBefore [2]time.Duration
	for i, s := range sides {
		s.outcome, cpuBefore[i] = outcome{}, cpuTime(b, s.node)
	}
	sides[0].nextScrape = scrapeInterval / 10
	for began := time.Now(); time.Since(began) < pairedRunTime; {
		for _, i := range []int{first, 1 - first, 1 - first, first} { // This order cancels a drift.
			sides[i].round()
		}
	}
	for i, s := range sides {
		s.cpu = cpuTime(b, s.node) - cpuBefore[i]
	}
	return sides[0].outcome, sides[1].outcome
}

// A side is a broker with its clients.
type side struct {
	outcome
	b          *testing.B
	shape      roundShape
	node       *testbroker.Daemon
	client     *arus.Client
	producers  []*arus.Producer
	consumer   *arus.Consumer
	consumed   chan struct{} // gets a value for each round
	nextScrape time.Duration // by its own elapsed time, so that none slows the other side; 0 for never
}

func (r roundShape) size() int { return r.producers * r.flushes * r.records }

func newSide(b *testing.B, shape roundShape, metrics bool) *side {
	ctx := b.Context()
	s := &side{b: b, shape: shape, consumed: make(chan struct{}, 1)}
	s.node = testbroker.StartDaemon(b, "--metrics="+strconv.FormatBool(metrics))
	var err error
	s.client, err = arus.NewClient(arus.Config{Servers: []string{s.node.Addr}})
	check(b, err)
	_, err = s.client.Admin().CreateTopic(ctx, "t", nil)
	check(b, err)
	for range shape.producers {
		p, err := s.client.NewProducer(ctx, arus.ProducerConfig{Topic: "t"})
		check(b, err)
		s.producers = append(s.producers, p)
	}
	size := int64(shape.size())
	s.consumer, err = s.client.NewConsumer(ctx, arus.ConsumerConfig{Group: "t", Topics: []string{"t"}}, func(_ context.Context, r *arus.Record) error {
		if (r.Offset+1)%size == 0 {
			s.consumed <- struct{}{}
		}
		return nil
	})
	check(b, err)
	return s
}

func (s *side) round() {
	var work sync.WaitGroup
	began := time.Now()
	if s.nextScrape > 0 && s.elapsed >= s.nextScrape {
		s.nextScrape += scrapeInterval
		work.Go(func() { s.note(s.scrape()) })
	}
	for _, p := range s.producers {
		work.Go(func() { s.note(s.produce(p)) })
	}
	if work.Wait(); s.b.Failed() {
		s.b.FailNow()
	}
	select {
	case <-s.consumed:
	case <-s.consumer.Done():
		s.b.Fatal("the consumer has ended")
	}
	s.records, s.elapsed = s.records+s.shape.size(), s.elapsed+time.Since(began)
}

func (s *side) note(err error) {
	if err != nil {
		s.b.Error(err)
	}
}

func (s *side) produce(p *arus.Producer) error {
	ctx, record := s.b.Context(), &arus.Record{Value: make([]byte, recordBytes)}
	for range s.shape.flushes {
		for range s.shape.records {
			if err := p.Send(ctx, record, nil); err != nil {
				return err
			}
		}
		if err := p.Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *side) scrape() error {
	_, err := s.node.Get("/metrics")
	return err
}

func (s *side) stop() {
	for _, p := range s.producers {
		s.note(p.Close(s.b.Context()))
	}
	s.note(s.consumer.Close(s.b.Context()))
	s.note(s.client.Close())
	s.node.Terminate()
	s.note(os.RemoveAll(s.node.Dir))
}
