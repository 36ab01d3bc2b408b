package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const (
	// shareConsumers each fetch 500 records at a time, which is the default. Together they hold about as many as Arus's consumer.
	shareConsumers = 4
	// shareFetchWait is short, because franz-go cannot send acknowledgements while a fetch waits.
	shareFetchWait = 10 * time.Millisecond
)

// startShareGroupAtEarliest returns once a topic's share group would start at its first record.
func (b kafkaBroker) startShareGroupAtEarliest(ctx context.Context, t Topic) error {
	const group, name, value = kmsg.ConfigResourceTypeGroupConfig, "share.auto.offset.reset", "earliest"
	client, err := b.client()
	if err != nil {
		return err
	}
	defer client.Close()
	alter := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: group, ResourceName: t.Name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: new(value)}},
	}}}
	altered, err := alter.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(altered.Resources[0].ErrorCode); err != nil {
		return fmt.Errorf("set %s: %w", name, err)
	}
	describe := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: group, ResourceName: t.Name, ConfigNames: []string{name}}}}
	return b.servers.until(ctx, func() error {
		described, err := describe.RequestWith(ctx, client)
		if err == nil && (len(described.Resources[0].Configs) == 0 || *described.Resources[0].Configs[0].Value != value) {
			return errors.New("the group's config has yet to take effect")
		}
		return err
	})
}

// consumeShared is Consume for a share group. Each consumer accepts a poll's records together.
func (b kafkaBroker) consumeShared(ctx context.Context, t Topic, handle Handler) (func() error, error) {
	if err := b.startShareGroupAtEarliest(ctx, t); err != nil {
		return nil, err
	}
	var refusal atomic.Pointer[error]
	noteRefusal := func(_ *kgo.Client, results kgo.ShareAckResults) {
		if err := results.Error(); err != nil {
			refusal.CompareAndSwap(nil, &err)
		}
	}
	polling, stopPolling := context.WithCancel(ctx)
	var consumers errgroup.Group
	stop := func() error {
		stopPolling()
		return cmp.Or(consumers.Wait(), *cmp.Or(refusal.Load(), new(error)))
	}
	for range shareConsumers {
		client, err := b.client(kgo.ShareGroup(t.Name), kgo.ConsumeTopics(t.Name), kgo.FetchMaxWait(shareFetchWait), kgo.ShareAckCallback(noteRefusal))
		if err != nil {
			return nil, errors.Join(err, stop())
		}
		consumers.Go(func() error {
			defer func() { go client.Close() }() // Leaving the group should not be timed.
			if err := acceptAll(polling, client, handle); !errors.Is(err, context.Canceled) {
				return err
			}
			return client.FlushAcks(ctx)
		})
	}
	return stop, nil
}

// acceptAll polls until that fails.
func acceptAll(ctx context.Context, client *kgo.Client, handle Handler) error {
	for {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) { handle(r.Partition, r.Value) })
		client.MarkAcks(kgo.AckAccept)
		if err := fetches.Err(); err != nil {
			return err
		}
	}
}
