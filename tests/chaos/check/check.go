// Package check finds violations of the broker's guarantees in the history of a fault test.
//
// It knows nothing of the broker but its contract. Every rule must hold however late a message arrives, so that a
// network delay is never reported as a violation.
package check

import (
	"fmt"

	"github.com/arusmq/arus/tests/chaos/history"
)

// A Kind is a kind of violation.
type Kind string

// The kinds.
const (
	Lost           Kind = "an acknowledged record is lost"
	Duplicate      Kind = "a record is stored twice"
	TwoValues      Kind = "an offset has two values"
	RefusedAppears Kind = "a refused record appears"
	Invented       Kind = "a record appears that nobody sent"
	KeyOrder       Kind = "a key's records are out of order"
	Skip           Kind = "records are skipped"
	Rewind         Kind = "records come again within an epoch"
	StaleCommit    Kind = "a stale commit is accepted"
	CommitBack     Kind = "a commit goes back"
	CommitAhead    Kind = "a commit passes unprocessed work"
	TwoOwners      Kind = "two owners at once"
	Unfinished     Kind = "a record is neither processed nor dead-lettered"
	LetterTwice    Kind = "a record is dead-lettered twice"
	LetterLate     Kind = "a group moves on before its dead letter is stored"
	LetterBaseless Kind = "a record is dead-lettered that never failed"
	ExpiredEarly   Kind = "a record expires before its time"
	ReplicasDiffer Kind = "replicas differ"
	Broke          Kind = "a program broke"
	NoProgress     Kind = "no progress after healing"
	TooLittle      Kind = "too little succeeded"
)

// The kinds that can arise from admin operations, a full disk, or a broker that is restarted on an old copy of its data
// folder.
const (
	Unmatched        Kind = "a group gets a record that its filter does not choose"
	Missed           Kind = "a group never gets a record that its filter chooses"
	SeekIgnored      Kind = "a record does not come again after a seek back"
	SeekUndone       Kind = "a position goes back further than any seek"
	RedriveIgnored   Kind = "a redriven dead letter is not handed back"
	RedriveStray     Kind = "a redrive reaches another group"
	LetterLost       Kind = "a dead letter is lost"
	BindingChanged   Kind = "a binding changes unasked"
	AfterUnbinding   Kind = "a group gets a record of a topic that it is unbound from"
	Misplaced        Kind = "a key is placed by an old partition count"
	StaleAnswer      Kind = "an answer leaves out partitions or records"
	OldCopyKept      Kind = "an old copy of a data folder is not set aside"
	SetAsideBaseless Kind = "current data is set aside as an old copy"
)

// The kinds that only a Kafka group can show.
const (
	CommitLost     Kind = "a confirmed commit is lost"
	CommitInvented Kind = "a group shows an offset that was not its latest commit"
)

// An Anomaly counts the violations of one Kind, and describes the first few.
type Anomaly struct {
	Count int
	Cases []string
}

const maxCases = 5

// A Result is what a history shows.
type Result struct {
	Anomalies map[Kind]*Anomaly
	Events    map[history.Op]int
}

// History checks the events of a finished run: its faults have been removed, and its groups have consumed everything.
func History(events []history.Event) Result {
	c := &checker{Result: Result{map[Kind]*Anomaly{}, map[history.Op]int{}}, events: events}
	for _, e := range events {
		c.Events[e.Op]++
	}
	c.followStreams()
	c.checkLogs()
	c.checkWork()
	c.checkEpochs()
	c.checkCommits()
	c.checkOwners()
	c.checkKafkaPolls()
	c.checkKafkaCommits()
	c.checkSeeks()
	c.checkFilters()
	c.checkBindings()
	c.checkRedrives()
	c.checkRemainingLetters()
	c.checkGrowth()
	c.checkOrderAcrossGrowth()
	c.checkOldCopies()
	c.checkTable()
	c.checkSchedule()
	c.checkTransactions()
	c.checkRequests()
	c.checkOutcome()
	return c.Result
}

// A checker holds a history, and the indexes that earlier checks build for later ones. A "line" is an event's line
// number in the history file, and so gives the order of events.
type checker struct {
	Result
	events []history.Event

	logs      map[place]*log
	streams   map[string]*history.Event // each stream's Join event, by the stream's name
	confirmed map[int]*history.Event    // the command that each Confirmed event confirms, by that event's line
	finished  map[spot]int              // the line from which the group is allowed to commit past each record
	letters   map[spot]*history.Event
	seeks     map[groupPartition][]*seek // in the order of their calls
}

// A place identifies a partition. A spot identifies a record, by its partition and offset.
type (
	place struct {
		topic     string
		partition int32
	}
	spot struct {
		place
		offset int64
	}
)

func (p place) String() string { return fmt.Sprint(p.topic, "-", p.partition) }
func (s spot) String() string  { return fmt.Sprint(s.place, "@", s.offset) }

func placeOf(e *history.Event) place { return place{e.Topic, e.Partition} }
func spotOf(e *history.Event) spot   { return spot{placeOf(e), e.Offset} }

// all yields the events in order.
func (c *checker) all(yield func(*history.Event) bool) {
	for i := range c.events {
		if !yield(&c.events[i]) {
			return
		}
	}
}

// report records a violation. at is the event that shows it, or nil if no single event does.
func (c *checker) report(kind Kind, at *history.Event, format string, args ...any) {
	a := c.Anomalies[kind]
	if a == nil {
		a = new(Anomaly)
		c.Anomalies[kind] = a
	}
	if a.Count++; a.Count > maxCases {
		return
	}
	if at != nil {
		format = fmt.Sprintf("line %d: %s", at.Line, format)
	}
	a.Cases = append(a.Cases, fmt.Sprintf(format, args...))
}
