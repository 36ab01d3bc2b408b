package consumergroup

import (
	"testing"

	"github.com/arusmq/arus/consumergroup/internal/ranges"
)

func TestRunsAreCheckedAtEveryBatchOfARedrive(t *testing.T) {
	var letters ranges.Set // 0-4, 10-14 and so on
	for i := range int64(maxDeadLetterRanges) {
		letters = append(letters, ranges.Set{{Start: 10 * i, End: 10*i + 5}}...)
	}
	for name, test := range map[string]struct {
		chosen  ranges.Set
		allowed bool
	}{
		"all":                           {letters, true},
		"the ends of a run":             {ranges.Of(0, 4), true},
		"the middle of a run":           {ranges.Of(2), false},
		"a whole run, then a middle":    {ranges.Of(0, 1, 2, 3, 4, 12), true},
		"a middle, then a whole run":    {ranges.Of(2, 10, 11, 12, 13, 14), false},
		"a tail that a batch may split": {ranges.Of(3, 4), false},
	} {
		if err := (View{DeadLetters: letters}).CheckRuns(test.chosen); (err == nil) != test.allowed {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}
