package check

import (
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/partitioner"
	"github.com/arusmq/arus/tests/chaos/history"
)

// checkGrowth checks that no broker uses a topic's old partition count after partitions were added. A broker that is
// not up to date is allowed to refuse the call instead.
func (c *checker) checkGrowth() {
	partitions := map[string]int{} // by topic, once it has grown
	records := map[string]int{}    // how many records were acknowledged, by topic
	placeBy := map[string]int{}    // the topic's partition count when each value was sent
	for e := range c.all {
		switch e.Op {
		case history.Grown:
			partitions[e.Topic] = e.Count
		case history.Publishing:
			placeBy[e.Value] = partitions[e.Topic]
		case history.Published:
			records[e.Topic]++
			count := int32(placeBy[e.Value])
			if count > 0 && e.Partition != partitioner.Partition(arusv1.Partitioner_PARTITIONER_MURMUR2, []byte(e.Key), count) {
				c.report(Misplaced, e, "%s puts the key %s in %v, which is not its partition of %d", e.Who, e.Key, placeOf(e), count)
			}
		case history.Counted:
			if e.Count < partitions[e.Topic] {
				c.report(StaleAnswer, e, "%s shows %d partitions of %s, which has %d", e.Who, e.Count, e.Topic, partitions[e.Topic])
			}
		case history.ReadAll:
			if e.Count < records[e.Topic] {
				c.report(StaleAnswer, e, "a read of %s through %s ends after %d records of %d", e.Topic, e.Who, e.Count, records[e.Topic])
			}
		}
	}
}

// checkOldCopies checks that a broker which starts on an old copy of its data folder sets that data aside. Otherwise a
// broker is allowed to set its data aside only if the data is damaged. If a broker votes in Raft with an old copy,
// checkLogs finds the records that are lost as a result.
func (c *checker) checkOldCopies() {
	restored := map[string]*history.Event{} // by broker, while it has the old copy
	damaged := map[string]bool{}
	reportKept := func(e *history.Event) {
		if e != nil {
			c.report(OldCopyKept, e, "%s goes on with it", e.Who)
		}
	}
	for e := range c.all {
		switch e.Op {
		case history.Damaged:
			damaged[e.Who] = true
		case history.Restored:
			reportKept(restored[e.Who])
			restored[e.Who] = e
		case history.Emptied:
			delete(restored, e.Who)
		case history.SetAside:
			if restored[e.Who] == nil && !damaged[e.Who] {
				c.report(SetAsideBaseless, e, "%s has %s", e.Who, e.Text)
			}
			delete(restored, e.Who)
		}
	}
	for _, e := range restored {
		reportKept(e)
	}
}
