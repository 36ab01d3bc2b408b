package check

import "github.com/arusmq/arus/tests/chaos/history"

type groupPartition struct {
	group     string
	partition int32
}

// A seek is one call of SeekGroup. One that failed may still take effect, at any later time.
type seek struct {
	groupPartition
	began, returned int   // lines; returned is never if the call failed
	from, to        int64 // from is 0 if the call failed
	forward         bool
}

// checkSeeks collects the seeks, and wants a group's position to go back only as far as one of them asked.
func (c *checker) checkSeeks() {
	c.seeks = map[groupPartition][]*seek{}
	byID := map[uint64]*seek{}
	floors := map[groupPartition]int64{}
	for e := range c.all {
		switch e.Op {
		case history.Seeking:
			s := &seek{groupPartition: groupPartition{e.Group, e.Partition}, began: e.Line, returned: never, to: e.Offset}
			byID[e.ID] = s
			c.seeks[s.groupPartition] = append(c.seeks[s.groupPartition], s)
		case history.Sought:
			s := byID[e.ID]
			s.returned, s.from = e.Line, e.Offset
			c.checkPosition(e, s.groupPartition, floors[s.groupPartition])
			floors[s.groupPartition] = s.to
			s.forward = e.Text == history.Forward
			if s.forward { // A group that has passed the target stays where it is.
				floors[s.groupPartition] = max(s.to, s.from)
			}
		case history.Committed:
			p := groupPartition{e.Group, e.Partition}
			c.checkPosition(e, p, floors[p])
			floors[p] = e.Offset
		}
	}
}

// checkPosition holds the position that e shows against the last one known.
func (c *checker) checkPosition(e *history.Event, p groupPartition, floor int64) {
	for _, s := range c.seeks[p] {
		if s.returned == never {
			floor = min(floor, s.to)
		}
	}
	if e.Offset < floor {
		c.report(SeekUndone, e, "%s is at offset %d of partition %d, but had got to %d", p.group, e.Offset, p.partition, floor)
	}
}

// lastSeekBackOver returns the line on which the last successful seek back to an offset or before it began, or 0.
func lastSeekBackOver(seeks []*seek, offset int64) (line int) {
	for _, s := range seeks {
		if s.returned != never && !s.forward && s.to <= offset {
			line = s.began
		}
	}
	return line
}

// mayBeSkipped reports whether a seek may have moved forward over an offset after a line.
func mayBeSkipped(seeks []*seek, offset int64, line int) bool {
	for _, s := range seeks {
		if s.returned > line && s.from <= offset && offset < s.to {
			return true
		}
	}
	return false
}
