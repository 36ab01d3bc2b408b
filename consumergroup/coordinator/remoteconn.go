package coordinator

import (
	"context"
	"errors"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

// A remoteConn is a MemberConn to a coordinator on another broker. It is one stream of the Attend call, which
// registers the member and then carries its commands and events.
type remoteConn struct {
	outbox  *outbox[*peerpb.MemberCommand]
	onEvent func(consumergroup.Event)
	ended   chan struct{} // closed with the stream

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]func(error) // by command id; the session limits its commands under way
	broken  error
}

func (c *Coordinator) joinRemote(ctx context.Context, node uint64, join *peerpb.Join, onEvent func(consumergroup.Event)) (MemberConn, error) {
	l := &remoteConn{outbox: newOutbox[*peerpb.MemberCommand](), onEvent: onEvent, ended: make(chan struct{}), pending: map[uint64]func(error){}}
	result := make(chan error, 1)
	l.send(&peerpb.MemberCommand{Kind: &peerpb.MemberCommand_Join{Join: join}}, func(err error) { result <- err })
	// The stream outlives ctx, so that a last command still gets through. It ends when the network closes, at the
	// latest.
	c.tasks.Go(func() { l.streamEnded(c.node.Network.Query(context.Background(), node, l.run)) })
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if errors.Is(err, errs.OutcomeUnknown) { // Joining again is harmless.
		err = errNoCoordinator
	}
	if err != nil {
		l.Disconnect(0)
	}
	return l, err
}

func (l *remoteConn) Do(command consumergroup.MemberCommand, done func(error)) {
	l.send(encodeCommand(command), done)
}

func (l *remoteConn) send(command *peerpb.MemberCommand, done func(error)) {
	l.mu.Lock()
	broken := l.broken
	if broken == nil {
		l.lastID++
		command.Id, l.pending[l.lastID] = l.lastID, done
		l.outbox.put(command)
	}
	l.mu.Unlock()
	if broken != nil {
		done(broken)
	}
}

func (l *remoteConn) Disconnect(timeout time.Duration) {
	l.outbox.close()
	select {
	case <-l.ended:
	case <-time.After(timeout):
	}
}

func (l *remoteConn) run(ctx context.Context, c *connect.Client) error {
	stream, err := peerpbconnect.NewGroupServiceClient(c).Attend(ctx)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer stream.Close()
	defer sending.Wait()
	defer l.outbox.close()
	_ = stream.SendHeaders() // If this fails, Receive returns the cause.
	sending.Go(func() {
		if l.outbox.drain(stream.Send) == nil {
			_ = stream.CloseSend()
		}
	})
	for {
		message, err := stream.Receive()
		if err != nil {
			return err
		}
		if event := decodeEvent(message); event != nil {
			l.onEvent(event)
		} else if done := l.take(message.GetReply()); done != nil {
			done(decodeReply(message))
		}
	}
}

func (l *remoteConn) take(id uint64) func(error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	done := l.pending[id]
	delete(l.pending, id)
	return done
}

// streamEnded ends the member's session and fails the pending commands.
func (l *remoteConn) streamEnded(cause error) {
	defer close(l.ended)
	l.mu.Lock()
	pending := l.pending
	l.pending, l.broken = nil, errNoCoordinator
	l.mu.Unlock()
	l.onEvent(consumergroup.Dismissed{Cause: errs.Unavailable.New("the groups' coordinator is out of reach; join again: %v", cause)})
	for _, done := range pending {
		done(errs.OutcomeUnknown.New("the command may or may not have been carried out: %v", cause))
	}
}

func (s service) Attend(ctx context.Context, stream peerpbconnect.GroupServiceAttendServerStream) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	// The outbox needs no bound: the other broker reads without pause, and the stream ends if that broker falls
	// silent.
	events := newOutbox[*peerpb.MemberEvent]()
	var sending, pending sync.WaitGroup
	defer sending.Wait()
	defer events.close()
	defer pending.Wait()
	sending.Go(func() { _ = events.drain(stream.Send) })
	reply := func(id uint64) func(error) {
		pending.Add(1)
		return func(err error) {
			defer pending.Done()
			events.put(encodeReply(id, err))
		}
	}

	conn, refusal := s.coordinator.joinLocal(ctx, first.GetJoin(), func(event consumergroup.Event) { events.put(encodeEvent(event)) })
	reply(first.GetId())(refusal)
	if refusal == nil {
		defer conn.Disconnect(0)
		for message, err := stream.Receive(); err == nil; message, err = stream.Receive() {
			done := reply(message.GetId())
			if command := decodeCommand(first.GetJoin().GetGroup(), message); command != nil {
				conn.Do(command, done)
			} else {
				done(errs.InvalidRequest.New("the coordinator does not know that kind of command"))
			}
		}
	}
	return nil
}
