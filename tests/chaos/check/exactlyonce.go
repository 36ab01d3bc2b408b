package check

import "github.com/arusmq/arus/tests/chaos/history"

// The kinds that an exactly-once group can show.
const (
	OutputTwice   Kind = "an input has two outputs"
	OutputMissing Kind = "an input has no output"
	FailedOutput  Kind = "the output of a handler that failed is read"
)

func (tc *transactionChecker) checkOutputRead(read *history.Event) {
	switch send := tc.sends[read.Value]; {
	case send == nil || send.Op != history.Emitting:
		tc.report(Invented, read, "%s gets %q", read.Who, read.Value)
	case send.Text == history.HandlerFails:
		tc.report(FailedOutput, read, "%s gets %s, from line %d", read.Who, read.Value, send.Line)
	}
}

// checkOutputs checks that each group has exactly one output for each input that can be read.
func (tc *transactionChecker) checkOutputs() {
	type work struct{ group, input string }
	outputs := map[work]*history.Event{}
	var drained []*history.Event
	for e := range tc.all {
		if e.Op == history.Drained {
			drained = append(drained, e)
		}
		if e.Op != history.Emitting || tc.final[e.Value] == nil {
			continue
		}
		if first := outputs[work{e.Group, e.Key}]; first != nil {
			tc.report(OutputTwice, e, "group %s turns %s into %s, and on line %d into %s", e.Group, e.Key, e.Value, first.Line, first.Value)
		}
		outputs[work{e.Group, e.Key}] = e
	}
	for _, end := range drained {
		for input, read := range tc.final {
			if read.Topic == history.Inputs && outputs[work{end.Group, input}] == nil {
				tc.report(OutputMissing, end, "group %s has none for %s at %v", end.Group, input, spotOf(read))
			}
		}
	}
}
