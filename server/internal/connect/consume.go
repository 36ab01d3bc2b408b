package connect

import (
	"context"
	"errors"
	"io"
	"sync"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/budget"
)

// Consume is a session with its commands on the same stream. One goroutine
// always reads them, whether or not the client reads its events.
func (s brokerService) Consume(ctx context.Context, stream arusv1connect.BrokerServiceConsumeServerStream) error {
	first, err := stream.Receive()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	session, err := s.broker.OpenSession(ctx, budget.ClaimOf(ctx), first.GetOpen())
	if err != nil {
		return err
	}
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer exchangeOf(ctx).stopReceiving()
	receiving.Go(func() {
		err := receiveCommands(stream, session, first.GetCommands())
		if errors.Is(err, io.EOF) {
			session.NoMoreCommands()
		} else {
			session.End(err)
		}
	})
	return sendEvents(ctx, session, func(e *arusv1.Event) error { return stream.Send(&arusv1.ConsumeResponse{Event: e}) })
}

func receiveCommands(stream arusv1connect.BrokerServiceConsumeServerStream, session broker.Session, commands []*arusv1.Command) error {
	for {
		if err := session.Submit(commands); err != nil {
			return err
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
func (s brokerService) Subscribe(ctx context.Context, req *arusv1.SubscribeRequest, stream arusv1connect.BrokerServiceSubscribeServerStream) error {
	session, err := s.broker.OpenSession(ctx, budget.ClaimOf(ctx), req.GetOpen())
	if err != nil {
		return err
	}
	return sendEvents(ctx, session, func(e *arusv1.Event) error { return stream.Send(&arusv1.SubscribeResponse{Event: e}) })
}

func (s brokerService) Control(ctx context.Context, req *arusv1.ControlRequest) (*arusv1.ControlResponse, error) {
	replies, err := s.broker.Control(ctx, req.GetSessionId(), req.GetCommands())
	return &arusv1.ControlResponse{Replies: replies}, err
}

// sendEvents runs a session. When it ends, a client that is not reading cannot keep the stream open.
func sendEvents(ctx context.Context, session broker.Session, send func(*arusv1.Event) error) error {
	defer budget.ConnOf(ctx).AddConsumer()()
	exchange := exchangeOf(ctx)
	context.AfterFunc(session.Context(), func() { exchange.finishSending(session.Linger()) })
	return session.Run(func(e *arusv1.Event, more bool) error {
		exchange.skipFlush = more
		defer func() { exchange.skipFlush = false }()
		return send(e)
	})
}
