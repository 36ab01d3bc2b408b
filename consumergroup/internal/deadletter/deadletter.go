// Package deadletter owns the form that a record has in a group's dead-letter and retry topics: the whole original
// record, followed by five headers that give its source, attempts and error. It calls only batch and errs.
package deadletter

import (
	"errors"
	"slices"
	"strconv"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// SourceTopicHeader names the topic that a dead letter's record was first sent to.
const SourceTopicHeader = "arus-source-topic"

// The added headers are identified by their position at the end, so a record's own headers may have the same names.
var headerNames = [...]string{SourceTopicHeader, "arus-source-partition", "arus-source-offset", "arus-attempts", "arus-error"}

// A Letter is a record that a group gave up on.
type Letter struct {
	Record    batch.Record
	Topic     string
	Partition int32
	Offset    int64
	Attempts  int32
	Error     string
}

// Wrap returns the record to store.
func (l Letter) Wrap() batch.Record {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	values := [...]string{l.Topic, number(int64(l.Partition)), number(l.Offset), number(int64(l.Attempts)), l.Error}
	r := l.Record
	r.Headers = slices.Clip(r.Headers)
	for i, name := range headerNames {
		r.Headers = append(r.Headers, batch.RecordHeader{Name: name, Value: []byte(values[i])})
	}
	return r
}

// Unwrap is the inverse of Wrap.
func Unwrap(r batch.Record) (Letter, error) {
	own := len(r.Headers) - len(headerNames)
	if own < 0 {
		return Letter{}, errNotALetter
	}
	value := func(i int) string { return string(r.Headers[own+i].Value) }
	partition, partitionErr := strconv.ParseInt(value(1), 10, 32)
	offset, offsetErr := strconv.ParseInt(value(2), 10, 64)
	attempts, attemptsErr := strconv.ParseInt(value(3), 10, 32)
	if errors.Join(partitionErr, offsetErr, attemptsErr) != nil {
		return Letter{}, errNotALetter
	}
	l := Letter{Record: r, Topic: value(0), Partition: int32(partition), Offset: offset, Attempts: int32(attempts), Error: value(4)}
	l.Record.Headers = r.Headers[:own]
	return l, nil
}

var errNotALetter = errs.Internal.New("a record in a group's own topic lacks the headers of a dead letter")
