package arus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// A Reason is the stable name of a kind of failure, the same in every language.
// Test for one with errors.Is(err, arus.ErrTopicNotFound).
type Reason string

func (r Reason) Error() string { return string(r) }

// The reasons that a program may want to act on. A broker can give others.
const (
	// ErrOutcomeUnknown matches every error after which the record might have been stored, or the change made, whatever
	// the error's own reason. After any other error but ErrRequestFailed, nothing was stored or changed.
	ErrOutcomeUnknown Reason = "OUTCOME_UNKNOWN"
	// ErrClosed means that the client, producer, consumer, reader or table was closed.
	ErrClosed Reason = "CLOSED"
	// ErrDeliveryTimeout means that a record, or one before it in its partition, was not
	// confirmed within the producer's DeliveryTimeout.
	ErrDeliveryTimeout Reason = "DELIVERY_TIMEOUT"
	// ErrUnavailable means that no broker could be reached, or serve the call just now.
	ErrUnavailable Reason = "UNAVAILABLE"

	ErrInternal       Reason = "INTERNAL"        // a fault in the broker
	ErrInvalidRequest Reason = "INVALID_REQUEST" // a setting or a field is missing or out of range
	ErrInvalidName    Reason = "INVALID_NAME"    // a name breaks the naming rules, or is reserved
	ErrLimitExceeded  Reason = "LIMIT_EXCEEDED"  // the request would pass a limit of the broker, or a table its MaxBytes
	ErrDiskFull       Reason = "DISK_FULL"       // free space is below the broker's reserve
	ErrStorageFailed  Reason = "STORAGE_FAILED"  // stored data is damaged or cannot be written

	ErrUpgradeRequired Reason = "UPGRADE_REQUIRED" // not every broker of the cluster has the feature yet

	ErrUnauthenticated Reason = "UNAUTHENTICATED" // the token or certificate is missing, or not one that the broker knows
	ErrTokenExpired    Reason = "TOKEN_EXPIRED"   // the token or certificate has expired, and was not renewed in time
	ErrForbidden       Reason = "FORBIDDEN"       // the caller may not do that
	ErrOverloaded      Reason = "OVERLOADED"      // the broker is at its limit of connections, streams or memory

	ErrTopicNotFound     Reason = "TOPIC_NOT_FOUND"     // there is no such topic, or it was made again
	ErrTopicExists       Reason = "TOPIC_EXISTS"        // the topic's name is taken
	ErrPartitionNotFound Reason = "PARTITION_NOT_FOUND" // the topic has no such partition
	ErrOffsetOutOfRange  Reason = "OFFSET_OUT_OF_RANGE" // the offset is not in the partition
	ErrTopicFull         Reason = "TOPIC_FULL"          // a partition of an until-acked topic is at its size limit
	ErrUnroutable        Reason = "UNROUTABLE"          // a mandatory record matches no group's binding
	ErrRecordTooLarge    Reason = "RECORD_TOO_LARGE"    // the record is over the topic's limit

	ErrGroupNotFound  Reason = "GROUP_NOT_FOUND" // there is no such group
	ErrGroupExists    Reason = "GROUP_EXISTS"    // the group's name is taken
	ErrGroupInUse     Reason = "GROUP_IN_USE"    // the group has connected members
	ErrModeMismatch   Reason = "MODE_MISMATCH"   // the group is not of the mode that the consumer or the call expects
	ErrNotAssigned    Reason = "NOT_ASSIGNED"    // the consumer does not hold that partition
	ErrMemberReplaced Reason = "MEMBER_REPLACED" // another consumer joined with the same member id

	ErrTransactionAborted   Reason = "TRANSACTION_ABORTED"   // no reader will get the transaction's records
	ErrTransactionCommitted Reason = "TRANSACTION_COMMITTED" // the transaction has committed, so it cannot be aborted
	ErrTransactionEnded     Reason = "TRANSACTION_ENDED"     // the transaction takes no more records
	ErrProducerFenced       Reason = "PRODUCER_FENCED"       // the producer's name was opened again, or deleted

	ErrRequestFailed   Reason = "REQUEST_FAILED"    // a group has dead-lettered the request; the message has the handler's error
	ErrRequestTimedOut Reason = "REQUEST_TIMED_OUT" // no reply came before the deadline; the outcome is unknown
	ErrCallerGone      Reason = "CALLER_GONE"       // nobody waits for the reply
)

// Reasons that the library deals with by itself.
const (
	errDraining            Reason = "DRAINING"
	errStalePartitionCount Reason = "STALE_PARTITION_COUNT"
	errBatchMalformed      Reason = "BATCH_MALFORMED"
	errSequenceGap         Reason = "SEQUENCE_GAP"
	errUnknownProducer     Reason = "UNKNOWN_PRODUCER"
	errEarlierBatchFailed  Reason = "EARLIER_BATCH_FAILED"
	errStaleEpoch          Reason = "STALE_EPOCH"
	errCommitBehind        Reason = "COMMIT_BEHIND"
	errSessionNotFound     Reason = "SESSION_NOT_FOUND"
	errMemberEvicted       Reason = "MEMBER_EVICTED"
)

