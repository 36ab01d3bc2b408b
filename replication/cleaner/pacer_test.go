package cleaner

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestACleanerRestsOnlyWhileTheBrokerStores(t *testing.T) {
	for name, c := range map[string]struct {
		step, wantRest time.Duration // of 100 steps
		appendsPerStep int64
	}{
		"an idle broker":   {step: time.Millisecond},
		"a busy broker":    {step: time.Millisecond, appendsPerStep: 1, wantRest: 100 * time.Millisecond},
		"steps that stall": {step: time.Minute, appendsPerStep: 1, wantRest: 100 * maxRest},
	} {
		synctest.Test(t, func(t *testing.T) {
			appends, began := int64(7), time.Now()
			p := newPacer(func() int64 { return appends })
			for range 100 {
				time.Sleep(c.step)
				appends += c.appendsPerStep
				p.pace(t.Context())
			}
			if rest := time.Since(began) - 100*c.step; rest != c.wantRest {
				t.Errorf("%s: it rested for %v, want %v", name, rest, c.wantRest)
			}
		})
	}
}
