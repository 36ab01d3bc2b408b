package check

import "github.com/arusmq/arus/tests/chaos/history"

// checkAccepts is checkAcks for share consumers. A record that either kind of member has settled is not given to the other
// kind, nor to a share consumer. As there, the other streams and sessions that were open at the confirmation are exempt.
func (c *checker) checkAccepts() {
	type request struct {
		id        uint64
		partition int32
	}
	opened, accepting, settled := map[string]int{}, map[request][]int64{}, map[spot]*history.Event{}
	for e := range c.all {
		switch r := (request{e.ID, e.Partition}); e.Op {
		case history.Join, history.ShareOpened:
			opened[e.Who] = e.Line
		case history.Accepting:
			accepting[r] = append(accepting[r], e.Offsets...)
		case history.Accepted:
			for _, offset := range accepting[r] {
				settled[spot{placeOf(e), offset}] = e
			}
		case history.Confirmed:
			if ack := c.confirmed[e.Line]; ack != nil && ack.Op == history.Ack {
				for _, offset := range ack.Offsets {
					settled[spot{placeOf(ack), offset}] = e
				}
			}
		case history.Delivered, history.Acquired:
			confirmation := settled[spotOf(e)]
			if confirmation == nil || e.Op == history.Delivered && confirmation.Op == history.Confirmed { // That is for checkAcks.
				continue
			}
			if confirmation.Who == e.Who || confirmation.Line < opened[e.Who] {
				c.report(CommitBack, e, "%v is delivered, but it was settled on line %d", spotOf(e), confirmation.Line)
			}
		}
	}
}
