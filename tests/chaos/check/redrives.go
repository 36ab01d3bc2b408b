package check

import "github.com/arusmq/arus/tests/chaos/history"

// A letter names a dead letter by its group and its offset among the group's dead letters.
type letter struct {
	group  string
	offset uint64
}

// checkRedrives checks that each redriven dead letter leaves the list of dead letters, and is delivered again to its
// own group and to no other.
func (c *checker) checkRedrives() {
	asked := map[string]bool{} // the groups for which a redrive was ever called
	redriven := map[letter]*history.Event{}
	owed := map[handling]int{} // how often each record was redriven, less how often it came back
	for e := range c.all {
		h, l := handling{e.Group, e.Value}, letter{e.Group, e.ID}
		switch {
		case e.Op == history.Redriving:
			asked[e.Group] = true
		case e.Op == history.Redriven && redriven[l] == nil:
			redriven[l] = e
			owed[h]++
		case isHandling(e) && e.IsRedriven:
			owed[h]--
			if !asked[e.Group] {
				c.report(RedriveStray, e, "%s gets %s as redriven", e.Group, e.Value)
			}
		case e.Op == history.Remains && redriven[l] != nil:
			c.report(RedriveIgnored, e, "%s still lists dead letter %d, which was redriven on line %d", e.Group, e.ID, redriven[l].Line)
		case e.Op == history.CaughtUp:
			for h, times := range owed {
				if h.group == e.Group && times > 0 {
					c.report(RedriveIgnored, e, "%s shows no lag, and %d redrives of %s never reached it", e.Group, times, h.value)
				}
			}
		}
	}
}

// checkRemainingLetters checks that each rejected record ends as exactly one dead letter. The handler rejects such a
// record every time, so this holds however often the record is redriven.
func (c *checker) checkRemainingLetters() {
	rejected := map[handling]bool{}
	remaining := map[handling]*history.Event{}
	for e := range c.all {
		switch h := (handling{e.Group, e.Value}); e.Op {
		case history.GaveUp:
			rejected[h] = true
		case history.Remains:
			if first := remaining[h]; first != nil {
				c.report(LetterTwice, e, "%s is dead letter %d and %d of %s", e.Value, first.ID, e.ID, e.Group)
			}
			if !rejected[h] {
				c.report(LetterBaseless, e, "%s in %s", e.Value, e.Group)
			}
			remaining[h] = e
		case history.CaughtUp:
			for h := range rejected {
				if h.group == e.Group && remaining[h] == nil {
					c.report(LetterLost, e, "%s rejected %s, and does not list it", h.group, h.value)
				}
			}
		}
	}
}
