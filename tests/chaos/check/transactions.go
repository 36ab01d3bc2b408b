package check

import (
	"slices"

	"github.com/arusmq/arus/tests/chaos/history"
)

// The kinds that transactions can show.
const (
	AbortedRead     Kind = "a record is read whose transaction has not committed"
	FencedWrite     Kind = "a fenced producer's write takes effect"
	LateRecord      Kind = "a record joins a transaction that has ended"
	Torn            Kind = "a transaction is torn"
	TransactionLost Kind = "a committed transaction is lost"
	TwoOutcomes     Kind = "a transaction is said to be both committed and aborted"
	WrongCheckpoint Kind = "a name's checkpoint is not that of its last commit"
	ReadersDiffer   Kind = "readers of transactions get different records"
)

// A transaction is what the history has of one.
type transaction struct {
	id      uint64
	holder  opening
	records []*history.Event // its Adding events

	committing, committed, aborted *history.Event // the first event of each kind, or nil
	fenced                         *history.Event // the next opening of its name, or nil
}

// An opening is one holder of a producer's name.
type opening struct {
	name  string
	epoch uint64
}

// precedes reports whether an event exists, and comes before another.
func precedes(e, other *history.Event) bool { return e != nil && e.Line < other.Line }

// endedBefore reports whether the transaction was known to have ended before an event.
func (t *transaction) endedBefore(e *history.Event) bool {
	return precedes(t.committed, e) || precedes(t.aborted, e) || precedes(t.fenced, e)
}

// fencedInTime reports whether its holder was fenced before it asked for a commit.
func (t *transaction) fencedInTime() bool {
	return t.committing != nil && precedes(t.fenced, t.committing)
}

// A transactionChecker has the indexes of the transactional workload.
type transactionChecker struct {
	*checker
	begun []*transaction // in the order of their first records
	byID  map[uint64]*transaction
	sends map[string]*history.Event // each record's Adding or Emitting event, by its value

	// final has what the first reader to reach the end has read, by value. It is nil if the run was stuck before that.
	final map[string]*history.Event
}

func (c *checker) checkTransactions() {
	tc := &transactionChecker{checker: c, byID: map[uint64]*transaction{}, sends: map[string]*history.Event{}}
	tc.index()
	tc.checkReads()
	tc.checkAnswers()
	tc.compareReaders()
	if tc.final != nil {
		tc.checkAtomicity()
		tc.checkCheckpoints()
		tc.checkOutputs()
	}
}

func (tc *transactionChecker) index() {
	openings := map[opening]*history.Event{}
	for e := range tc.all {
		t := tc.byID[e.ID]
		switch {
		case e.Op == history.Opened:
			openings[opening{e.Who, e.Epoch}] = e
		case e.Op == history.Emitting:
			tc.sends[e.Value] = e
		case e.Op == history.Adding:
			if t == nil {
				t = &transaction{id: e.ID, holder: opening{e.Who, e.Epoch}}
				tc.begun, tc.byID[e.ID] = append(tc.begun, t), t
			}
			t.records, tc.sends[e.Value] = append(t.records, e), e
		case t == nil:
		case e.Op == history.Committing && t.committing == nil:
			t.committing = e
		case e.Op == history.DidCommit && t.committed == nil:
			t.committed = e
		case e.Op == history.DidAbort && t.aborted == nil:
			t.aborted = e
		}
	}
	for _, t := range tc.begun {
		t.fenced = openings[opening{t.holder.name, t.holder.epoch + 1}]
	}
}

// checkReads checks every record that a reader or an exactly-once handler was given.
func (tc *transactionChecker) checkReads() {
	for e := range tc.all {
		switch {
		case e.Op == history.Emitting:
			tc.checkRead(e, e.Key)
		case e.Op == history.Got && e.Topic != history.Outputs:
			tc.checkRead(e, e.Value)
		case e.Op == history.Got:
			tc.checkOutputRead(e)
		}
	}
}

func (tc *transactionChecker) checkRead(read *history.Event, value string) {
	send := tc.sends[value]
	if send == nil || send.Op != history.Adding {
		tc.report(Invented, read, "%s gets %q", read.Who, value)
		return
	}
	switch t := tc.byID[send.ID]; {
	case t.fencedInTime() || precedes(t.fenced, send):
		tc.report(FencedWrite, read, "%s gets %s, whose producer was fenced on line %d", read.Who, value, t.fenced.Line)
	case t.aborted != nil:
		tc.report(AbortedRead, read, "%s gets %s, which line %d says is aborted", read.Who, value, t.aborted.Line)
	case !precedes(t.committing, read):
		tc.report(AbortedRead, read, "%s gets %s before any commit of it was asked for", read.Who, value)
	case t.endedBefore(send):
		tc.report(LateRecord, read, "%s gets %s, which was sent on line %d", read.Who, value, send.Line)
	}
}

