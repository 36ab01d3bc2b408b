package coordinator

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// Compactable asks the coordinator, wherever it is, how far some partitions may be compacted. It lowers each offset to that of
// the oldest record that a retaining queue has yet to settle, or a group to dead-letter. Both maps are by log.
func (c *Coordinator) Compactable(ctx context.Context, offsets map[string]int64) (map[string]int64, error) {
	res, err := cluster.Query(ctx, c.leader, groupAPI.Compactable, &peerpb.LogOffsets{Offsets: offsets})
	return res.GetOffsets(), err
}

func (s service) Compactable(_ context.Context, req *peerpb.LogOffsets) (*peerpb.LogOffsets, error) {
	c := s.coordinator
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	res := &peerpb.LogOffsets{Offsets: map[string]int64{}}
	return res, lead.read(func(m *consumergroup.Machine) error {
		oldestHeld := m.OldestHeld()
		for log, offset := range req.GetOffsets() {
			topicID, partition := stored.SplitLog(log)
			if topic := c.node.Catalog.ByID(topicID); topic != nil { // Otherwise the groups that are bound to its name are unknown.
				res.Offsets[log] = min(offset, oldestHeld(topic.GetName(), topicID, partition))
			}
		}
		return nil
	})
}
