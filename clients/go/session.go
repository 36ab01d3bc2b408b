package arus

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

// maxCommands is the most commands that a request may have.
const maxCommands = 4096

// A session is an open Consume stream, of a consumer or of a reader.
type session struct {
	*link
	opened   *arusv1.Opened
	assigned []*arusv1.Assignment // the partitions that the session was given when it opened
	held     []*arusv1.Offsets    // the records that a queue's member still held when the session opened

	sending sync.Mutex
	stream  arusv1connect.BrokerServiceConsumeClientStream
}

// openSession opens a session on any server. ctx bounds only the opening.
func (c *Client) openSession(ctx context.Context, wait time.Duration, open *arusv1.Open) (s *session, err error) {
	err = c.try(ctx, wait, func(server *server) *Error {
		l, failure := server.dial(ctx)
		if failure != nil {
			return failure
		}
		defer context.AfterFunc(ctx, l.close)()
		s = &session{link: l}
		if failure = s.start(open); failure != nil {
			l.close()
			return failure.asRepeatable()
		}
		l.expectHeartbeats()
		go l.keepBrokersFresh(func(uint64) {})
		return nil
	})
	return s, err
}

// reopenSession opens a session in place of one that broke. It gives up only
// when ctx ends or the broker refuses for good.
func (c *Client) reopenSession(ctx context.Context, pause *backoff, open *arusv1.Open) (*session, error) {
	for warned := false; ctx.Err() == nil; pause.wait(ctx) {
		s, err := c.openSession(ctx, 0, open)
		if ctx.Err() != nil && err != nil {
			break
		}
		if !isTransient(err) {
			return s, err
		}
		level := slog.LevelDebug
		if !warned && errors.As(err, new(handshakeError)) { // Warn once, since a failed TLS handshake is unlikely to fix itself.
			level, warned = slog.LevelWarn, true
		}
		c.log.Log(ctx, level, "cannot reconnect yet", "error", err)
	}
	return nil, context.Cause(ctx)
}

// start sends open, and waits for the events that every session begins with.
func (s *session) start(open *arusv1.Open) *Error {
	var err error
	if s.stream, err = s.broker().Consume(context.Background()); err != nil {
		return s.explain(err)
	}
	if join := open.GetJoin(); join != nil {
		join.AttemptTimeUs = time.Now().UnixMicro()
	}
	_ = s.stream.Send(&arusv1.ConsumeRequest{Open: open}) // receive tells why it failed.
	for {
		event, failure := s.receive()
		switch {
		case failure != nil:
			return failure
		case event.GetOpened() != nil:
			s.opened = event.GetOpened()
		case event.GetAssigned() != nil:
			s.assigned, s.held = event.GetAssigned().GetAssignments(), event.GetAssigned().GetHeld()
			return nil
		}
	}
}

func (s *session) receive() (*arusv1.Event, *Error) {
	res, err := s.stream.Receive()
	if err != nil {
		return nil, s.explain(err)
	}
	return res.GetEvent(), nil
}

// send sends commands. It ignores errors, because sending fails only if the stream has ended, which receive then
// reports.
func (s *session) send(commands ...*arusv1.Command) {
	s.sending.Lock()
	defer s.sending.Unlock()
	for chunk := range slices.Chunk(commands, maxCommands) {
		_ = s.stream.Send(&arusv1.ConsumeRequest{Commands: chunk})
	}
}

func creditCommand(m *arusv1.Delivery) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Credit{Credit: &arusv1.Credit{Epoch: m.GetEpoch(), Bytes: m.GetBytes()}}}
}

func pauseCommand(tp TopicPartition) *arusv1.Command {
	return &arusv1.Command{Kind: &arusv1.Command_Pause{Pause: &arusv1.Pause{Topic: tp.Topic, Partition: tp.Partition}}}
}

func partitionOf(a *arusv1.Assignment) TopicPartition {
	return TopicPartition{Topic: a.GetTopic(), Partition: a.GetPartition()}
}
