package arus

import (
	"context"
	"errors"
	"fmt"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
)

// A ReplyHandler is a [Handler] that returns the reply to a request. A nil reply is an empty one. An error is retried as
// usual, and reaches the caller once the request is dead-lettered. To fail the request at once, return one from [Reject].
type ReplyHandler func(ctx context.Context, request *Record) (reply *Record, err error)

// NewReplyingConsumer is NewConsumer for a handler that answers [Client.Request].
//
// A record that the handler has handled is committed even if its reply cannot be delivered, as when the caller has gone or
// the record is not a request. That is logged. A reply that is too large dead-letters the request, so its caller learns why.
func (c *Client) NewReplyingConsumer(ctx context.Context, cfg ConsumerConfig, handler ReplyHandler) (*Consumer, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	if handler == nil {
		return nil, errNoHandler()
	}
	if err := c.requireReplies(ctx); err != nil {
		return nil, err
	}
	log := c.log.With("group", cfg.Group)
	return c.NewConsumer(ctx, cfg, func(ctx context.Context, r *Record) error {
		address, source := replyAddress(r), Receipt{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset} // The handler may change r.
		reply, err := handler(ctx, r)
		if err != nil {
			return err
		}
		record, err := replyToProto(reply)
		if err != nil && address != "" {
			return rejectReply(err)
		}
		err = c.replyTo(ctx, address, record)
		if errors.Is(err, ErrRecordTooLarge) {
			return rejectReply(err)
		}
		if err != nil {
			log.Warn("a reply was not delivered", "topic", source.Topic, "partition", source.Partition, "offset", source.Offset, "error", err)
		}
		return nil
	})
}

func rejectReply(why error) error {
	return Reject(fmt.Errorf("the handler's reply cannot be sent: %w", why))
}

// Reply answers a request, for a program that replies outside a [ReplyHandler]. Only a request's first reply reaches its
// caller. Reply fails with ErrCallerGone if nobody waits for one, and with ErrInvalidRequest if the record is not a request.
func (c *Client) Reply(ctx context.Context, request, reply *Record) error {
	record, err := replyToProto(reply)
	if err != nil {
		return err
	}
	if err := c.requireReplies(ctx); err != nil {
		return err
	}
	return c.replyTo(ctx, replyAddress(request), record)
}

func (c *Client) replyTo(ctx context.Context, address string, reply *arusv1.Record) error {
	if address == "" {
		return ErrInvalidRequest.errorf("the record is not a request, since it has no header %s", names.ReplyToHeader)
	}
	req := &arusv1.ReplyRequest{ReplyTo: address, Form: &arusv1.ReplyRequest_Record{Record: reply}}
	return c.try(ctx, defaultCallWait, func(s *server) *Error {
		_, failure := s.replies.call(ctx, &arusv1.Call{Kind: &arusv1.Call_Reply{Reply: req}})
		if failure != nil {
			return failure.asRepeatable()
		}
		return nil
	})
}

func replyToProto(reply *Record) (*arusv1.Record, error) {
	if reply == nil {
		return new(arusv1.Record), nil
	}
	return recordToProto(reply)
}

// replyAddress returns where a request's reply goes, or "" if the record is not a request. Any producer can set the header,
// so it is cut to a size and a form that a call can carry.
func replyAddress(request *Record) string {
	const maxBytes = 256
	if request == nil {
		return ""
	}
	address := headerCarrier{request}.Get(names.ReplyToHeader)
	return strings.ToValidUTF8(address[:min(len(address), maxBytes)], "?")
}
