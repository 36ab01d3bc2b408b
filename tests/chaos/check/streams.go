package check

import "github.com/arusmq/arus/tests/chaos/history"

// followStreams completes the events of members' streams with their group, member and
// partition, and pairs each confirmation with its command.
func (c *checker) followStreams() {
	type name struct {
		stream string
		id     uint64
	}
	c.streams, c.confirmed = map[string]*history.Event{}, map[int]*history.Event{}
	commands, partitions := map[name]*history.Event{}, map[uint64]int32{}
	for e := range c.all {
		if e.Op == history.Join {
			c.streams[e.Who] = e
		}
		join := c.streams[e.Who]
		if join == nil {
			continue
		}
		e.Group, e.Member, e.Topic = join.Group, join.Member, history.TopicOf[join.Group]
		switch e.Op {
		case history.Assigned, history.Delivered:
			partitions[e.Epoch] = e.Partition
		case history.Revoking:
			e.Partition = partitions[e.Epoch]
		case history.Commit, history.Ack, history.Fail, history.Release:
			e.Partition, commands[name{e.Who, e.ID}] = partitions[e.Epoch], e
		case history.Confirmed:
			if command := commands[name{e.Who, e.ID}]; command != nil {
				c.confirmed[e.Line] = command
			}
		}
	}
}

// checkEpochs checks that each epoch belongs to one member and one partition, and delivers consecutive offsets. It
// checks that each reader gets consecutive offsets too.
func (c *checker) checkEpochs() {
	type pass struct {
		who   string
		epoch uint64
		place place
	}
	next, furthest, first := map[pass]int64{}, map[uint64]int64{}, map[uint64]*history.Event{}
	for e := range c.all {
		p := pass{e.Who, e.Epoch, placeOf(e)}
		switch {
		case e.Op == history.Assigned:
			if began := first[e.Epoch]; began == nil {
				first[e.Epoch], furthest[e.Epoch] = e, e.Offset
			} else if began.Member != e.Member || began.Partition != e.Partition {
				c.report(TwoOwners, e, "epoch %d is %s's in %v, and on line %d %s's in %v", e.Epoch, e.Member, p.place, began.Line, began.Member, placeOf(began))
			} else if e.Offset > furthest[e.Epoch] {
				c.report(Skip, e, "epoch %d resumes at %v, but was delivered only up to %d", e.Epoch, spotOf(e), furthest[e.Epoch])
			}
			next[p] = e.Offset
		case e.Op == history.Read, e.Op == history.Delivered && e.Group == history.StreamGroup:
			switch want, begun := next[p]; {
			case !begun && e.Op == history.Read:
			case !begun:
				c.report(TwoOwners, e, "%s gets %v under epoch %d, which it was not assigned", e.Member, spotOf(e), e.Epoch)
			case e.Offset > want:
				c.report(Skip, e, "%s gets %v in place of %d", e.Who, spotOf(e), want)
			case e.Offset < want:
				c.report(Rewind, e, "%s gets %v in place of %d", e.Who, spotOf(e), want)
			}
			next[p], furthest[e.Epoch] = e.Offset+1, max(furthest[e.Epoch], e.Offset+1)
		}
	}
	c.checkHandlings()
}

// checkHandlings checks that a client library calls its handler at most once for each delivery. In a stream group, a
// record that is delivered again within the same epoch counts as one delivery.
func (c *checker) checkHandlings() {
	type hand struct {
		member string
		spot   spot
	}
	owed, epochs := map[hand]int{}, map[hand]uint64{}
	for e := range c.all {
		switch h := (hand{e.Member, spotOf(e)}); e.Op {
		case history.Delivered, history.Acquired:
			if e.Group == history.QueueGroup || epochs[h] != e.Epoch {
				owed[h], epochs[h] = owed[h]+1, e.Epoch
			}
		case history.Processed, history.Failed:
			if owed[h]--; owed[h] < 0 {
				c.report(Rewind, e, "%s handles %v more often than it was given it", e.Who, h.spot)
			}
		}
	}
}
