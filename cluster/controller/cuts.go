package controller

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// maxCuts bounds the cuts of one topic that still have records before them.
const maxCuts = 64

// grow returns a topic's growth once it has this many partitions. A higher count adds a cut, and drops the cuts that
// have no record before them. starts has the oldest offset of each partition, as far as those are known. old is nil
// for a new topic.
func (p *plan) grow(old *stored.Topic, partitions int32, starts *peerpb.StartOffsets) (*stored.Growth, error) {
	name, had := old.GetTopic().GetName(), old.GetTopic().GetConfig().GetPartitions()
	if old == nil || partitions <= had || p.Level < feature.Release2 {
		return old.GetGrowth(), nil
	}
	if uncut := slices.Index(old.GetGrowth().Latest().GetOffsets(), stored.Uncut); uncut >= 0 {
		return nil, errs.Unavailable.New("topic %q has yet to finish growing to %d partitions, which needs a leader for partition %d; try again",
			name, had, uncut)
	}
	cuts := old.GetGrowth().GetCuts()
	for len(cuts) > 0 && starts.GetTopicId() == old.GetTopic().GetId() && trimmed(cuts[0], starts.GetOffsets()) {
		cuts = cuts[1:]
	}
	if len(cuts) >= maxCuts {
		return nil, errs.LimitExceeded.New("topic %q has grown %d times since its oldest records were stored, which is the limit; "+
			"wait for retention to remove them, or use `arus topic trim`", name, maxCuts)
	}
	return &stored.Growth{Partitions: partitions, Cuts: append(slices.Clone(cuts), stored.NewCut(had, partitions))}, nil
}

// trimmed reports whether no partition has a record before a cut.
func trimmed(cut *stored.Cut, starts []int64) bool {
	for i, offset := range cut.GetOffsets() {
		if i >= len(starts) || starts[i] < offset {
			return false
		}
	}
	return true
}

// recordCut stores the offsets of a topic's latest cut that were not known yet, and opens the cut. It ignores a topic
// that has been deleted or has grown again.
func (p *plan) recordCut(made *peerpb.CutMade) {
	old := p.Topics[made.GetTopicId()]
	if old.GetGrowth().Latest().GetPartitions() != made.GetCut().GetPartitions() {
		return
	}
	t := proto.CloneOf(old)
	cut := t.Growth.Latest()
	cut.Open = true
	for i, offset := range cut.Offsets {
		if offset == stored.Uncut {
			cut.Offsets[i] = made.GetCut().Offset(int32(i))
		}
	}
	if !proto.Equal(t, old) {
		p.putTopic(t)
	}
}

// dropCuts drops every complete cut, for a recovery. A recovered log may end before its cut, and a group would then
// wait for records that are lost.
func (p *plan) dropCuts() {
	for _, old := range p.Topics {
		if len(old.GetGrowth().GetCuts()) > 0 {
			t := proto.CloneOf(old)
			t.Growth.Cuts = slices.DeleteFunc(t.Growth.Cuts, (*stored.Cut).Complete)
			p.putTopic(t)
		}
	}
}
