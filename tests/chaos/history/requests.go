package history

import "time"

// Requests is a topic whose records ask for replies. Its group has the same name.
const (
	Requests       = "requests"
	RequestTimeout = 3 * time.Second
)

// The events of requests. Value is always the request's. Each caller makes one request at a time, in the test's own process.
const (
	Requesting     Op = "requesting"
	Answering      Op = "answering"       // Partition, Offset: a handler has the request
	Answered       Op = "answered"        // Text: the reply, which should be AnswerTo the request
	RequestFailed  Op = "request-failed"  // Text: the error, which should quote the handler's
	RequestRefused Op = "request-refused" // Text: an error which says that the request is not stored
	RequestUnknown Op = "request-unknown" // Text
)

// AnswerTo returns what a handler replies to a request, or rejects it with.
func AnswerTo(request string) string { return "the answer to (" + request + ")" }
