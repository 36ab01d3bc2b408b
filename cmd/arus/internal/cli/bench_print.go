package cli

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	"github.com/arusmq/arus/cmd/arus/load"
)

// A stageObject is the result of one stage, producing or consuming. Its latencies start when a record was due to be
// sent.
type stageObject struct {
	Stage            string         `json:"stage"`
	Records          int64          `json:"records"`
	Seconds          float64        `json:"seconds"`
	RecordsPerSecond float64        `json:"records_per_second"`
	BytesPerSecond   float64        `json:"bytes_per_second"`
	Latency          *latencyObject `json:"latency_ms"`
}

type latencyObject struct {
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func (b *benchmark) stage(name string, took time.Duration, l *load.Latencies) stageObject {
	rate := float64(b.Sent()) / took.Seconds()
	at := func(p float64) float64 { return milliseconds(l.Percentile(p)) }
	return stageObject{name, b.Sent(), took.Seconds(), rate, rate * float64(b.size.Get()), &latencyObject{at(50), at(99), at(99.9), at(100)}}
}

var stageListing = listing[stageObject]{
	titles: []any{"STAGE", "RECORDS", "RECORDS/S", "BYTES/S", "P50", "P99", "P99.9", "MAX"},
	row: func(s stageObject) []any {
		row := []any{s.Stage, humanize.Comma(s.Records), humanize.Comma(int64(s.RecordsPerSecond)), ui.Bytes(int64(s.BytesPerSecond))}
		if s.Latency == nil {
			return append(row, "", "", "", "")
		}
		for _, ms := range []float64{s.Latency.P50, s.Latency.P99, s.Latency.P999, s.Latency.Max} {
			row = append(row, fmt.Sprintf("%.2f ms", ms))
		}
		return row
	},
	object: func(s stageObject) any { return s },
}

func (a *app) printBenchmark(b *benchmark) error {
	stages := []stageObject{b.stage("produce", b.producing, &b.Acks)}
	if when := b.consume.Get(); when != "never" {
		out := b.stage("consume", b.consuming, &b.Deliveries)
		if when == "after" { // Latency would show only how long the records waited for the consumer to start.
			out.Latency = nil
		}
		stages = append(stages, out)
	}
	return stageListing.print(a, each(stages))
}

// progress returns a function that reports the rates since it was last called.
func (b *benchmark) progress() func() string {
	var sent, received int64
	last := time.Now()
	return func() string {
		seconds := time.Since(last).Seconds()
		rate := func(now int64, before *int64) string {
			defer func() { *before = now }()
			return fmt.Sprintf("%s (%s/s)", humanize.Comma(now), humanize.Comma(int64(float64(now-*before)/seconds)))
		}
		last = time.Now()
		return fmt.Sprintf("Sent %s, read %s, ack p99 %.1f ms",
			rate(b.Sent(), &sent), rate(b.Received(), &received), milliseconds(b.Acks.Percentile(99)))
	}
}
