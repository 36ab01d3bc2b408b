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
	"github.com/arusmq/arus/internal/names"
)

const (
	defaultConsumerBuffer = 64 << 20
	// partitionShare is how many partitions must be slow to fill a consumer's buffer.
	partitionShare = 32
	// closeGrace is how long Close waits for cancelled handlers, and the last commits.
	closeGrace = 500 * time.Millisecond
)

// A Mode is how a group shares records among its members.
type Mode uint8

// The modes. The zero value takes a group as it is, and makes a new one a stream group.
const (
	// Stream gives each partition to one member, who handles its records in order.
	Stream = Mode(arusv1.GroupMode_GROUP_MODE_STREAM)
	// Queue gives any record to any member, and keeps only the order of each key.
	Queue = Mode(arusv1.GroupMode_GROUP_MODE_QUEUE)
)

// ConsumerConfig sets up a Consumer. Only Group is required, and Topics for a new group.
//
// A partition's callbacks run on its goroutine, in order with its records, so
// those of different partitions can run at once. Redriven records come through
// a partition of the topic "_retry.<group>".
type ConsumerConfig struct {
	// Group is the group's name. Its first member creates it.
	Group string
	// Topics are the topics that this member takes; none means all that the group reads.
	Topics []string
	// Mode is the mode that the group must have, or is created with. By default either will do.
	Mode Mode
	// From is where the group starts in topics that are new to it. The default is Earliest.
	From Position
	// MemberID names the member, so that a process that restarts within the session timeout
	// keeps its partitions. By default the broker picks one.
	MemberID string
	// SessionTimeout is how long partitions wait for this member when it is cut off. The
	// default is 10 seconds.
	SessionTimeout time.Duration
	// ProgressTimeout is how long the member may hold records and commit none before it
	// loses its partitions. The default is 5 minutes.
	ProgressTimeout time.Duration
	// Concurrency bounds the handlers that run at once: up to 10,000. The default is one per
	// partition in a stream group, and 1 in a queue group.
	Concurrency int
	// Prefetch bounds the records of a queue group that the member holds: up to 10,000. By
	// default the broker sizes it from Concurrency and the member's pace.
	Prefetch int
	// BufferBytes bounds the records fetched ahead of the handlers. A partition takes a 32nd
	// of it at most, and one delivery may overdraw either. The default is 64 MiB.
	BufferBytes int

	// OnAssigned is called when the member gains a partition, before its first record.
	OnAssigned func(TopicPartition)
	// OnRevoked is called after a partition's last record. It moves only when the call has
	// returned, unless it is lost: then another member may have it already.
	OnRevoked func(tp TopicPartition, lost bool)
	// OnGap is told of records that were removed before the group read them. The default logs.
	OnGap func(Gap)
	// OnStalled is told, besides the log, when a partition cannot be read and needs an
	// operator. The others go on. A passing cause, such as an election, is only logged.
	OnStalled func(TopicPartition, error)
}

func (cfg *ConsumerConfig) check() error {
	err := names.CheckGroup(cfg.Group)
	if cfg.MemberID != "" {
		err = cmp.Or(err, names.CheckMember(cfg.MemberID))
	}
	for _, topic := range cfg.Topics {
		err = cmp.Or(err, names.CheckTopic(topic))
	}
	if err == nil && (cfg.Concurrency < 0 || cfg.BufferBytes < 0) {
		return ErrInvalidRequest.errorf("Concurrency is %d and BufferBytes is %d; use positive numbers, or 0 for the defaults",
			cfg.Concurrency, cfg.BufferBytes)
	}
	return fromCatalogue(err)
}