// checkAnswers checks the answers to commits and aborts, however late or often those were sent.
func (tc *transactionChecker) checkAnswers() {
	for _, t := range tc.begun {
		switch {
		case t.committed == nil:
		case t.fencedInTime():
			tc.report(FencedWrite, t.committed, "transaction %d commits, though its producer was fenced on line %d", t.id, t.fenced.Line)
		case t.aborted != nil:
			tc.report(TwoOutcomes, t.committed, "transaction %d has committed, and on line %d it is aborted", t.id, t.aborted.Line)
		case !precedes(t.committing, t.committed):
			tc.report(TwoOutcomes, t.committed, "transaction %d has committed, though only an abort was asked for", t.id)
		}
	}
}

// compareReaders checks that each reader gets the same records in the same order, as far as it has come. It sets tc.final.
func (tc *transactionChecker) compareReaders() {
	read, ends := map[string]map[place][]*history.Event{}, map[string]*history.Event{}
	var first string
	for e := range tc.all {
		switch e.Op {
		case history.Got:
			if read[e.Who] == nil {
				read[e.Who] = map[place][]*history.Event{}
			}
			read[e.Who][placeOf(e)] = append(read[e.Who][placeOf(e)], e)
		case history.GotAll:
			if ends[e.Who] = e; first == "" {
				first = e.Who
			}
		}
	}
	if first == "" {
		return
	}
	tc.setFinal(read[first])
	for reader, logs := range read {
		for p, records := range logs {
			tc.compareLog(records, read[first][p], first)
		}
		for p, want := range read[first] {
			if end := ends[reader]; end != nil && len(logs[p]) < len(want) {
				tc.report(ReadersDiffer, end, "%s has %d records of %v, and %s has %d", reader, len(logs[p]), p, first, len(want))
			}
		}
	}
}

func (tc *transactionChecker) compareLog(got, want []*history.Event, wantedBy string) {
	for i, e := range got {
		if i == len(want) {
			tc.report(ReadersDiffer, e, "%s gets %s at %v, after the last record of %s", e.Who, e.Value, spotOf(e), wantedBy)
			return
		}
		if e.Offset != want[i].Offset || e.Value != want[i].Value {
			tc.report(ReadersDiffer, e, "%s next gets %s at %v, and %s gets %s at %d", e.Who, e.Value, spotOf(e), wantedBy, want[i].Value, want[i].Offset)
			return
		}
	}
}

func (tc *transactionChecker) setFinal(logs map[place][]*history.Event) {
	tc.final = map[string]*history.Event{}
	for _, records := range logs {
		for _, e := range records {
			if other := tc.final[e.Value]; other != nil {
				tc.report(Duplicate, e, "%s is at %v and at %v", e.Value, spotOf(e), spotOf(other))
			}
			tc.final[e.Value] = e
		}
	}
}

// isInLog reports whether any of a transaction's records can be read in the end.
func (tc *transactionChecker) isInLog(t *transaction) bool {
	return slices.ContainsFunc(t.records, func(send *history.Event) bool { return tc.final[send.Value] != nil })
}

// checkAtomicity checks that the log has all of a transaction or none, and all of one that is said to have committed.
func (tc *transactionChecker) checkAtomicity() {
	for _, t := range tc.begun {
		missing := slices.IndexFunc(t.records, func(send *history.Event) bool { return tc.final[send.Value] == nil && !t.endedBefore(send) })
		switch inLog := tc.isInLog(t); {
		case inLog && missing >= 0:
			tc.report(Torn, t.records[missing], "some of transaction %d can be read, but not %s", t.id, t.records[missing].Value)
		case !inLog && t.committed != nil:
			tc.report(TransactionLost, t.committed, "no record of transaction %d can be read", t.id)
		}
	}
}

// checkCheckpoints checks that each opening of a name is told of the last transaction that its earlier holders have in the
// log. That is how a producer settles a commit whose outcome it does not know.
func (tc *transactionChecker) checkCheckpoints() {
	last := map[opening]uint64{}
	for _, t := range tc.begun {
		if tc.isInLog(t) {
			last[t.holder] = t.id
		}
	}
	for e := range tc.all {
		if e.Op != history.LastCommitted {
			continue
		}
		var want uint64
		for epoch := e.Epoch - 1; epoch > 0 && want == 0; epoch-- {
			want = last[opening{e.Who, epoch}]
		}
		if e.ID != want {
			tc.report(WrongCheckpoint, e, "%s is told of transaction %d, and its last in the log is %d", e.Who, e.ID, want)
		}
	}
}
