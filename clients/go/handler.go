package arus

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// maxErrorBytes is how much of a handler's error message the broker stores.
const maxErrorBytes = 1024

// A Handler processes one record. Returning nil commits or acknowledges the record. An error or a panic uses one of the
// record's attempts: it is delivered again after the group's backoff, and after the last attempt it is dead-lettered.
// Meanwhile its partition waits, or in a queue group only the later records of its key. To choose another outcome,
// return an error from [Reject], [RetryAfter] or [Stop]. Such an error can be wrapped.
//
// ctx ends if the consumer no longer holds the partition or the record, or if Close runs out of time. An error returned
// after that uses no attempt.
type Handler func(ctx context.Context, r *Record) error

// Reject returns an error that dead-letters the record at once.
func Reject(err error) error { return &handlerError{err: err, reject: true} }

// RetryAfter returns an error that uses an attempt, and has the record retried after delay instead of the group's
// backoff. If delay is zero or negative, as time.Until returns for a past time, the retry is immediate.
func RetryAfter(err error, delay time.Duration) error {
	return &handlerError{err: err, delay: durationpb.New(max(delay, 0))}
}

// Stop returns an error that closes the consumer, and neither commits the record
// nor uses an attempt. The consumer's Err returns err, which may be nil.
func Stop(err error) error { return &handlerError{err: err, stop: true} }

// A handlerError is a handler's error together with what the consumer should do about it.
type handlerError struct {
	err          error
	reject, stop bool
	delay        *durationpb.Duration
}

func (v *handlerError) Error() string {
	if v.err == nil {
		return "the handler gave no reason"
	}
	return v.err.Error()
}

func (v *handlerError) Unwrap() error { return v.err }

func asHandlerError(err error) *handlerError {
	if v, ok := errors.AsType[*handlerError](err); ok {
		return v
	}
	return &handlerError{err: err}
}

func newFail(epoch uint64, offset int64, err error) *arusv1.Fail {
	v, text := asHandlerError(err), strings.ToValidUTF8(err.Error(), "\uFFFD")
	text = strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "") // The cut may split a character.
	return &arusv1.Fail{Epoch: epoch, Offset: offset, Error: text, Reject: v.reject, Delay: v.delay}
}

// recoverHandler, when deferred, turns a handler's panic into its error.
func (c *Consumer) recoverHandler(err *error) {
	if v := recover(); v != nil {
		c.log.Error("the handler panicked", "panic", v, "stack", string(debug.Stack()))
		*err = fmt.Errorf("panic: %v", v)
	}
}

func (c *Consumer) logFailure(r *Record, fail *arusv1.Fail) {
	c.log.Warn("a record failed", "topic", r.Topic, "partition", r.Partition, "offset", r.Offset, "attempt", r.Attempt, "error", fail.GetError())
}
