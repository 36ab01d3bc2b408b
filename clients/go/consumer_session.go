package arus

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const (
	maxHeartbeatInterval = 2 * time.Second
	// drainWait is how long a consumer with no other address keeps a draining broker waiting
	// for the records in hand. What it finishes later, it commits on its next stream.
	drainWait = 250 * time.Millisecond
	// leaveWait is how long a consumer that has nothing more to commit tries to rejoin in
	// order to leave. If it cannot, its partitions wait for the session timeout.
	leaveWait = 2 * time.Second
)

// errLeft ends a consumer that has closed cleanly.
var errLeft = errors.New("the consumer has left its group")

// A membership is a consumer's state on one stream. The consumer's lock guards it.
type membership struct {
	*session
	outbox   []*arusv1.Command
	posted   signal
	lastID   uint64
	awaiting map[uint64]func(refusal *Error) // by command id; they run under the lock

	draining bool          // the broker is shutting down
	leaving  bool          // Leave is posted
	dropped  *Error        // why this side ended the stream
	ended    chan struct{} // closed with the stream
}

// post queues a command. If onReply is not nil, the broker is asked to confirm it.
func (m *membership) post(command *arusv1.Command, onReply func(refusal *Error)) {
	if onReply != nil {
		m.lastID++
		command.Id, m.awaiting[m.lastID] = m.lastID, onReply
	}
	m.outbox = append(m.outbox, command)
	m.posted.raise()
}

// drop ends the stream without leaving the group.
func (m *membership) drop(why *Error) {
	if m.dropped == nil {
		m.dropped = why
		go m.close() // It may wait for the network, and the lock is held.
	}
}

// passes reports whether a refused command is worth sending again on the next
// stream, and if so sees to it that this one ends.
func (m *membership) passes(refusal *Error) bool {
	switch {
	case refusal.Reason == errSessionNotFound:
		return true // The stream is about to end, and says then whether the member may come back.
	case refusal.Retryable:
		m.drop(refusal)
		return true
	}
	return false
}

// run serves one stream after another until the consumer ends.
func (c *Consumer) run(m *membership) {
	var pause backoff
	for {
		opened := time.Now()
		var err error = c.serve(m)
		open := c.detach(m, err)
		if c.ctx.Err() == nil && passing(err) {
			logReconnect(c.log, "the consumer is reconnecting", err)
			pause.waitAfter(c.ctx, opened, err)
			var s *session
			if s, err = c.client.reopenSession(c.ctx, &pause, open); err == nil {
				m = c.attach(s)
				continue
			}
		}
		c.abort(err)
		c.shutDown()
		return
	}
}

// shutDown gives up whatever the consumer still holds.
func (c *Consumer) shutDown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cause := context.Cause(c.ctx); !errors.Is(cause, errLeft) && c.leaveLimit == nil {
		c.failure = cause
	}
	c.closing = true
	c.loseAll()
	if c.giveUp != nil {
		c.giveUp.Stop()
	}
	if c.leaveLimit != nil {
		c.leaveLimit.Stop()
	}
	close(c.done)
}

func (c *Consumer) partitionWindow() int64 { return max(int64(c.cfg.BufferBytes)/partitionShare, 1) }

// openMessage returns the Open of the consumer's next stream.
func (c *Consumer) openMessage() *arusv1.Open {
	join := &arusv1.Join{
		Group:      c.cfg.Group,
		Topics:     c.cfg.Topics,
		Start:      c.cfg.From.Proto(),
		MemberId:   c.cfg.MemberID,
		Mode:       arusv1.GroupMode_GROUP_MODE_STREAM,
		Heartbeats: true,
		Releases:   true,
	}
	if c.cfg.SessionTimeout != 0 {
		join.SessionTimeout = durationpb.New(c.cfg.SessionTimeout)
	}
	if c.cfg.ProgressTimeout != 0 {
		join.ProgressTimeout = durationpb.New(c.cfg.ProgressTimeout)
	}
	// A new stream's windows start full, so what is carried over needs a bound of its own.
	budget := int64(c.cfg.BufferBytes)
	for _, e := range c.epochs {
		if e.resumable() {
			budget -= e.trim(min(budget, c.partitionWindow()))
			join.Resume = append(join.Resume, &arusv1.Cursor{Epoch: e.id, Offset: e.received})
		}
	}
	return &arusv1.Open{
		Role:                 &arusv1.Open_Join{Join: join},
		Raw:                  true,
		WindowBytes:          int64(c.cfg.BufferBytes),
		PartitionWindowBytes: c.partitionWindow(),
	}
}

// attach makes s the consumer's stream. Epochs that came back go on, with what
// the last stream left unconfirmed sent again, and the others end.
func (c *Consumer) attach(s *session) *membership {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := &membership{session: s, posted: newSignal(), awaiting: map[uint64]func(*Error){}, ended: make(chan struct{})}
	c.conn = m
	close(c.connected)
	if c.giveUp != nil {
		c.giveUp.Stop()
		c.giveUp = nil
	}

	held := map[TopicPartition]bool{}
	for _, a := range s.assigned {
		held[partitionOf(a)] = true
		if e := c.epochs[a.GetEpoch()]; e != nil && e.continuesAt(a) {
			e.reporting.Store(false)
			c.report(e)
		} else {
			c.begin(a)
		}
	}
	for tp, p := range c.partitions {
		if !held[tp] {
			c.unassign(p)
		} else if p.paused {
			m.post(pauseCommand(tp), nil)
		}
	}
	c.interruptAll()
	c.advance()
	return m
}

