package connect

import (
	"context"
	"errors"
	"io"
	"sync"

	"connectrpc.com/connect/v2"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/budget"
)

// Consume is a session with its commands on the same stream. One goroutine
// always reads them, whether or not the client reads its events.
func (b brokerService) Consume(ctx context.Context, stream arusv1connect.BrokerServiceConsumeServerStream) error {
	first, err := stream.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	session, err := b.Consumers.Open(ctx, consumerOf(ctx), first.GetOpen())
	if err != nil {
		return err
	}
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer exchangeOf(ctx).stopReceiving()
	receiving.Go(func() {
		if err := receiveCommands(stream, session, first.GetCommands()); errors.Is(err, io.EOF) {
			session.NoMoreCommands()
		} else {
			session.End(err)
		}
	})
	return b.run(ctx, session, func(e *arusv1.Event) error { return stream.Send(&arusv1.ConsumeResponse{Event: e}) })
}

func receiveCommands(stream arusv1connect.BrokerServiceConsumeServerStream, session *delivery.Session, commands []*arusv1.Command) error {
	for {
		if err := checkCommands(commands); err != nil {
			return err
		}
		for _, command := range commands {
			session.DoAndReply(command)
		}
		req, err := stream.Receive()
		if err != nil {
			return err
		}
		if req.GetOpen() != nil {
			return errs.InvalidRequest.New("only the first request of a stream may have open")
		}
		commands = req.GetCommands()
	}
}

// Subscribe is a session whose commands come through Control.
func (b brokerService) Subscribe(ctx context.Context, req *arusv1.SubscribeRequest, stream arusv1connect.BrokerServiceSubscribeServerStream) error {
	session, err := b.Consumers.Open(ctx, consumerOf(ctx), req.GetOpen())
	if err != nil {
		return err
	}
	return b.run(ctx, session, func(e *arusv1.Event) error { return stream.Send(&arusv1.SubscribeResponse{Event: e}) })
}

// Control gives commands to a session, on whichever broker has it.
func (b brokerService) Control(ctx context.Context, req *arusv1.ControlRequest) (res *arusv1.ControlResponse, err error) {
	if err := checkCommands(req.GetCommands()); err != nil {
		return nil, err
	}
	commands := &peerpb.Commands{Request: req, Principal: auth.CallerOf(ctx).Name}
	node := delivery.NodeOf(req.GetSessionId())
	if !b.Node.Catalog.Broker(node).Joined() && !b.Node.Network.Live(node) {
		node = b.Node.ID() // It says that there is no such session.
	}
	err = b.Node.To(ctx, node, cluster.Relay{
		Mutates: true,
		Local: func(context.Context) (err error) {
			res, err = control(b.Consumers, commands)
			return err
		},
		Remote: func(ctx context.Context, c *connect.Client) (err error) {
			res, err = peerpbconnect.NewSessionServiceClient(c).Control(ctx, commands)
			return err
		},
	})
	return res, err
}

// control gives commands to one of this broker's sessions, and waits for them all.
func control(hub *delivery.Hub, commands *peerpb.Commands) (*arusv1.ControlResponse, error) {
	req := commands.GetRequest()
	session, err := hub.Session(req.GetSessionId(), commands.GetPrincipal())
	if err != nil {
		return nil, err
	}
	replies := make([]*arusv1.Reply, len(req.GetCommands()))
	var pending sync.WaitGroup
	pending.Add(len(replies))
	for i, command := range req.GetCommands() {
		session.Do(command, func(err error) {
			replies[i] = &arusv1.Reply{Id: command.GetId(), Error: errs.ToProto(err)}
			pending.Done()
		})
	}
	pending.Wait()
	return &arusv1.ControlResponse{Replies: replies}, nil
}

func checkCommands(commands []*arusv1.Command) error {
	if len(commands) > delivery.MaxCommands {
		return errs.LimitExceeded.New("a request has at most %d commands, not %d", delivery.MaxCommands, len(commands))
	}
	return nil
}

// run sends a session's events. When it ends, a client that is not reading cannot keep the stream open.
func (b brokerService) run(ctx context.Context, session *delivery.Session, send func(*arusv1.Event) error) error {
	defer budget.ConnOf(ctx).AddConsumer()()
	context.AfterFunc(session.Context(), func() { exchangeOf(ctx).finishSending(session.Linger()) })
	exchange := exchangeOf(ctx)
	return session.Run(func(e *arusv1.Event, more bool) error {
		exchange.skipFlush = more
		defer func() { exchange.skipFlush = false }()
		if d := e.GetDelivery(); d != nil {
			b.countBatches(d.GetTopic(), wire.Batches(d))
		}
		return send(e)
	})
}

// consumerOf returns a call's caller, with the call's share of memory.
func consumerOf(ctx context.Context) delivery.Caller {
	caller := auth.CallerOf(ctx)
	return delivery.Caller{Principal: caller.Name, Access: caller, Memory: budget.ClaimOf(ctx)}
}
