package check

import "github.com/arusmq/arus/tests/chaos/history"

// The kinds that a topic which gains partitions can show, one for each mode of group.
const (
	StreamOrderAcrossGrowth Kind = "a stream group gets a key's records out of order as its topic grows"
	QueueOrderAcrossGrowth  Kind = "a queue gets a key's records out of order as its topic grows"
)

var orderKinds = map[string]Kind{
	history.Growing + "-" + history.StreamGroup: StreamOrderAcrossGrowth,
	history.Growing + "-" + history.QueueGroup:  QueueOrderAcrossGrowth,
}

// checkOrderAcrossGrowth checks that a group handles no record before it has handled every acknowledged record of the
// same key that was sent earlier. A record that its producer gave up on holds back no other.
func (c *checker) checkOrderAcrossGrowth() {
	type groupRecord struct {
		group string
		id    uint64
	}
	stored := map[string][]uint64{} // by key
	firstHandled := map[groupRecord]*history.Event{}
	var firsts []*history.Event
	for e := range c.all {
		switch record := (groupRecord{e.Group, e.ID}); {
		case e.Op == history.GrowingStored:
			stored[e.Key] = append(stored[e.Key], e.ID)
		case e.Op == history.GrowingHandled && firstHandled[record] == nil:
			firstHandled[record] = e
			firsts = append(firsts, e)
		}
	}
	for _, e := range firsts {
		for _, id := range stored[e.Key] {
			if earlier := firstHandled[groupRecord{e.Group, id}]; id < e.ID && (earlier == nil || earlier.Line > e.Line) {
				c.report(orderKinds[e.Group], e, "record %d of %s comes from partition %d before record %d", e.ID, e.Key, e.Partition, id)
				break
			}
		}
	}
}
