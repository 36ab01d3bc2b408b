// Package history is the record of a run under faults: one file, to which every process appends one JSON event per
// line.
//
// Each event is one write, so the file's order is true to cause and effect across processes, and kill -9 loses nothing.
// A process writes an action's event before it acts, and a result's event after it learns the result.
package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"
)

// The workload's topics, groups and settings. Each group reads one topic.
const (
	Log         = "log" // kept for ever
	StreamGroup = "stream"
	Jobs        = "jobs" // until-acked
	QueueGroup  = "queue"

	Keys            = 200 // a queue hands out one record of each key at a time, so fewer keys would slow it down
	MaxAttempts     = 3
	SessionTimeout  = 3 * time.Second
	ProgressTimeout = 8 * time.Second

	// ShortTTL is the only time to live that can pass during a run. Some jobs have it.
	ShortTTL = 20 * time.Millisecond
)

// TopicOf gives each group's topic.
var TopicOf = map[string]string{StreamGroup: Log, QueueGroup: Jobs}

// An Op is a kind of event. Its comment names the fields that it has, besides Who.
type Op string

// What programs do and learn, above their client library.
const (
	Send      Op = "send"      // Topic, Key, Value
	Stored    Op = "stored"    // Topic, Value, Partition, Offset
	Refused   Op = "refused"   // Value, Text
	Unknown   Op = "unknown"   // Value, Text. A Send with no result event also counts as unknown
	Processed Op = "processed" // Group and a record: a handler is about to succeed
	Failed    Op = "failed"    // Group and a record: it is about to fail
	Read      Op = "read"      // a record, from a reader with no group
	Flushed   Op = "flushed"   // the producer sends no more, and every send has ended
	Broke     Op = "broke"     // Text: a program crashed, gave up, or was told of a gap
)

// The messages between a member and its broker. Who names the stream that carried them.
const (
	Join      Op = "join"      // Group, Member
	Assigned  Op = "assigned"  // Epoch, Partition, Offset
	Revoking  Op = "revoking"  // Epoch
	Delivered Op = "delivered" // Epoch and a record
	Commit    Op = "commit"    // ID, Epoch, Offset
	Ack       Op = "ack"       // ID, Epoch, Offsets
	Fail      Op = "fail"      // ID, Epoch, Offset
	Release   Op = "release"   // ID, Epoch, and Offsets in a queue
	Leave     Op = "leave"
	Confirmed Op = "confirmed" // ID
	Denied    Op = "denied"    // ID, Text
	Ended     Op = "ended"     // Text
)

// What the test harness itself does and finds.
const (
	Fault      Op = "fault"       // Text
	Healed     Op = "healed"      // no fault is left, and none will come
	Ask        Op = "ask"         // Group: the harness asks for the group's offsets, and Position events follow
	Position   Op = "position"    // Group, Partition, Offset
	Letters    Op = "letters"     // Group, Offset: the end offset of the group's dead letters, asked for after its positions
	Stuck      Op = "stuck"       // Text: a condition that was never met after healing
	Start      Op = "start"       // Topic, Partition, Offset: where the final log begins
	Kept       Op = "kept"        // a record of the final log
	DeadLetter Op = "dead-letter" // Group, a record, and as ID its offset among the dead letters
	Replica    Op = "replica"     // Topic, Partition, and as Text a digest of what one copy holds
)

// An Event is a line of the history. A record is Topic, Partition, Offset, Key and Value.
type Event struct {
	Op  Op     `json:"op"`
	Who string `json:"who"`
	// At is the time since the writing process opened the file, so it can be compared only between events of one
	// process.
	At time.Duration `json:"at,omitempty"`
	// Due is the At before which a scheduled record must not be read.
	Due time.Duration `json:"due,omitempty"`

	Group     string  `json:"group,omitempty"`
	Member    string  `json:"member,omitempty"`
	ID        uint64  `json:"id,omitempty"`
	Epoch     uint64  `json:"epoch,omitempty"`
	Topic     string  `json:"topic,omitempty"`
	Partition int32   `json:"partition,omitempty"`
	Offset    int64   `json:"offset,omitempty"`
	Offsets   []int64 `json:"offsets,omitempty"`
	Key       string  `json:"key,omitempty"`
	Value     string  `json:"value,omitempty"`
	Text      string  `json:"text,omitempty"`

	TopicID    string `json:"topic_id,omitempty"`
	Route      string `json:"route,omitempty"`
	Count      int    `json:"count,omitempty"`
	IsRedriven bool   `json:"is_redriven,omitempty"`

	Line int `json:"-"`
}

// Every record's value is unique. It can end in one of these suffixes, which tells the handler how to treat the record.
const (
	Flaky    = "!flaky"    // fails its first attempt
	Poison   = "!poison"   // fails every attempt
	Rejected = "!rejected" // is dead-lettered at once
)

// Fails reports whether a handler must fail this attempt at a value.
func Fails(value string, attempt int) bool {
	return strings.HasSuffix(value, Poison) || strings.HasSuffix(value, Rejected) || strings.HasSuffix(value, Flaky) && attempt == 1
}

// Value returns a producer's nth value.
func Value(producer string, n int) string {
	return fmt.Sprint(producer, "-", n, map[int]string{10: Rejected, 11: Poison, 130: Flaky, 260: Poison, 391: Flaky}[n%499])
}

// A Writer appends to a history. It is safe for concurrent use.
type Writer struct {
	*os.File
	opened time.Time
}

// Open opens a history for appending, or creates it.
func Open(path string) (*Writer, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	return &Writer{f, time.Now()}, err
}

// Pace returns how long a producer should sleep between sends: usual, or 20 times that while the brake is on. That
// gives a slow machine less work.
func (w *Writer) Pace(usual time.Duration) time.Duration {
	if _, err := os.Stat(w.Name() + brakeSuffix); err == nil {
		return 20 * usual
	}
	return usual
}

// Brake turns the brake on or off for every process, by creating or removing a file beside the history. The harness
// turns it on while the groups are far behind.
func (w *Writer) Brake(on bool) error {
	if on {
		return os.WriteFile(w.Name()+brakeSuffix, nil, 0o644)
	}
	return os.RemoveAll(w.Name() + brakeSuffix)
}

const brakeSuffix = ".brake"

// Add appends an event. It panics if it cannot, since a history with a hole proves nothing.
func (w *Writer) Add(e Event) {
	e.At = time.Since(w.opened)
	line, err := json.Marshal(e)
	if err == nil {
		_, err = w.Write(append([]byte("\n"), line...))
	}
	if err != nil {
		panic(err)
	}
}

// Load reads a history, and skips incomplete lines. A kill can cut a write short. Such an event is safe to skip,
// because its process did nothing afterwards. Add begins each event with a newline, so the next event is still whole.
func Load(path string) (events []Event, _ error) {
	text, err := os.ReadFile(path)
	for n, line := range bytes.Split(text, []byte("\n")) {
		if !bytes.HasSuffix(line, []byte("}")) {
			continue
		}
		e := Event{Line: n + 1}
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, e.Line, err)
		}
		events = append(events, e)
	}
	return events, err
}
