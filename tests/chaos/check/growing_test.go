package check

import (
	"testing"

	"github.com/arusmq/arus/tests/chaos/history"
)

func TestTheRuleForOrderAcrossGrowth(t *testing.T) {
	for name, c := range map[string]struct {
		stored, handled []uint64
		wrong           bool
	}{
		"in order":                          {[]uint64{1, 2}, []uint64{1, 2}, false},
		"repeated":                          {[]uint64{1, 2}, []uint64{1, 2, 1}, false},
		"one that was given up on is later": {[]uint64{2}, []uint64{2, 1}, false},
		"overtaken":                         {[]uint64{1, 2}, []uint64{2, 1}, true},
		"skipped":                           {[]uint64{1, 2}, []uint64{2}, true},
	} {
		for group, kind := range orderKinds {
			checker := &checker{Result: Result{Anomalies: map[Kind]*Anomaly{}}}
			for _, id := range c.handled {
				checker.events = append(checker.events, history.Event{Op: history.GrowingHandled, Group: group, Key: "k", ID: id, Line: len(checker.events)})
			}
			for _, id := range c.stored { // An acknowledgement can come after the record is handled.
				checker.events = append(checker.events, history.Event{Op: history.GrowingStored, Key: "k", ID: id, Line: len(checker.events)})
			}
			checker.checkOrderAcrossGrowth()
			if found := checker.Anomalies[kind] != nil; found != c.wrong {
				t.Errorf("%s, in %s: got %v", name, group, checker.Anomalies)
			}
		}
	}
}
