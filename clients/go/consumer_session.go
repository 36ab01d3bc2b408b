package arus

import (
	"context"
	"errors"
	"sync"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/ctxtime"
)

const (
	maxHeartbeatInterval = 2 * time.Second
	// drainWait is how long a stream group's member stays on a draining broker to let its running handlers finish. It
	// applies only when the client has no other address. Records that finish later are committed on the next stream.
	drainWait = 250 * time.Millisecond
	// leaveWait is how long a closing consumer with nothing more to commit tries to reconnect, just to leave its group.
	// If it cannot, the group reassigns its partitions only after the session timeout.
	leaveWait = 2 * time.Second
)

// errLeft ends a consumer that has closed cleanly.
var errLeft = errors.New("the consumer has left its group")

// A memberConn is a consumer's connection to its group: its state on one stream. The consumer's lock guards it.
type memberConn struct {
	*session
	outbox   []*arusv1.Command
	posted   signal
	lastID   uint64
	takenID  uint64                          // commands up to this id have left the outbox
	awaiting map[uint64]func(refusal *Error) // reply callbacks by command id; they run under the lock

	lastEvent time.Time     // when the last event came
	draining  bool          // the broker is shutting down
	leaving   bool          // Leave is posted
	dropped   *Error        // why this side ended the stream
	ended     chan struct{} // closed with the stream
}

// post queues a command. If onReply is not nil, the broker is asked to confirm it.
func (m *memberConn) post(command *arusv1.Command, onReply func(refusal *Error)) {
	if onReply != nil {
		m.lastID++
		command.Id, m.awaiting[m.lastID] = m.lastID, onReply
	}
	m.outbox = append(m.outbox, command)
	m.posted.raise()
}

// unsent reports whether a command is still in the outbox, where it is safe to modify. The command must have been
// posted with an onReply.
func (m *memberConn) unsent(command *arusv1.Command) bool { return command.GetId() > m.takenID }

// drop ends the stream without leaving the group.
func (m *memberConn) drop(why *Error) {
	if m.dropped == nil {
		m.dropped = why
		go m.close() // Closing can block on the network, and the caller holds the lock.
	}
}

// retryOnNextStream reports whether a refused command should be sent again on the next stream. If so, it makes sure
// that this stream ends.
func (m *memberConn) retryOnNextStream(refusal *Error) bool {
	switch {
	case refusal.Reason == errSessionNotFound:
		return true // The stream is about to end anyway, and its error says whether the member may rejoin.
	case refusal.Retryable:
		m.drop(refusal)
		return true
	}
	return false
}

// lostOwnership reports whether a refusal says that the member no longer holds the epoch or the records.
func lostOwnership(refusal *Error) bool {
	return refusal.Reason == errStaleEpoch || refusal.Reason == ErrNotAssigned
}

// run serves one stream after another until the consumer ends.
func (c *Consumer) run(m *memberConn) {
	var pause backoff
	for {
		opened := time.Now()
		var err error = c.serve(m)
		open := c.detach(m, err)
		if c.ctx.Err() == nil && isTransient(err) {
			logReconnect(c.log, "the consumer is reconnecting", err)
			pause.waitAfter(c.ctx, opened, err)
			open.GetJoin().CommitsEach = c.awaitIdle(err) && open.GetJoin().GetCommitsEach()
			var s *session
			if s, err = c.client.reopenSession(c.ctx, &pause, open); err == nil {
				m = c.attach(s)
				continue
			}
		}
		c.abort(err)
		c.committer.awaitStop()
		c.shutDown()
		return
	}
}

// awaitIdle reports whether the member has no handler running. The next Join passes that on, because a running handler
// might be stuck, and the broker must not blame the new stream's records for that. end is the error that ended the last
// stream. If it was an eviction from a stream group, the handlers have been cancelled, so awaitIdle gives them a moment
// to return.
func (c *Consumer) awaitIdle(end error) bool {
	deadline := time.Now()
	if errors.Is(end, errMemberEvicted) && c.cfg.Mode == Stream {
		deadline = deadline.Add(closeGrace)
	}
	for {
		c.mu.Lock()
		idle := c.member.idle()
		c.mu.Unlock()
		if idle || time.Now().After(deadline) || !ctxtime.Sleep(c.ctx, minBackoff) {
			return idle
		}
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
	c.member.loseAll()
	if c.giveUp != nil {
		c.giveUp.Stop()
	}
	if c.leaveLimit != nil {
		c.leaveLimit.Stop()
	}
	close(c.done)
}

// attach makes s the consumer's stream.
func (c *Consumer) attach(s *session) *memberConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := &memberConn{session: s, lastEvent: time.Now(), posted: newSignal(), awaiting: map[uint64]func(*Error){}, ended: make(chan struct{})}
	c.conn = m
	close(c.connected)
	if c.giveUp != nil {
		c.giveUp.Stop()
		c.giveUp = nil
	}
	c.member.attach(m)
	c.committer.wake()
	c.advance()
	return m
}

