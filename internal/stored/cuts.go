package stored

import "slices"

// Uncut is a Cut's offset for a partition that has yet to be cut.
const Uncut = -1

// NewCut returns the cut for a growth from one partition count to another, with no partition cut yet.
func NewCut(from, to int32) *Cut {
	return &Cut{Offsets: slices.Repeat([]int64{Uncut}, int(from)), Partitions: to}
}

// Offset returns the offset of a partition's first record after the cut, or Uncut. All the records of a partition that
// was added are after the cut. c may be nil.
func (c *Cut) Offset(partition int32) int64 {
	if int(partition) >= len(c.GetOffsets()) {
		return 0
	}
	return c.Offsets[partition]
}

// Complete reports whether every partition has been cut. c may be nil.
func (c *Cut) Complete() bool { return !slices.Contains(c.GetOffsets(), Uncut) }

// Latest returns the latest cut, or nil. Only that one can be incomplete. g may be nil.
func (g *Growth) Latest() *Cut {
	if len(g.GetCuts()) == 0 {
		return nil
	}
	return g.Cuts[len(g.Cuts)-1]
}
