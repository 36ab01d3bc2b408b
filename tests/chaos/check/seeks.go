package check

import "github.com/arusmq/arus/tests/chaos/history"

type groupPartition struct {
	group     string
	partition int32
}

// A seek is one call of SeekGroup. A call that failed might still take effect, at any later time.
type seek struct {
	groupPartition
	began, returned int   // line numbers; returned is the constant never if the call failed
	from, to        int64 // from is 0 if the call failed
	forward         bool
}

// checkSeeks collects the seeks, and checks that a group's offset goes back only as far as some seek asked.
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

// checkPosition checks that the offset in e is not below floor, the group's last known offset. A failed seek lowers the
// floor to its target, since it might have taken effect.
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

// lastSeekBackOver finds the last successful backward seek whose target is at or before offset. It returns the line on
// which that seek began, or 0 if there is none.
func lastSeekBackOver(seeks []*seek, offset int64) (line int) {
	for _, s := range seeks {
		if s.returned != never && !s.forward && s.to <= offset {
			line = s.began
		}
	}
	return line
}

// mayBeSkipped reports whether a seek that took effect after the given line might have moved the group forward past
// offset.
func mayBeSkipped(seeks []*seek, offset int64, line int) bool {
	for _, s := range seeks {
		if s.returned > line && s.from <= offset && offset < s.to {
			return true
		}
	}
	return false
}
