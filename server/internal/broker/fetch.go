package broker

import (
	"context"

	"github.com/arusmq/arus/consumergroup/delivery"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/server/internal/auth"
)

// Fetch reads one partition from a position, and moves nothing. The caller gets only the records that its grants
// allow, and the bytes that are read count against memory.
func (b *Broker) Fetch(ctx context.Context, memory delivery.Memory, fetch delivery.Fetch) (delivery.Fetched, error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnTopic(auth.Consume, fetch.Topic); err != nil {
		return delivery.Fetched{}, err
	}
	fetched, err := b.consumers.Fetch(ctx, consumerOf(caller, memory), fetch)
	if err == nil && !fetch.Inspect {
		b.countFetched(fetch.Topic, fetched)
	}
	return fetched, err
}

func consumerOf(caller *auth.Caller, memory delivery.Memory) delivery.Caller {
	return delivery.Caller{Principal: caller.Name, Access: caller, Memory: memory}
}

func (b *Broker) countFetched(topic string, fetched delivery.Fetched) {
	switch span := fetched.Span; {
	case span != nil:
		b.meter.Delivered(topic, int(span.NextOffset-span.BaseOffset), int(span.Size))
	case len(fetched.Records) > 0:
		size := 0
		for _, record := range fetched.Records {
			size += len(record.Encoded)
		}
		b.meter.Delivered(topic, len(fetched.Records), size)
	default:
		b.countBatches(topic, fetched.Batches)
	}
}

// countBatches counts a run of frames that goes to a consumer.
func (b *Broker) countBatches(topic string, run []byte) {
	records := 0
	for f := range batch.Frames(run) {
		records += f.Header().Count
	}
	b.meter.Delivered(topic, records, len(run))
}
