package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/arusmq/arus/internal/errs"
)

// errorCodes has Kafka's error for each reason, in one kind of request.
type errorCodes map[errs.Reason]*kerr.Error

// usualCodes are those of a request about topics or partitions. Any reason that is not listed is an unknown server error.
var usualCodes = errorCodes{
	// A client that gets this one refreshes its metadata and tries again.
	errs.Unavailable: kerr.NotLeaderForPartition,
	errs.Draining:    kerr.NotLeaderForPartition,
	errs.Overloaded:  kerr.NotLeaderForPartition,
	// The client reconnects, or authenticates again, before it tries again.
	errs.TokenExpired: kerr.NotLeaderForPartition,

	errs.OutcomeUnknown:  kerr.RequestTimedOut,
	errs.InvalidRequest:  kerr.InvalidRequest,
	errs.InvalidName:     kerr.InvalidTopicException,
	errs.LimitExceeded:   kerr.PolicyViolation,
	errs.UpgradeRequired: kerr.UnsupportedVersion,
	errs.Forbidden:       kerr.TopicAuthorizationFailed,
	errs.Unauthenticated: kerr.TopicAuthorizationFailed,

	errs.DiskFull:      kerr.KafkaStorageError,
	errs.TopicFull:     kerr.KafkaStorageError,
	errs.StorageFailed: kerr.KafkaStorageError,

	errs.TopicNotFound:     kerr.UnknownTopicOrPartition,
	errs.PartitionNotFound: kerr.UnknownTopicOrPartition,
	errs.TopicExists:       kerr.TopicAlreadyExists,
	errs.OffsetOutOfRange:  kerr.OffsetOutOfRange,
}

// of returns Kafka's code for an error, which is 0 for nil. A *kerr.Error in the error's chain comes first, then these
// codes, and then the usual ones.
func (codes errorCodes) of(err error) int16 {
	if err == nil {
		return 0
	}
	if exact, ok := errors.AsType[*kerr.Error](err); ok {
		return exact.Code
	}
	reason := reasonOf(err)
	for _, table := range []errorCodes{codes, usualCodes} {
		if code := table[reason]; code != nil {
			return code.Code
		}
	}
	return kerr.UnknownServerError.Code
}

var errInternal = errs.Internal.New("the broker failed to serve the request; its log has the cause")

// reasonOf counts the end of a request's context as Unavailable.
func reasonOf(err error) errs.Reason {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return errs.Unavailable
	}
	return errs.From(err).Reason
}

// as returns err with the code that Kafka's clients get for it. err should come from errs, for its reason and message.
func as(code *kerr.Error, err error) error { return errors.Join(err, code) }

// refusal returns the code and the message that a response has for an error, and counts the error. Both are zero for nil.
// The cause of an internal error goes to the log, and not to the client.
func (c *conn) refusal(codes errorCodes, err error) (code int16, message *string) {
	if err == nil {
		return 0, nil
	}
	c.server.Meter.CallFailed(reasonOf(err))
	return c.explain(codes, err)
}

// code is refusal for a response that has no message.
func (c *conn) code(codes errorCodes, err error) int16 {
	code, _ := c.refusal(codes, err)
	return code
}

// explain is refusal for an error that is counted already.
func (c *conn) explain(codes errorCodes, err error) (code int16, message *string) {
	code = codes.of(err)
	if code == kerr.UnknownServerError.Code && reasonOf(err) == errs.Internal {
		c.server.Logger.Error("a Kafka request failed", "from", c.socket.RemoteAddr().String(), "error", err)
		return code, new(errInternal.Error())
	}
	return code, new(errs.ToProto(err).GetMessage())
}
