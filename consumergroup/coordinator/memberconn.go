package coordinator

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/replication/peerpb"
)

// A MemberConn connects a member's session to the coordinator, on this broker or another.
type MemberConn interface {
	// Do carries out a command after those before it. done must not block. It is called once the command is durable,
	// and after any event that the command caused.
	Do(command consumergroup.MemberCommand, done func(error))
	// Disconnect ends the session. Unless the member has left, it keeps its partitions for its session timeout.
	// Disconnect returns once the coordinator knows, or after the timeout.
	Disconnect(timeout time.Duration)
}

// Join connects a member, wherever the coordinator is. It calls onEvent with the member's events, in order and under a
// lock, so onEvent must neither block nor use the connection. If the coordinator is lost, onEvent receives a Dismissed.
func (c *Coordinator) Join(ctx context.Context, join *peerpb.Join, onEvent func(consumergroup.Event)) (conn MemberConn, err error) {
	var attempt *eventChannel
	nextAttempt := func() {
		join = proto.CloneOf(join)
		if join.GetAttemptTimeUs() != 0 {
			join.AttemptTimeUs++ // Supersede this broker's previous attempt, which might still reach the coordinator.
		}
		attempt = new(eventChannel)
	}
	here := func() (err error) {
		nextAttempt()
		conn, err = c.joinLocal(ctx, join, attempt.send)
		return err
	}
	there := func(node uint64) (err error) {
		nextAttempt()
		conn, err = c.joinRemote(ctx, node, join, attempt.send)
		return err
	}
	_, err = c.leader.Reach(ctx, here, there)
	if err != nil {
		return nil, err
	}
	attempt.open(onEvent)
	return &failBatcher{conn: conn, level: c.node.Level}, nil
}

// An eventChannel carries the events of one attempt to join. It buffers them until the join has succeeded, so that the
// session sees nothing of an attempt that fails and is retried.
type eventChannel struct {
	mu   sync.Mutex
	held []consumergroup.Event
	to   func(consumergroup.Event)
}

func (e *eventChannel) send(event consumergroup.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.to == nil {
		e.held = append(e.held, event)
	} else {
		e.to(event)
	}
}

func (e *eventChannel) open(to func(consumergroup.Event)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range e.held {
		to(event)
	}
	e.held, e.to = nil, to
}
