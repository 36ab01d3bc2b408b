package broker

import (
	"context"
	"time"

	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
)

// A ShareSession is a share consumer's membership of a queue, through one connection. It outlasts its caller's credentials, so
// each call checks the grants of that call's caller. It is not safe for concurrent use.
type ShareSession struct {
	broker *Broker
	group  string
	puller *delivery.Puller
	topics map[string]string // the names of the topics that it fetches, by id
}

// OpenShareSession begins to join a queue. The caller must Close or Abandon the session.
func (b *Broker) OpenShareSession(ctx context.Context, group, member string) (*ShareSession, error) {
	if err := auth.CallerOf(ctx).OnGroup(auth.Consume, group); err != nil {
		return nil, err
	}
	if err := names.CheckGroup(group); err != nil {
		return nil, err
	}
	if err := b.node.Require(feature.Release2, "a share group"); err != nil {
		return nil, err
	}
	return &ShareSession{broker: b, group: group, puller: b.consumers.NewPuller(group, member)}, nil
}

// AwaitJoin waits until the session has joined or ctx ends. It fails if the session has ended.
func (s *ShareSession) AwaitJoin(ctx context.Context) error { return s.puller.AwaitJoin(ctx) }

// Err returns why the session has ended, or nil.
func (s *ShareSession) Err() error { return s.puller.Err() }

// Lease returns how long the client may hold a record, or 0 if the session has yet to join.
func (s *ShareSession) Lease() time.Duration { return s.puller.Lease() }

// Close leaves the queue, and gives back the session's records.
func (s *ShareSession) Close(ctx context.Context) { s.puller.Close(ctx) }

// Abandon ends a session whose connection has ended.
func (s *ShareSession) Abandon() { s.puller.Abandon(s.broker.serving.Err() == nil) }

// MayUse fails unless the caller may fetch and settle a topic's records in the session's group.
func (s *ShareSession) MayUse(ctx context.Context, topic string) error {
	caller := auth.CallerOf(ctx)
	if err := caller.OnGroup(auth.Consume, s.group); err != nil {
		return err
	}
	return caller.ReadsAll(topic)
}

// Subscribe sets the partitions that the session fetches.
func (s *ShareSession) Subscribe(partitions map[*arusv1.Topic][]int32) {
	set := map[delivery.Partition]bool{}
	s.topics = map[string]string{}
	for topic, indexes := range partitions {
		s.topics[topic.GetId()] = topic.GetName()
		for _, index := range indexes {
			set[delivery.Partition{TopicID: topic.GetId(), Index: index}] = true
		}
	}
	s.puller.Subscribe(set)
}

// A ShareSettlement is what a client says about its records in one partition.
type ShareSettlement struct {
	Topic     *arusv1.Topic
	Partition int32
	Spans     []delivery.Span
}

// Settle is delivery.Puller.Settle. It does nothing unless the caller may use all of the topics.
func (s *ShareSession) Settle(ctx context.Context, settlements []ShareSettlement) (*delivery.Settling, error) {
	allowed := make([]delivery.Settlement, len(settlements))
	for i, settlement := range settlements {
		if err := s.MayUse(ctx, settlement.Topic.GetName()); err != nil {
			return nil, err
		}
		allowed[i] = delivery.Settlement{Partition: delivery.Partition{TopicID: settlement.Topic.GetId(), Index: settlement.Partition}, Spans: settlement.Spans}
	}
	return s.puller.Settle(allowed), nil
}

// Pull is delivery.Puller.Pull. It gives nothing unless the caller may use all of the session's topics when the records are read.
func (s *ShareSession) Pull(ctx context.Context, maxRecords int, wait time.Duration, to delivery.Receiver) {
	s.puller.Pull(ctx, maxRecords, wait, checkedReceiver{to, s, func() bool { return s.mayUseAll(ctx) }})
}

func (s *ShareSession) mayUseAll(ctx context.Context) bool {
	for _, topic := range s.topics {
		if s.MayUse(ctx, topic) != nil {
			return false
		}
	}
	return ctx.Err() == nil && auth.CallerOf(ctx).Check() == nil // The context ends a moment after the credentials do.
}

// A checkedReceiver checks the caller's grants before each read, and counts the records that are taken.
type checkedReceiver struct {
	delivery.Receiver
	session *ShareSession
	allowed func() bool
}

func (r checkedReceiver) Reserve(workingBytes int64) bool {
	return r.Receiver.Reserve(workingBytes) && r.allowed()
}

func (r checkedReceiver) Take(pulled delivery.Pulled) bool {
	if !r.Receiver.Take(pulled) {
		return false
	}
	r.session.broker.countBatches(pulled.Topic, pulled.Frame)
	return true
}
