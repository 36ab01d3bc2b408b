package check

import (
	"strings"

	"github.com/arusmq/arus/tests/chaos/history"
)

// checkOutcome checks that no program broke, that the cluster made progress after healing, and that replicas agree. It
// also checks that the run did enough work for a pass to mean something.
func (c *checker) checkOutcome() {
	copies := map[place]*history.Event{}
	for e := range c.all {
		switch e.Op {
		case history.Broke:
			c.report(Broke, e, "%s: %s", e.Who, e.Text)
		case history.Stuck:
			c.report(NoProgress, e, "%s", e.Text)
		case history.Replica:
			if first := copies[placeOf(e)]; first == nil {
				copies[placeOf(e)] = e
			} else if first.Text != e.Text {
				c.report(ReplicasDiffer, e, "of %v, %s has %s and %s has %s", placeOf(e), e.Who, e.Text, first.Who, first.Text)
			}
		}
	}
	c.checkEnough()
}

// checkEnough checks that at least a tenth of the sends between the first fault and the healing were stored, and that
// every kind of work succeeded at least once.
func (c *checker) checkEnough() {
	counts, amidFaults := map[string]int{}, false
	for e := range c.all {
		client, _, _ := strings.Cut(e.Who, "-")
		switch {
		case e.Op == history.Fault, e.Op == history.Healed:
			amidFaults = e.Op == history.Fault
		case e.Op == history.DeadLetter:
			counts["dead letters in group "+e.Group]++
		case e.Op == history.Processed:
			counts["records processed by "+client]++
		case e.Op == history.Handled:
			counts["records handled by filtered groups"]++
		case e.Op == history.GrowingHandled:
			counts["records handled from the growing topic"]++
		case e.Op == history.Arrived:
			counts["scheduled records read"]++
		case e.Op == history.Read:
			counts["records read by "+client]++
		case e.Op == history.DidCommit:
			counts["transactions committed by "+client]++
		case e.Op == history.Got && e.Topic == history.Outputs:
			counts["outputs read"]++
		case e.Op == history.Accepted:
			counts["confirmations to share consumers"]++
		case !amidFaults:
		case e.Op == history.Send:
			counts["sends"]++
		case e.Op == history.Stored:
			counts["records stored"]++
			counts["records stored by "+client]++
		case c.confirmed[e.Line] != nil, e.Op == history.OffsetCommitted:
			counts["confirmations in group "+e.Group]++
		}
	}
	for what, least := range map[string]int{
		"records stored": counts["sends"] / 10, "records stored by go": 1, "records stored by java": 1,
		"records processed by go": 1, "records processed by java": 1,
		"confirmations in group stream": 1, "confirmations in group queue": 1,
		"dead letters in group stream": 1, "dead letters in group queue": 1,
		"records handled by filtered groups":     1,
		"records handled from the growing topic": 1,
		"scheduled records read":                 1,

		"transactions committed by go": 1, "transactions committed by stub": 1, "transactions committed by kafka": 1, "outputs read": 1,

		"records stored by kafka": 1, "records read by kafka": 1, "records processed by kafka": 1, "confirmations to share consumers": 1,
		"confirmations in group " + history.ClassicGroup: 1, "confirmations in group " + history.KIP848Group: 1,
	} {
		if counts[what] < least {
			c.report(TooLittle, nil, "%d %s, and not %d", counts[what], what, least)
		}
	}
}
