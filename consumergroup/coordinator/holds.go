package coordinator

import (
	"context"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// holdsTimeout is short because a topic must be describable while the groups have no coordinator.
const holdsTimeout = time.Second

// TopicHolds asks the coordinator, wherever it is, which groups keep retention from removing records of a topic.
func (c *Coordinator) TopicHolds(ctx context.Context, topic *arusv1.Topic, partitions []*arusv1.PartitionStatus) ([]*arusv1.TopicHold, error) {
	if topic.GetConfig().GetRetention().GetForever() {
		return nil, nil
	}
	req := &peerpb.HoldsRequest{TopicId: topic.GetId()}
	for _, p := range partitions {
		req.Bounds = append(req.Bounds, &stored.Range{Start: p.GetStartOffset(), End: p.GetEndOffset()})
	}
	ctx, cancel := context.WithTimeoutCause(ctx, holdsTimeout, errNoCoordinator)
	defer cancel()
	res, err := cluster.Query(ctx, c.leader, groupAPI.Holds, req)
	return res.GetHolds(), err
}

func (s service) Holds(ctx context.Context, req *peerpb.HoldsRequest) (*peerpb.HoldsResponse, error) {
	c := s.coordinator
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	if lead.term.Confirm(ctx) != nil {
		return nil, errNoCoordinator
	}
	topic := c.node.Catalog.ByID(req.GetTopicId())
	if topic == nil {
		return nil, errs.Unavailable.New("the groups' coordinator does not know the topic; try again")
	}
	holds := lead.holds(map[string]consumergroup.Removable{topic.GetName(): c.removable(topic, req.GetBounds())})
	return &peerpb.HoldsResponse{Holds: holds[topic.GetName()]}, nil
}

// Holds returns, by topic name, the groups that keep retention from removing records of these topics. It returns nil
// unless this broker is the coordinator.
func (l *LagReader) Holds(census cluster.Census, topics []*arusv1.Topic) map[string][]*arusv1.TopicHold {
	lead, err := l.c.current()
	if err != nil {
		return nil
	}
	removable := map[string]consumergroup.Removable{}
	for _, topic := range topics {
		if !topic.GetConfig().GetRetention().GetUntilAcked() && len(l.c.overdue.ends(topic)) == 0 {
			continue
		}
		var ranges []*stored.Range
		for i := range topic.GetConfig().GetPartitions() {
			bounds, _ := census.Bounds(topic.GetId(), i) // The bounds are empty if the partition has no leader.
			ranges = append(ranges, &stored.Range{Start: bounds.Start, End: bounds.End})
		}
		removable[topic.GetName()] = l.c.removable(topic, ranges)
	}
	return lead.holds(removable)
}

// removable returns the records within a topic's bounds that its retention would remove if no group held them.
func (c *Coordinator) removable(topic *arusv1.Topic, bounds []*stored.Range) consumergroup.Removable {
	if topic.GetConfig().GetRetention().GetUntilAcked() {
		return consumergroup.Removable{TopicID: topic.GetId(), UntilAcked: true, Ranges: bounds}
	}
	ends := c.overdue.ends(topic)
	expired := make([]*stored.Range, len(bounds))
	for i, b := range bounds {
		expired[i] = &stored.Range{Start: b.GetStart(), End: min(b.GetEnd(), ends[int32(i)])}
	}
	return consumergroup.Removable{TopicID: topic.GetId(), Ranges: expired}
}

func (lead *leadership) holds(topics map[string]consumergroup.Removable) map[string][]*arusv1.TopicHold {
	lead.mu.Lock()
	defer lead.mu.Unlock()
	return lead.machine.Holds(topics)
}