// errDrainNotice is the cause when a stream ends because its broker said that it is shutting down.
var errDrainNotice = errors.New("the broker is draining")

// An Error is a failure that the broker or this library reports. A call that
// ends with its context returns an error that matches the context's instead.
type Error struct {
	// Reason is what went wrong, for programs.
	Reason Reason
	// Message is the cause and the next step, for people.
	Message string
	// Retryable reports whether the same call may succeed later.
	Retryable bool
	// OutcomeUnknown reports whether the record might be stored, or the change made, despite the error. Repeating the
	// call might then do it twice.
	OutcomeUnknown bool

	cause  error
	unsent bool // the request never left
}

func (e *Error) Error() string { return e.Message }

// Is reports whether target is e's reason, or ErrOutcomeUnknown while its outcome is unknown.
func (e *Error) Is(target error) bool {
	return target == e.Reason || e.OutcomeUnknown && target == ErrOutcomeUnknown
}

// Unwrap returns the error of the network, the context or the token's source, if one caused e. If a record timed out
// because the broker had no room for it, Unwrap returns ErrTopicFull, ErrDiskFull or ErrOverloaded. If a
// transaction was aborted, it returns why.
func (e *Error) Unwrap() error { return e.cause }

func (r Reason) errorf(format string, args ...any) *Error {
	retryable := r == ErrUnavailable || r == ErrDeliveryTimeout || r == ErrTokenExpired
	return &Error{Reason: r, Message: fmt.Sprintf(format, args...), Retryable: retryable}
}

// causedBy sets e's cause, unless that is io.EOF. From a Reader, io.EOF must mean only the end of the records.
func (e *Error) causedBy(cause error) *Error {
	if !errors.Is(cause, io.EOF) {
		e.cause = cause
	}
	return e
}

// inDoubt returns a copy of e that says that the outcome is unknown.
func (e *Error) inDoubt() *Error {
	doubt := *e
	if !e.OutcomeUnknown {
		doubt.OutcomeUnknown = true
		doubt.Message += doubtSuffix
	}
	return &doubt
}

const doubtSuffix = "; it may or may not have taken effect"

// withoutDoubt returns a copy of e that does not say that the outcome is unknown.
func (e *Error) withoutDoubt() *Error {
	sure := *e
	sure.Message = strings.TrimSuffix(e.Message, doubtSuffix)
	if errors.Is(e.cause, ErrOutcomeUnknown) {
		sure.cause = nil
	}
	return sure.asRepeatable()
}

// wantsRoom reports whether e lasts until consumers or an operator free some space.
func (e *Error) wantsRoom() bool { return e.Reason == ErrTopicFull || e.Reason == ErrDiskFull }

// wantsCredentials reports whether e lasts until the client has another token or certificate.
func (e *Error) wantsCredentials() bool {
	return e.Reason == ErrTokenExpired || e.Reason == ErrUnauthenticated
}

// isRefusal reports whether the broker refused the caller itself, whatever the request was.
func (e *Error) isRefusal() bool {
	return e.wantsCredentials() || e.Reason == ErrForbidden || e.Reason == ErrOverloaded
}

// asRepeatable adjusts e for a call that is safe to repeat, where an unknown outcome does not matter.
func (e *Error) asRepeatable() *Error {
	e.OutcomeUnknown = false
	if e.Reason == ErrOutcomeUnknown {
		e.Reason = ErrUnavailable
	}
	return e
}

// interrupted is the error of a call whose context ended after its request was under way.
func interrupted(ctx context.Context) *Error {
	return ErrOutcomeUnknown.errorf("stopped waiting for the broker: %v", ctx.Err()).causedBy(ctx.Err()).inDoubt()
}

// fromCatalogue converts an error of package errs, which the broker shares, to an *Error. It returns nil for nil.
func fromCatalogue(err error) error {
	if err == nil {
		return nil
	}
	return convert(errs.From(err))
}

func fromProto(m *arusv1.Error) *Error {
	if m == nil {
		return nil
	}
	return convert(errs.From(errs.FromProto(m)))
}

func convert(e *errs.Error) *Error {
	return &Error{
		Reason:         Reason(e.Reason.Error()),
		Message:        e.Message,
		Retryable:      e.Retryable,
		OutcomeUnknown: e.Reason == errs.OutcomeUnknown,
	}
}

// isTransient reports whether a new stream may succeed after err ended the last one.
func isTransient(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && (e.Retryable || e.Reason == ErrInternal)
}
