package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
)

const (
	// maxLookups bounds the partitions that one ListOffsets or OffsetForLeaderEpoch request names.
	maxLookups = 1 << 16
	// lookupTimeout bounds such a request. It is within the time that clients wait for a response. A partition that has no
	// answer by then gets an error that they retry.
	lookupTimeout = 8 * time.Second
)

// A lookup is one partition's part of a request for offsets.
type lookup struct {
	topic string
	// find asks for the offset, and puts it in the response.
	find func(context.Context, *broker.TopicOffsets) error
	// errorCode is the partition's field of the response.
	errorCode *int16
}

// runLookups runs a request's lookups concurrently, and opens each topic once. Each lookup fails alone.
func (c *conn) runLookups(ctx context.Context, lookups []lookup) error {
	if len(lookups) > maxLookups {
		return errs.LimitExceeded.New("a request for offsets names at most %d partitions, not %d", maxLookups, len(lookups))
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	defer context.AfterFunc(c.server.Broker.Serving(), cancel)()

	topics := map[string]func() (*broker.TopicOffsets, error){}
	for _, l := range lookups {
		if topics[l.topic] == nil {
			topics[l.topic] = sync.OnceValues(func() (*broker.TopicOffsets, error) { return c.server.Broker.OpenOffsets(ctx, l.topic) })
		}
	}
	return cluster.ForEach(ctx, len(lookups), func(ctx context.Context, i int) error {
		l := lookups[i]
		offsets, err := topics[l.topic]()
		if err == nil {
			err = l.find(ctx, offsets)
		}
		*l.errorCode = c.code(nil, err)
		return nil
	})
}
