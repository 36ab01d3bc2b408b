// Package telemetry measures a broker, and shows the figures to Prometheus and
// OTLP receivers. It uses none of OpenTelemetry's globals, so a program may have
// several brokers and telemetry of its own.
package telemetry

import (
	"sync/atomic"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A Meter is told what a broker does, once for each batch. It is safe for concurrent use.
type Meter struct {
	total traffic
}

type traffic struct{ in, out flow }

type flow struct{ records, bytes atomic.Int64 }

func (f *flow) add(records, bytes int) {
	f.records.Add(int64(records))
	f.bytes.Add(int64(bytes))
}

// Stored counts a batch that was stored for a producer.
func (m *Meter) Stored(topic string, records, bytes int) { m.total.in.add(records, bytes) }

// Delivered counts records that were sent to a consumer.
func (m *Meter) Delivered(topic string, records, bytes int) { m.total.out.add(records, bytes) }

// Traffic returns the totals since the broker started.
func (m *Meter) Traffic() *arusv1.Traffic {
	t := &m.total
	return &arusv1.Traffic{RecordsIn: t.in.records.Load(), BytesIn: t.in.bytes.Load(), RecordsOut: t.out.records.Load(), BytesOut: t.out.bytes.Load()}
}