// detach holds the handlers, since their partitions may move while there is no
// stream, and returns the Open of the next one.
func (c *Consumer) detach(m *membership, why error) *arusv1.Open {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn, c.connected, c.detached = nil, make(chan struct{}), time.Now()
	close(m.ended)
	if errors.Is(why, errMemberEvicted) {
		c.loseAll()
	}
	c.interruptAll()
	c.advance()
	return c.openMessage()
}

// serve applies the stream's events until it ends, and returns why it did.
func (c *Consumer) serve(m *membership) *Error {
	var writer sync.WaitGroup
	defer writer.Wait()
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	context.AfterFunc(ctx, m.close)
	writer.Go(func() { c.write(ctx, m) })
	for {
		event, failure := m.receive()
		c.mu.Lock()
		if failure == nil {
			c.apply(m, event)
			c.advance()
			c.mu.Unlock()
			continue
		}
		if m.dropped != nil {
			failure = m.dropped
		}
		c.mu.Unlock()
		return failure
	}
}

// write sends what is posted, and heartbeats. It never waits for a handler.
func (c *Consumer) write(ctx context.Context, m *membership) {
	heartbeat := time.NewTicker(min(max(c.cfg.SessionTimeout/4, time.Millisecond), maxHeartbeatInterval))
	defer heartbeat.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-heartbeat.C:
			m.send(&arusv1.Command{Kind: &arusv1.Command_Heartbeat{Heartbeat: &arusv1.Heartbeat{}}})
		case <-m.posted:
			c.mu.Lock()
			commands := m.outbox
			m.outbox = nil
			c.mu.Unlock()
			m.send(commands...)
		}
	}
}

func (c *Consumer) apply(m *membership, event *arusv1.Event) {
	switch kind := event.GetKind().(type) {
	case *arusv1.Event_Assigned:
		for _, a := range kind.Assigned.GetAssignments() {
			c.begin(a)
		}
	case *arusv1.Event_Delivery:
		if e := c.epochs[kind.Delivery.GetEpoch()]; e != nil && !e.stopped {
			e.enqueue(newDelivery(m.session, e.received, kind.Delivery))
		} else {
			m.post(creditCommand(kind.Delivery), nil)
		}
	case *arusv1.Event_Gap:
		if e := c.epochs[kind.Gap.GetEpoch()]; e != nil && !e.stopped {
			e.enqueue(newGap(e.received, kind.Gap))
		}
	case *arusv1.Event_Revoking:
		if e := c.epochs[kind.Revoking.GetEpoch()]; e != nil {
			e.revoking = true
			c.stop(e)
		}
	case *arusv1.Event_Unassigned:
		c.unassigned(kind.Unassigned)
	case *arusv1.Event_Stalled:
		c.stalled(kind.Stalled)
	case *arusv1.Event_Reply:
		id, refusal := kind.Reply.GetId(), fromProto(kind.Reply.GetError())
		if onReply := m.awaiting[id]; onReply != nil {
			delete(m.awaiting, id)
			onReply(refusal)
		} else if refusal != nil {
			c.log.Debug("the broker refused a command", "error", refusal)
		}
	case *arusv1.Event_Draining:
		c.drain(m)
	}
}

// drain moves to another broker at once, or else lets the records in hand finish first.
func (c *Consumer) drain(m *membership) {
	m.draining = true
	c.interruptAll()
	if c.client.addresses.hasChoice.Load() {
		m.drop(m.shuttingDown())
		return
	}
	time.AfterFunc(drainWait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		m.drop(m.shuttingDown())
	})
}

// advance takes the next step of a close or a drain, if its time has come.
func (c *Consumer) advance() {
	m := c.conn
	switch {
	case c.closing && c.finished():
		c.leave()
	case c.closing:
		if m == nil && c.giveUp == nil {
			c.giveUp = time.AfterFunc(c.cfg.SessionTimeout, func() {
				c.abort(ErrUnavailable.errorf("no broker confirmed the consumer's last commits, so some records may be delivered again"))
			})
		}
	case m != nil && m.draining && len(m.awaiting) == 0:
		for _, p := range c.partitions {
			if p.busy {
				return
			}
		}
		m.drop(m.shuttingDown())
	}
}

// leave frees the partitions of a consumer that has finished. Nothing is lost
// if it fails, so from here on the consumer ends cleanly whatever happens.
func (c *Consumer) leave() {
	m := c.conn
	switch {
	case m == nil && c.leaveLimit == nil:
		c.leaveLimit = time.AfterFunc(leaveWait-time.Since(c.detached), func() { c.abort(errLeft) })
	case m != nil && !m.leaving:
		m.leaving = true
		m.post(&arusv1.Command{Kind: &arusv1.Command_Leave{Leave: &arusv1.Leave{}}}, func(refusal *Error) {
			if refusal == nil || !m.passes(refusal) {
				c.abort(errLeft)
			}
		})
	}
}

// finished reports whether every partition has said its goodbye, and the broker has confirmed all.
func (c *Consumer) finished() bool {
	for _, p := range c.partitions {
		if p.busy || p.tenure != nil || p.epoch != nil && p.epoch.owes() {
			return false
		}
	}
	return true
}
