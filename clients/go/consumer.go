package arus

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// closeGrace is how long Close waits for cancelled handlers to return and for the last commits to be confirmed.
const closeGrace = 500 * time.Millisecond

// A Consumer is a member of a group. In a stream group it calls its handler for the records of its partitions: in order
// within each partition, and in parallel across partitions. In a queue group it handles records from any partition, up
// to Concurrency at a time, and the broker keeps the records of each key in order. Delivery is at least once, but see
// [Client.NewExactlyOnceConsumer]. It is safe for concurrent use.
type Consumer struct {
	client    *Client
	cfg       ConsumerConfig
	log       *slog.Logger
	handler   ExactlyOnceHandler // its Output is nil if there is no committer
	member    member
	committer *committer // nil unless the handler is exactly once

	ctx            context.Context // ends when the consumer stops talking to the broker
	abort          context.CancelCauseFunc
	handlerCtx     context.Context
	cancelHandlers context.CancelFunc
	done           chan struct{}

	mu         sync.Mutex
	conn       *memberConn   // nil while reconnecting
	connected  chan struct{} // closed when conn is set
	detached   time.Time     // when conn was last cleared
	closing    bool
	giveUp     *time.Timer // ends a closing consumer that cannot reconnect
	leaveLimit *time.Timer // ends a closing consumer that has committed everything, but has no stream to send Leave on
	stopErr    error       // what a handler gave to Stop
	failure    error       // why the consumer ended, unless it closed cleanly
}

// A member is the part of a consumer that depends on its group's mode: it holds the records, runs the handlers and
// reports their results. The Consumer manages the streams, and calls these methods with its lock held.
type member interface {
	outputOwner
	// attach starts to use a new stream, whose first events say what the member still holds.
	attach(m *memberConn)
	// apply acts on one of the stream's events.
	apply(m *memberConn, event *arusv1.Event)
	// detach stops using a stream that has ended. It writes what the member holds into next, the Join for the next
	// stream.
	detach(m *memberConn, next *arusv1.Join)
	// interrupt tells the member that the consumer is closing, or that its broker is draining.
	interrupt()
	// loseAll gives up every partition or record that the member holds, and cancels the running handlers.
	loseAll()
	// idle reports whether the member has no work in progress, so that it can leave a draining broker once its commands
	// are answered.
	idle() bool
	// finished reports whether a closing consumer has nothing left to do but leave the group.
	finished() bool
}

// NewConsumer joins a group and starts calling handler, perhaps before it
// returns. ctx bounds only the joining.
func (c *Client) NewConsumer(ctx context.Context, cfg ConsumerConfig, handler Handler) (*Consumer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if handler == nil {
		return nil, errNoHandler()
	}
	return c.join(ctx, cfg, nil, func(ctx context.Context, r *Record, _ *Output) error { return handler(ctx, r) })
}

func errNoHandler() error { return ErrInvalidRequest.errorf("the consumer has no handler") }

// join starts a consumer. producer sends the outputs of an exactly-once handler, and is nil for any other.
func (c *Client) join(ctx context.Context, cfg ConsumerConfig, producer *TransactionalProducer, handler ExactlyOnceHandler) (*Consumer, error) {
	if c.tracer != nil {
		handler = traceHandler(c.tracer, cfg.Group, handler)
	}
	log := c.log.With("group", cfg.Group)
	cfg.Topics = slices.Clone(cfg.Topics)
	cfg.BufferBytes = cmp.Or(cfg.BufferBytes, defaultConsumerBuffer)
	if cfg.OnGap == nil {
		cfg.OnGap = logGap(log)
	}
	consumer := &Consumer{
		client:    c,
		cfg:       cfg,
		log:       log,
		handler:   handler,
		done:      make(chan struct{}),
		connected: make(chan struct{}),
	}
	s, err := c.openSession(ctx, defaultCallWait, cfg.openMessage())
	if err != nil {
		return nil, err
	}
	consumer.cfg.MemberID = s.opened.GetMemberId()
	consumer.cfg.SessionTimeout = s.opened.GetSessionTimeout().AsDuration()
	consumer.ctx, consumer.abort = context.WithCancelCause(c.ctx)
	consumer.handlerCtx, consumer.cancelHandlers = context.WithCancel(consumer.ctx)
	if s.opened.GetMode() == arusv1.GroupMode_GROUP_MODE_QUEUE {
		consumer.cfg.Mode, consumer.member = Queue, newQueueMember(consumer)
	} else {
		consumer.cfg.Mode, consumer.member = Stream, newStreamMember(consumer)
	}
	if producer != nil {
		consumer.committer = newCommitter(consumer, producer)
		go consumer.committer.run()
	}
	go consumer.run(consumer.attach(s))
	return consumer, nil
}

// MemberID returns the id under which the group knows this consumer.
func (c *Consumer) MemberID() string { return c.cfg.MemberID }

// Mode returns the group's mode.
func (c *Consumer) Mode() Mode { return c.cfg.Mode }

// Done is closed when the consumer has ended: after Close, after a handler's
// Stop, or because the broker refused it for good.
func (c *Consumer) Done() <-chan struct{} { return c.done }

// Err returns why the consumer ended. It is nil until then, and after a clean Close or Stop(nil).
func (c *Consumer) Err() error {
	select {
	case <-c.done:
		return cmp.Or(c.stopErr, c.failure)
	default:
		return nil
	}
}

// Close lets the running handlers finish, commits or acknowledges their records, waits for the broker to confirm that,
// and leaves the group. Records that were fetched but not handled are not charged a delivery attempt. If ctx ends
// first, Close cancels the handlers' contexts, gives them half a second more, and returns an error that matches ctx's.
// A handler must not call Close; it returns [Stop] instead.
func (c *Consumer) Close(ctx context.Context) error {
	c.mu.Lock()
	c.beginClosing()
	c.mu.Unlock()
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	c.mu.Lock()
	onlyLeaving := c.leaveLimit != nil
	c.mu.Unlock()
	if onlyLeaving {
		c.abort(errLeft)
		<-c.done
	}
	select {
	case <-c.done:
		return c.failure
	default:
	}
	late := fmt.Errorf("the consumer did not finish in time, so some records may be delivered again: %w", ctx.Err())
	c.cancelHandlers()
	select {
	case <-c.done:
	case <-time.After(closeGrace):
		c.abort(late)
		<-c.done
	}
	return late
}

func (c *Consumer) beginClosing() {
	c.closing = true
	c.member.interrupt()
	c.advance()
}

// stopFor begins to close the consumer because of a Stop error. It takes the lock.
func (c *Consumer) stopFor(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopWith(asHandlerError(err).err)
}

// stopWith begins to close the consumer, whose Err will be cause.
func (c *Consumer) stopWith(cause error) {
	if c.stopErr == nil && c.ctx.Err() == nil {
		c.stopErr = cause
	}
	c.beginClosing()
}

func (c *Consumer) reportStall(tp TopicPartition, err error) {
	c.log.Error("a partition cannot be read", "topic", tp.Topic, "partition", tp.Partition, "error", err)
	if c.cfg.OnStalled != nil {
		c.cfg.OnStalled(tp, err)
	}
}