// A Consumer is a member of a group. It calls its handler for the records of
// its partitions: in order within each, and in parallel across them. Delivery is
// at least once. It is safe for concurrent use.
type Consumer struct {
	client  *Client
	cfg     ConsumerConfig
	log     *slog.Logger
	handler Handler
	slots   chan struct{} // one per running handler; nil if there is no bound

	ctx            context.Context // ends when the consumer stops talking to the broker
	abort          context.CancelCauseFunc
	handlerCtx     context.Context
	cancelHandlers context.CancelFunc
	done           chan struct{}

	mu         sync.Mutex
	conn       *membership   // nil while reconnecting
	connected  chan struct{} // closed when conn is set
	detached   time.Time     // when conn was last cleared
	partitions map[TopicPartition]*partition
	epochs     map[uint64]*epoch // those that the broker has not ended
	closing    bool
	giveUp     *time.Timer // ends a closing consumer that cannot reconnect
	leaveLimit *time.Timer // ends one that has only to leave, and has lost its stream
	stopErr    error       // what a handler gave to Stop
	failure    error       // why the consumer ended, unless it closed cleanly
}

// NewConsumer joins a group and starts calling handler, perhaps before it
// returns. ctx bounds only the joining.
func (c *Client) NewConsumer(ctx context.Context, cfg ConsumerConfig, handler Handler) (*Consumer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if handler == nil {
		return nil, ErrInvalidRequest.errorf("the consumer has no handler")
	}
	log := c.log.With("group", cfg.Group)
	cfg.Topics = slices.Clone(cfg.Topics)
	cfg.BufferBytes = cmp.Or(cfg.BufferBytes, defaultConsumerBuffer)
	if cfg.OnGap == nil {
		cfg.OnGap = logGap(log)
	}
	consumer := &Consumer{
		client:     c,
		cfg:        cfg,
		log:        log,
		handler:    handler,
		done:       make(chan struct{}),
		connected:  make(chan struct{}),
		partitions: map[TopicPartition]*partition{},
		epochs:     map[uint64]*epoch{},
	}
	if cfg.Concurrency > 0 {
		consumer.slots = make(chan struct{}, cfg.Concurrency)
	}
	s, err := c.openSession(ctx, patience, consumer.openMessage())
	if err != nil {
		return nil, err
	}
	consumer.cfg.MemberID = s.opened.GetMemberId()
	consumer.cfg.SessionTimeout = s.opened.GetSessionTimeout().AsDuration()
	consumer.ctx, consumer.abort = context.WithCancelCause(c.ctx)
	consumer.handlerCtx, consumer.cancelHandlers = context.WithCancel(consumer.ctx)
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

// Pause stops calling the handler for a partition after the record in hand,
// until Resume or until the partition moves. A handler may call it.
func (c *Consumer) Pause(topic string, partition int32) error {
	tp := TopicPartition{topic, partition}
	return c.setPaused(tp, true, pauseCommand(tp))
}

// Resume undoes Pause.
func (c *Consumer) Resume(topic string, partition int32) error {
	resume := &arusv1.Command_Resume{Resume: &arusv1.Resume{Topic: topic, Partition: partition}}
	return c.setPaused(TopicPartition{topic, partition}, false, &arusv1.Command{Kind: resume})
}

func (c *Consumer) setPaused(tp TopicPartition, paused bool, command *arusv1.Command) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, err := c.held(tp)
	if err != nil || p.paused == paused {
		return err
	}
	p.paused = paused
	p.interrupt()
	if c.conn != nil {
		c.conn.post(command, nil)
	}
	return nil
}

func (c *Consumer) held(tp TopicPartition) (*partition, error) {
	if p := c.partitions[tp]; p != nil && p.epoch != nil {
		return p, nil
	}
	return nil, ErrNotAssigned.errorf("this consumer does not hold partition %d of the topic %.249q", tp.Partition, tp.Topic)
}

// Close finishes the records in hand, commits, waits for the broker to confirm
// that, and leaves the group. If ctx ends first, it cancels the handlers'
// contexts, gives them half a second more, and returns an error that matches
// ctx's. A handler must not call it, but return [Stop].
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
	c.interruptAll()
	c.advance()
}
