package check

import (
	"slices"
	"testing"
	"time"

	"github.com/arusmq/arus/tests/chaos/history"
)

func TestTheTablesRules(t *testing.T) {
	const later = 2 * history.TombstoneAge
	changes := []history.Event{
		{Op: history.Changing, Key: "kept"}, {Op: history.Changed, Key: "kept", Value: "1", Offset: 0},
		{Op: history.Changing, Key: "deleted"}, {Op: history.Changed, Key: "deleted", Value: "1", Offset: 1},
		{Op: history.Changing, Key: "deleted"}, {Op: history.Changed, Key: "deleted", Offset: 2},
		{Op: history.KeyErased, Key: "erased"},
	}
	kept := history.Event{Op: history.Row, Key: "kept", Value: "1"}
	old := history.Event{Op: history.Row, Key: "deleted", Value: "1", Offset: 1}
	tombstone := history.Event{Op: history.Row, Key: "deleted", Offset: 2}
	for name, c := range map[string]struct {
		from, to time.Duration
		rows     []history.Event
		want     Kind
	}{
		"before compaction":     {0, 0, []history.Event{kept, old, tombstone}, ""},
		"after the retention":   {later, later, []history.Event{kept}, ""},
		"a slow reader":         {0, later, []history.Event{kept, old}, ""},
		"a value is missing":    {0, 0, []history.Event{tombstone}, LastValueLost},
		"a tombstone is early":  {0, 0, []history.Event{kept}, TombstoneEarly},
		"a deleted key is back": {later, later, []history.Event{kept, old}, DeletedKeyRead},
		"an erased key is back": {later, later, []history.Event{kept, {Op: history.Row, Key: "erased"}}, ErasedKeyServed},
	} {
		events := slices.Concat(changes, []history.Event{{Op: history.Scanning, At: c.from}}, c.rows, []history.Event{{Op: history.Scanned, At: c.to}})
		for i := range events {
			events[i].Line = i + 1
		}
		checker := &checker{Result: Result{Anomalies: map[Kind]*Anomaly{}}, events: events}
		checker.checkTable()
		if found := checker.Anomalies; c.want == "" && len(found) > 0 || c.want != "" && (len(found) != 1 || found[c.want] == nil) {
			t.Errorf("%s: got %v, want %q", name, found, c.want)
		}
	}
}