// detach forgets a stream that has ended, and returns the Open message for the next stream. No new record is handled
// until then, because the group might give this member's work to others while it has no stream.
func (c *Consumer) detach(m *memberConn, why error) *arusv1.Open {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn, c.connected, c.detached = nil, make(chan struct{}), time.Now()
	close(m.ended)
	if errors.Is(why, errMemberEvicted) {
		c.member.loseAll()
	}
	open := c.cfg.openMessage()
	open.GetJoin().Rejoin = true
	// If outputs are waiting, their topic might be full or offline. The broker must not blame the next records for that.
	open.GetJoin().CommitsEach = len(c.committer.outputs()) == 0
	c.member.detach(m, open.GetJoin())
	c.committer.wake()
	c.advance()
	return open
}

// serve applies the stream's events until it ends, and returns why it did.
func (c *Consumer) serve(m *memberConn) *Error {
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
			m.lastEvent = time.Now()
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
func (c *Consumer) write(ctx context.Context, m *memberConn) {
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
			m.outbox, m.takenID = nil, m.lastID
			c.mu.Unlock()
			m.send(commands...)
		}
	}
}

func (c *Consumer) apply(m *memberConn, event *arusv1.Event) {
	switch kind := event.GetKind().(type) {
	case *arusv1.Event_Reply:
		id, refusal := kind.Reply.GetId(), fromProto(kind.Reply.GetError())
		if onReply := m.awaiting[id]; onReply != nil {
			delete(m.awaiting, id)
			onReply(refusal)
		} else if refusal != nil {
			c.log.Debug("the broker refused a command", "error", refusal)
		}
	case *arusv1.Event_Unbound:
		c.log.Warn("the consumer is waiting for a topic", "error", fromProto(kind.Unbound.GetError()))
	case *arusv1.Event_Draining:
		c.drain(m)
	default:
		c.member.apply(m, event)
	}
}

// drain handles the broker's notice that it is shutting down. If the client knows another address, the consumer moves
// there at once. Otherwise it lets the running handlers finish first.
func (c *Consumer) drain(m *memberConn) {
	m.draining = true
	c.member.interrupt()
	switch {
	case c.client.addresses.hasAlternative.Load():
		m.drop(m.shuttingDown())
	case c.cfg.Mode == Stream: // A queue's member stays as long as the broker allows, since a long time without a stream would cancel its handlers.
		time.AfterFunc(drainWait, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			m.drop(m.shuttingDown())
		})
	}
}

// advance moves a closing consumer on to leaving its group, or ends a draining broker's stream, once the member's work
// is done.
func (c *Consumer) advance() {
	m := c.conn
	switch {
	case c.closing && c.member.finished():
		c.leave()
	case c.closing:
		if m == nil && c.giveUp == nil {
			c.giveUp = time.AfterFunc(c.cfg.SessionTimeout, func() {
				c.abort(ErrUnavailable.errorf("no broker confirmed the consumer's last commits, so some records may be delivered again"))
			})
		}
	case m != nil && m.draining && len(m.awaiting) == 0 && c.member.idle() && len(c.committer.outputs()) == 0:
		m.drop(m.shuttingDown())
	}
}

// leave ends the membership of a consumer that has finished. Nothing is lost
// if it fails, so from here on the consumer ends cleanly whatever happens.
func (c *Consumer) leave() {
	m := c.conn
	switch {
	case m == nil && c.leaveLimit == nil:
		c.leaveLimit = time.AfterFunc(leaveWait-time.Since(c.detached), func() { c.abort(errLeft) })
	case m != nil && !m.leaving:
		m.leaving = true
		m.post(&arusv1.Command{Kind: &arusv1.Command_Leave{Leave: &arusv1.Leave{}}}, func(refusal *Error) {
			if refusal == nil || !m.retryOnNextStream(refusal) {
				c.abort(errLeft)
			}
		})
	}
}
