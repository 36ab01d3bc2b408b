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

// A remote is a Line to a coordinator on another broker: one Attend stream.
type remote struct {
	outbox *outbox[*peerpb.MemberCommand]
	hear   func(consumergroup.News)
	ended  chan struct{} // closed with the stream

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]func(error) // by command id; its session bounds it
	broken  error
}

func (c *Coordinator) joinAt(ctx context.Context, node uint64, join *peerpb.Join, hear func(consumergroup.News)) (Line, error) {
	l := &remote{outbox: newOutbox[*peerpb.MemberCommand](), hear: hear, ended: make(chan struct{}), pending: map[uint64]func(error){}}
	result := make(chan error, 1)
	l.Do(&peerpb.MemberCommand{Kind: &peerpb.MemberCommand_Join{Join: join}}, func(err error) { result <- err })
	// It outlives ctx, so that a last command still gets through. It ends with the network at the latest.
	c.tasks.Go(func() { l.hangUp(c.node.Network.Query(context.Background(), node, l.run)) })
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

func (l *remote) Do(command *peerpb.MemberCommand, done func(error)) {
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

func (l *remote) Disconnect(patience time.Duration) {
	l.outbox.close()
	select {
	case <-l.ended:
	case <-time.After(patience):
	}
}

func (l *remote) run(ctx context.Context, c *connect.Client) error {
	stream, err := peerpbconnect.NewGroupServiceClient(c).Attend(ctx)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer stream.Close()
	defer sending.Wait()
	defer l.outbox.close()
	_ = stream.SendHeaders() // Receive tells why it failed.
	sending.Go(func() {
		if l.outbox.drain(stream.Send) == nil {
			_ = stream.CloseSend()
		}
	})
	for {
		event, err := stream.Receive()
		if err != nil {
			return err
		}
		if news := newsOf(event); news != nil {
			l.hear(news)
		} else if done := l.take(event.GetReply()); done != nil {
			done(errorOf(event))
		}
	}
}

func (l *remote) take(id uint64) func(error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	done := l.pending[id]
	delete(l.pending, id)
	return done
}

// hangUp ends what waits on a stream that has ended.
func (l *remote) hangUp(cause error) {
	defer close(l.ended)
	l.mu.Lock()
	pending := l.pending
	l.pending, l.broken = nil, errNoCoordinator
	l.mu.Unlock()
	l.hear(consumergroup.Dismissed{Cause: errs.Unavailable.New("the groups' coordinator is out of reach; join again: %v", cause)})
	for _, done := range pending {
		done(errs.OutcomeUnknown.New("the command may or may not have been carried out: %v", cause))
	}
}

// Service returns the coordinator as peer.proto describes it.
func (c *Coordinator) Service() peerpbconnect.GroupServiceHandler { return service{c} }

type service struct{ coordinator *Coordinator }

func (s service) Attend(ctx context.Context, stream peerpbconnect.GroupServiceAttendServerStream) error {
	command, err := stream.Receive()
	if err != nil {
		return err
	}
	// The other broker reads without pause, and if it falls silent the stream ends.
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
			events.put(replyOf(id, err))
		}
	}

	line, refusal := s.coordinator.joinHere(ctx, command.GetJoin(), func(news consumergroup.News) { events.put(eventOf(news)) })
	if reply(command.GetId())(refusal); refusal == nil {
		defer line.Disconnect(0)
		for command, err = stream.Receive(); err == nil; command, err = stream.Receive() {
			line.Do(command, reply(command.GetId()))
		}
	}
	return nil
}
