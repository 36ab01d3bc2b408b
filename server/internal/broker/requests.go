package broker

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/requestreply"
)

const (
	// DefaultRequestTimeout is the timeout of a request that gives none.
	DefaultRequestTimeout = 30 * time.Second
	maxRequestTimeout     = time.Hour
)

// A Request is a record that asks for a reply.
type Request struct {
	Topic   string
	Record  batch.Record
	Timeout time.Duration
	// Memory is what the reply is charged to.
	Memory requestreply.Memory
}

// A SentRequest is a request whose outcome is still to come. It does not keep the request's record.
type SentRequest struct {
	broker          *Broker
	caller          *requestreply.Caller
	taken, deadline time.Time
}

// SendRequest gives a request its reply address, and begins to store it. If it fails, the request is not stored.
// Otherwise the caller must Await the result.
func (b *Broker) SendRequest(ctx context.Context, request Request) (SentRequest, error) {
	if err := auth.CallerOf(ctx).OnTopic(auth.Produce, request.Topic); err != nil {
		return SentRequest{}, err
	}
	if err := b.node.Require(feature.Release2, "a request"); err != nil {
		return SentRequest{}, err
	}
	if err := request.check(); err != nil {
		return SentRequest{}, err
	}
	sent := SentRequest{broker: b, taken: time.Now()}
	ctx, cancel := context.WithDeadline(ctx, sent.taken.Add(request.Timeout))
	defer cancel()
	sent.deadline, _ = ctx.Deadline()

	producer, err := b.NewProducer(ctx)
	if err != nil {
		return SentRequest{}, err
	}
	topic, err := b.writableTopic(ctx, request.Topic, "")
	if err != nil && ctx.Err() != nil {
		return SentRequest{}, interrupted(ctx)
	}
	if err != nil {
		return SentRequest{}, err
	}
	caller, err := b.callers.Add(request.Memory, int(topic.GetConfig().GetMaxRecordBytes()))
	if err != nil {
		return SentRequest{}, err
	}
	sent.caller = caller
	convert := func(topic *arusv1.Topic) (batch.Frame, batch.Times, error) {
		record := withReplyHeaders(request.Record, caller.Address, time.Until(sent.deadline))
		return batch.CheckWithTimes(batch.New(batch.Header{}, record), int(topic.GetConfig().GetMaxRecordBytes()))
	}
	producer.Send(ctx, Send{Topic: request.Topic, Mandatory: true, Convert: convert}, func(outcomes []Outcome) {
		failure := outcomes[0]
		if len(failure.Unroutable) > 0 {
			failure.Err = errs.Unroutable.New("the request matches no group's binding to topic %q, so nobody would reply; "+
				"`arus group list` shows the bindings", topic.GetName())
		}
		if failure.Err != nil {
			caller.End(failure.Err)
		}
	})
	return sent, nil
}

// brokersHeaders are the headers that decide where a request's reply goes, and when the request is delivered and expires.
var brokersHeaders = []string{names.ReplyToHeader, names.TTLHeader, names.DelayHeader, names.DeliverAtHeader}

func (r Request) check() error {
	if r.Timeout < time.Millisecond || r.Timeout > maxRequestTimeout {
		return errs.InvalidRequest.New("a request's timeout is from 1ms to 1h, not %v", r.Timeout)
	}
	for _, h := range r.Record.Headers {
		if slices.Contains(brokersHeaders, h.Name) {
			return errs.InvalidRequest.New("a request cannot have the header %s: the broker gives it its reply address, "+
				"stores it at once, and expires it at its deadline", h.Name)
		}
	}
	return nil
}

// withReplyHeaders returns the record to store for a request. Its time to live is rounded up, so that the request does not
// expire while its caller waits.
func withReplyHeaders(r batch.Record, address string, timeLeft time.Duration) batch.Record {
	ttl := max(timeLeft.Milliseconds(), 0) + 2 // The append time that it counts from is rounded down too.
	r.Headers = append(slices.Clip(r.Headers),
		batch.RecordHeader{Name: names.ReplyToHeader, Value: []byte(address)},
		batch.RecordHeader{Name: names.TTLHeader, Value: strconv.AppendInt(nil, ttl, 10)})
	return r
}

// Await returns the request's reply, or why there is none. It returns by the request's deadline.
func (s SentRequest) Await(ctx context.Context) (batch.Record, error) {
	ctx, cancel := context.WithDeadline(ctx, s.deadline)
	defer cancel()
	select {
	case <-s.caller.Done():
	case <-ctx.Done():
		s.Abandon()
	}
	reply, err := s.caller.Outcome()
	if err == nil {
		s.broker.meter.Replied(time.Since(s.taken))
	}
	// A request's expiry comes just after its deadline, and may be reported before this goroutine has run.
	if errors.Is(err, errs.RequestFailed) && !time.Now().Before(s.deadline) {
		err = s.gaveUp()
	}
	return reply, err
}

// Abandon ends the wait of a caller that has gone. It does not block.
func (s SentRequest) Abandon() { s.caller.End(s.gaveUp()) }

// gaveUp returns the error of a request whose wait has ended with no outcome.
func (s SentRequest) gaveUp() error {
	if time.Now().Before(s.deadline) {
		return errs.OutcomeUnknown.New("the call ended before a reply came; the request may have been handled, or may still be")
	}
	return errs.RequestTimedOut.New("no reply came within %v; the request may have been handled, or may be in a handler now",
		s.deadline.Sub(s.taken).Round(time.Millisecond))
}

// Reply sends a reply to the caller at an address, on whichever broker it waits. Only those who can read the request know
// the address, so a consume grant on any group is enough. A draining broker still takes replies.
func (b *Broker) Reply(ctx context.Context, address string, reply batch.Record) error {
	if err := auth.CallerOf(ctx).OnSomeGroup(auth.Consume); err != nil {
		return err
	}
	if err := b.node.Require(feature.Release2, "a reply"); err != nil {
		return err
	}
	switch {
	case len(reply.Headers) > batch.MaxHeaders:
		return errs.InvalidRequest.New("the reply has %d headers; use at most %d", len(reply.Headers), batch.MaxHeaders)
	case len(reply.Route) > batch.MaxRouteBytes:
		return errs.InvalidRequest.New("the reply's route has %d bytes; use at most %d", len(reply.Route), batch.MaxRouteBytes)
	case reply.Size() > batch.MaxRecordBytes:
		return errs.RecordTooLarge.New("the reply has %d bytes, and no topic allows over %d; send less", reply.Size(), batch.MaxRecordBytes)
	}
	return b.callers.Reply(ctx, address, reply)
}

// AdmitCalls admits a stream of requests or replies, each of which is then checked by itself. It returns a context that ends
// when the broker has drained, and takes neither any more.
func (b *Broker) AdmitCalls(ctx context.Context) (open context.Context, _ error) {
	caller := auth.CallerOf(ctx)
	if err := caller.OnSomeTopic(auth.Produce); err != nil && caller.OnSomeGroup(auth.Consume) != nil {
		return nil, err
	}
	open = b.callers.Open()
	if open.Err() != nil {
		return nil, ErrDraining
	}
	return open, nil
}
