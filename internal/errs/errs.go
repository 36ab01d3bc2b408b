// Package errs owns the error catalogue. Every failure that crosses the API has a stable reason, which fixes its
// Connect code and whether to retry, and a message that names the cause and the next step. Of this module it calls only
// gen.
package errs

import (
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// A Reason is a kind of failure. Test for one with errors.Is(err, errs.DiskFull).
type Reason arusv1.Reason

// The reasons, as error.proto describes them.
const (
	Internal        = Reason(arusv1.Reason_REASON_INTERNAL)
	Unavailable     = Reason(arusv1.Reason_REASON_UNAVAILABLE)
	Draining        = Reason(arusv1.Reason_REASON_DRAINING)
	OutcomeUnknown  = Reason(arusv1.Reason_REASON_OUTCOME_UNKNOWN)
	InvalidRequest  = Reason(arusv1.Reason_REASON_INVALID_REQUEST)
	InvalidName     = Reason(arusv1.Reason_REASON_INVALID_NAME)
	LimitExceeded   = Reason(arusv1.Reason_REASON_LIMIT_EXCEEDED)
	DiskFull        = Reason(arusv1.Reason_REASON_DISK_FULL)
	StorageFailed   = Reason(arusv1.Reason_REASON_STORAGE_FAILED)
	Forbidden       = Reason(arusv1.Reason_REASON_FORBIDDEN)
	Unauthenticated = Reason(arusv1.Reason_REASON_UNAUTHENTICATED)
	TokenExpired    = Reason(arusv1.Reason_REASON_TOKEN_EXPIRED)
	Overloaded      = Reason(arusv1.Reason_REASON_OVERLOADED)
	UpgradeRequired = Reason(arusv1.Reason_REASON_UPGRADE_REQUIRED)

	TopicNotFound     = Reason(arusv1.Reason_REASON_TOPIC_NOT_FOUND)
	TopicExists       = Reason(arusv1.Reason_REASON_TOPIC_EXISTS)
	PartitionNotFound = Reason(arusv1.Reason_REASON_PARTITION_NOT_FOUND)
	OffsetOutOfRange  = Reason(arusv1.Reason_REASON_OFFSET_OUT_OF_RANGE)
	TopicFull         = Reason(arusv1.Reason_REASON_TOPIC_FULL)

	BatchMalformed      = Reason(arusv1.Reason_REASON_BATCH_MALFORMED)
	BatchTooLarge       = Reason(arusv1.Reason_REASON_BATCH_TOO_LARGE)
	RecordTooLarge      = Reason(arusv1.Reason_REASON_RECORD_TOO_LARGE)
	StalePartitionCount = Reason(arusv1.Reason_REASON_STALE_PARTITION_COUNT)
	SequenceGap         = Reason(arusv1.Reason_REASON_SEQUENCE_GAP)
	SequenceTooOld      = Reason(arusv1.Reason_REASON_SEQUENCE_TOO_OLD)
	UnknownProducer     = Reason(arusv1.Reason_REASON_UNKNOWN_PRODUCER)
	EarlierBatchFailed  = Reason(arusv1.Reason_REASON_EARLIER_BATCH_FAILED)
	Unroutable          = Reason(arusv1.Reason_REASON_UNROUTABLE)

	GroupNotFound   = Reason(arusv1.Reason_REASON_GROUP_NOT_FOUND)
	GroupExists     = Reason(arusv1.Reason_REASON_GROUP_EXISTS)
	GroupInUse      = Reason(arusv1.Reason_REASON_GROUP_IN_USE)
	ModeMismatch    = Reason(arusv1.Reason_REASON_MODE_MISMATCH)
	StaleEpoch      = Reason(arusv1.Reason_REASON_STALE_EPOCH)
	NotAssigned     = Reason(arusv1.Reason_REASON_NOT_ASSIGNED)
	CommitBehind    = Reason(arusv1.Reason_REASON_COMMIT_BEHIND)
	MemberEvicted   = Reason(arusv1.Reason_REASON_MEMBER_EVICTED)
	MemberReplaced  = Reason(arusv1.Reason_REASON_MEMBER_REPLACED)
	SessionNotFound = Reason(arusv1.Reason_REASON_SESSION_NOT_FOUND)

	ProducerFenced     = Reason(arusv1.Reason_REASON_PRODUCER_FENCED)
	TransactionAborted = Reason(arusv1.Reason_REASON_TRANSACTION_ABORTED)
	TransactionEnded   = Reason(arusv1.Reason_REASON_TRANSACTION_ENDED)

	RequestFailed   = Reason(arusv1.Reason_REASON_REQUEST_FAILED)
	RequestTimedOut = Reason(arusv1.Reason_REASON_REQUEST_TIMED_OUT)
	CallerGone      = Reason(arusv1.Reason_REASON_CALLER_GONE)
)

var catalogue = map[Reason]struct {
	code      connect.Code
	retryable bool
}{
	Internal:        {code: connect.CodeInternal},
	Unavailable:     {code: connect.CodeUnavailable, retryable: true},
	Draining:        {code: connect.CodeUnavailable, retryable: true},
	OutcomeUnknown:  {code: connect.CodeUnavailable, retryable: true},
	InvalidRequest:  {code: connect.CodeInvalidArgument},
	InvalidName:     {code: connect.CodeInvalidArgument},
	LimitExceeded:   {code: connect.CodeResourceExhausted},
	DiskFull:        {code: connect.CodeResourceExhausted, retryable: true},
	StorageFailed:   {code: connect.CodeDataLoss},
	Forbidden:       {code: connect.CodePermissionDenied},
	Unauthenticated: {code: connect.CodeUnauthenticated},
	TokenExpired:    {code: connect.CodeUnauthenticated, retryable: true},
	Overloaded:      {code: connect.CodeResourceExhausted, retryable: true},
	UpgradeRequired: {code: connect.CodeFailedPrecondition},

	TopicNotFound:     {code: connect.CodeNotFound},
	TopicExists:       {code: connect.CodeAlreadyExists},
	PartitionNotFound: {code: connect.CodeNotFound},
	OffsetOutOfRange:  {code: connect.CodeOutOfRange},
	TopicFull:         {code: connect.CodeResourceExhausted, retryable: true},

	BatchMalformed:      {code: connect.CodeInvalidArgument},
	BatchTooLarge:       {code: connect.CodeInvalidArgument},
	RecordTooLarge:      {code: connect.CodeInvalidArgument},
	StalePartitionCount: {code: connect.CodeFailedPrecondition},
	SequenceGap:         {code: connect.CodeFailedPrecondition},
	SequenceTooOld:      {code: connect.CodeFailedPrecondition},
	UnknownProducer:     {code: connect.CodeFailedPrecondition},
	EarlierBatchFailed:  {code: connect.CodeAborted, retryable: true},
	Unroutable:          {code: connect.CodeFailedPrecondition},

	GroupNotFound:   {code: connect.CodeNotFound},
	GroupExists:     {code: connect.CodeAlreadyExists},
	GroupInUse:      {code: connect.CodeFailedPrecondition},
	ModeMismatch:    {code: connect.CodeFailedPrecondition},
	StaleEpoch:      {code: connect.CodeFailedPrecondition},
	NotAssigned:     {code: connect.CodeFailedPrecondition},
	CommitBehind:    {code: connect.CodeFailedPrecondition},
	MemberEvicted:   {code: connect.CodeAborted, retryable: true},
	MemberReplaced:  {code: connect.CodeFailedPrecondition},
	SessionNotFound: {code: connect.CodeNotFound},

	ProducerFenced:     {code: connect.CodeFailedPrecondition},
	TransactionAborted: {code: connect.CodeAborted},
	TransactionEnded:   {code: connect.CodeFailedPrecondition},

	RequestFailed:   {code: connect.CodeAborted},
	RequestTimedOut: {code: connect.CodeDeadlineExceeded},
	CallerGone:      {code: connect.CodeNotFound},
}

// Error returns the reason's name, such as "DISK_FULL".
func (r Reason) Error() string { return strings.TrimPrefix(arusv1.Reason(r).String(), "REASON_") }

// New returns an *Error of this reason. Quote users' text with %q, and bound
// its length, since the message reaches logs and terminals.
func (r Reason) New(format string, args ...any) error {
	return &Error{Reason: r, Message: fmt.Sprintf(format, args...), Retryable: catalogue[r].retryable}
}

// An Error is a failure from the catalogue.
type Error struct {
	Reason    Reason
	Message   string
	Retryable bool
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the reason.
func (e *Error) Unwrap() error { return e.Reason }

// From returns the *Error in err's chain, or else err as an Internal one.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Reason: Internal, Message: err.Error()}
}

// Retryable reports whether the request that met err may succeed later, unchanged.
func Retryable(err error) bool { return err != nil && From(err).Retryable }

// ToProto returns err as a message, or nil if err is nil.
func ToProto(err error) *arusv1.Error {
	if err == nil {
		return nil
	}
	e := From(err)
	return &arusv1.Error{
		Reason:    arusv1.Reason(e.Reason),
		Message:   strings.ToValidUTF8(e.Message, "\uFFFD"),
		Retryable: e.Retryable,
	}
}

// FromProto is the inverse of ToProto.
func FromProto(m *arusv1.Error) error {
	if m == nil {
		return nil
	}
	return &Error{Reason: Reason(m.GetReason()), Message: m.GetMessage(), Retryable: m.GetRetryable()}
}

// ToConnect returns err as a Connect error, with an arus.v1.Error attached as a detail.
func ToConnect(err error) *connect.Error {
	m := ToProto(err)
	rpcErr := connect.NewError(catalogue[Reason(m.GetReason())].code, m.GetMessage())
	detail, _ := connectproto.NewErrorDetail(m) // Only invalid UTF-8 fails, and ToProto leaves none.
	return rpcErr.WithDetail(detail)
}

// FromConnect returns the catalogue's error that an RPC error carries. There
// is none if the transport failed and the broker never answered.
func FromConnect(err error) (*Error, bool) {
	rpcErr, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return nil, false
	}
	for _, detail := range rpcErr.Details() {
		msg, _ := connectproto.UnmarshalErrorDetail(detail) // Details of other types are not ours.
		if m, ok := msg.(*arusv1.Error); ok {
			return From(FromProto(m)), true
		}
	}
	return nil, false
}
