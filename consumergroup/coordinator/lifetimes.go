package coordinator

import (
	"context"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/feature"
)

// clockPoll is how often a broker that has just started looks whether it has compared its clock with the others.
const clockPoll = 10 * time.Millisecond

// An itemMaker describes records to the state machine. It turns each append time into a time by the machine's own clock, so
// that no wrong clock makes a record expire early.
type itemMaker struct {
	node *cluster.Node
	now  func() time.Time // the machine's clock

	// The records of a batch share their append time, so the last result is kept.
	appendTime, startMs int64
}

// newItemMaker waits until this broker can tell the age of a record. Brokers of release 1 do not report their clocks, so it does
// not wait while there may be any. No record can expire then.
func (lead *leadership) newItemMaker(ctx context.Context) (*itemMaker, error) {
	node := lead.coordinator.node
	for {
		if _, known := node.Age(time.Time{}); known || node.Level() < feature.Release2 {
			return &itemMaker{node: node, now: lead.now}, nil
		}
		if !ctxtime.Sleep(ctx, clockPoll) {
			return nil, context.Cause(ctx)
		}
	}
}

func (m *itemMaker) itemOf(record batch.Item) consumergroup.Item {
	if m.startMs == 0 || record.AppendTime != m.appendTime {
		age, _ := m.node.Age(time.UnixMilli(record.AppendTime))
		m.appendTime = record.AppendTime
		m.startMs = m.now().Add(time.Millisecond - age).UnixMilli() // Rounded up, so never early.
	}
	key, ttl := record.KeyAndTTL()
	if ttl != 0 && m.node.Level() < feature.Release2 { // Release 1 stored the header, and cannot read what an expiry stores.
		ttl = 0
	}
	return consumergroup.Item{
		Offset: record.Offset, Key: hash(key), Size: int32(len(record.Encoded)),
		Lifetime: consumergroup.Lifetime{StartMs: m.startMs, TTL: ttl},
	}
}
