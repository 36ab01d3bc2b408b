package check

import "github.com/arusmq/arus/tests/chaos/history"

// The kinds that a compacted topic can show.
const (
	LastValueLost   Kind = "a key's last value is not read"
	DeletedKeyRead  Kind = "a deleted key is read"
	TombstoneEarly  Kind = "a tombstone is dropped before its retention has passed"
	ErasedKeyServed Kind = "an erased key is read"
)

// A tableChecker follows the table's events. Their times are all of one process.
type tableChecker struct {
	*checker
	sent    map[string]*history.Event // each key's last Changing event
	changed map[string]*history.Event // and its last Changed
	erased  map[string]int            // the line from which each key is erased

	scan *history.Event            // the latest Scanning event
	rows map[string]*history.Event // each key's last Row since then
}

func (c *checker) checkTable() {
	t := &tableChecker{checker: c, sent: map[string]*history.Event{}, changed: map[string]*history.Event{}, erased: map[string]int{}}
	for e := range c.all {
		switch e.Op {
		case history.Changing:
			t.sent[e.Key] = e
		case history.Changed:
			t.changed[e.Key] = e
		case history.KeyErased:
			t.erased[e.Key] = e.Line
		case history.Scanning:
			t.scan, t.rows = e, map[string]*history.Event{}
		case history.Row:
			t.rows[e.Key] = e
			if line, erased := t.erased[e.Key]; erased && line < t.scan.Line {
				c.report(ErasedKeyServed, e, "%s is at offset %d", e.Key, e.Offset)
			}
		case history.Scanned:
			t.checkScan(e)
		}
	}
}

func (t *tableChecker) checkScan(end *history.Event) {
	for key, last := range t.changed {
		row := t.rows[key]
		switch {
		case row != nil && row.Offset == last.Offset && row.Value == last.Value:
		case last.Value != "":
			t.report(LastValueLost, end, "%s is %q at offset %d", key, last.Value, last.Offset)
		case end.At-t.sent[key].At < history.TombstoneAge:
			t.report(TombstoneEarly, end, "that of %s at offset %d was sent %v ago", key, last.Offset, end.At-t.sent[key].At)
		// A slower reader is not promised the tombstone of a value that it has read.
		case row != nil && end.At-t.scan.At < history.TombstoneAge:
			t.report(DeletedKeyRead, row, "%s was deleted at offset %d", key, last.Offset)
		}
	}
}
