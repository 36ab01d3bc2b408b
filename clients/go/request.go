package arus

import (
	"bytes"
	"context"
	"errors"
	"time"
	"unicode/utf8"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

const (
	defaultRequestTimeout = 30 * time.Second
	maxRequestTimeout     = time.Hour
	maxTopicBytes         = 249
)

// Request stores r in r.Topic, and returns the reply that a handler gives to it: see [Client.NewReplyingConsumer]. It waits
// until ctx's deadline, for an hour at most, or for 30 s if ctx has none. The record expires at that time.
//
// It fails at once with ErrUnroutable if r matches no group's binding, and with ErrRequestFailed if a group dead-letters r.
// After an error that matches ErrOutcomeUnknown, such as ErrRequestTimedOut, a handler may have run or may still run.
// Request never sends r again once it may be stored.
func (c *Client) Request(ctx context.Context, r *Record) (reply *Record, err error) {
	if r == nil || r.Topic == "" {
		return nil, ErrInvalidRequest.errorf("a request needs a record with a Topic")
	}
	timeout := defaultRequestTimeout
	if _, given := ctx.Deadline(); given {
		timeout = maxRequestTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.tracer != nil {
		return c.requestTraced(ctx, r)
	}
	return c.request(ctx, r)
}

// request is Request with a context that has a deadline.
func (c *Client) request(ctx context.Context, r *Record) (*Record, error) {
	if !utf8.ValidString(r.Topic) || len(r.Topic) > maxTopicBytes { // It would fail the other calls of its stream.
		return nil, ErrInvalidName.errorf("%.64q is not a topic's name", r.Topic)
	}
	record, err := recordToProto(r)
	if err != nil {
		return nil, err
	}
	if err := c.requireReplies(ctx); err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	timeout := time.Until(deadline)
	var res *arusv1.RequestResponse
	err = c.try(ctx, timeout, func(s *server) (failure *Error) {
		request := &arusv1.RequestRequest{Topic: r.Topic, Form: &arusv1.RequestRequest_Record{Record: record}}
		res, failure = s.requests.call(ctx, &arusv1.Call{Kind: &arusv1.Call_Request{Request: request}})
		if failure == nil {
			s.refreshBrokersIfDue()
		}
		return failure
	})
	switch {
	case err == nil:
		return recordFromProto(res.GetRecord()), nil
	case errors.Is(err, ErrRequestTimedOut), errors.Is(err, ErrOutcomeUnknown) && time.Until(deadline) < time.Millisecond:
		// The broker and the context time out together, and the error is the same whichever is first.
		timedOut := ErrRequestTimedOut.errorf("no reply came within %v; the request may have been handled, or may be in a handler now",
			timeout.Round(10*time.Millisecond))
		timedOut.OutcomeUnknown = true
		return nil, timedOut.causedBy(context.DeadlineExceeded)
	}
	return nil, err
}

// requireReplies fails unless the cluster has request and reply. A cluster never loses a feature, so it asks only until then.
func (c *Client) requireReplies(ctx context.Context) error {
	if c.hasReplies.Load() {
		return nil
	}
	if err := c.Admin().require(ctx, "request-reply", "request and reply"); err != nil {
		return err
	}
	c.hasReplies.Store(true)
	return nil
}

// recordToProto checks the fields that a send uses, and returns a copy of them as a message. A stream may still be
// encoding the message after its call has ended.
func recordToProto(r *Record) (*arusv1.Record, error) {
	if r.TTL != 0 || r.Delay != 0 || !r.DeliverAt.IsZero() {
		return nil, ErrInvalidRequest.errorf("a request or a reply is sent at once and ends at the request's deadline; leave TTL, Delay and DeliverAt unset")
	}
	size, err := measure(r)
	if err != nil {
		return nil, err
	}
	if size > batch.MaxRecordBytes {
		return nil, ErrRecordTooLarge.errorf("the record has %d bytes, and no topic allows over %d; send less", size, batch.MaxRecordBytes)
	}
	m := &arusv1.Record{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Route: r.Route}
	if !r.ProducerTime.IsZero() {
		m.ProducerTimeMs = new(r.ProducerTime.UnixMilli())
	}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, &arusv1.Header{Name: h.Name, Value: bytes.Clone(h.Value), NullValue: h.Null})
	}
	return m, nil
}

func recordFromProto(m *arusv1.Record) *Record {
	r := &Record{Key: m.GetKey(), Value: m.GetValue(), Route: m.GetRoute()}
	if m != nil && m.ProducerTimeMs != nil {
		r.ProducerTime = time.UnixMilli(m.GetProducerTimeMs())
	}
	for _, h := range m.GetHeaders() {
		header := batch.NewRecordHeader(h.GetName(), h.GetValue(), h.GetNullValue())
		r.Headers = append(r.Headers, Header{Name: header.Name, Value: header.Value, Null: header.Value == nil})
	}
	return r
}
