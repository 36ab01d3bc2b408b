package coordinator

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// approveExpiry asks the coordinator, wherever it is, how many of the expired records may be removed.
func (c *Coordinator) approveExpiry(ctx context.Context, expired []*peerpb.Expired) ([]int64, error) {
	req := &peerpb.ExpireRequest{Partitions: expired}
	res, err := cluster.Query(ctx, c.leader, groupAPI.Expire, req)
	return res.GetOffsets(), err
}

func (s service) Expire(_ context.Context, req *peerpb.ExpireRequest) (*peerpb.ExpireResponse, error) {
	c := s.coordinator
	lead, err := c.current()
	if err != nil {
		return nil, err
	}
	count := len(req.GetPartitions())
	expire := consumergroup.Expire{Partitions: make([]consumergroup.Expired, count), Removable: make([]int64, count)}
	for i, asked := range req.GetPartitions() {
		topicID, partition := stored.SplitLog(asked.GetLog())
		topic := c.node.Catalog.ByID(topicID)
		// The two retention ages differ if the retention has just changed, or if one broker's catalog is behind.
		// Nothing is approved then, and the partition's leader asks again later.
		if retentionAge(topic) == time.Duration(asked.GetAgeNs()) {
			expire.Partitions[i] = consumergroup.Expired{Topic: topic.GetName(), TopicID: topicID, Partition: partition, Offset: asked.GetOffset()}
		}
	}
	if err := lead.run(expire); err != nil {
		return nil, err
	}
	c.overdue.forgetChanged(func(topicID string) time.Duration { return retentionAge(c.node.Catalog.ByID(topicID)) })
	for i, p := range expire.Partitions {
		if p.Offset > expire.Removable[i] {
			c.overdue.note(p, time.Duration(req.GetPartitions()[i].GetAgeNs()))
		}
	}
	return &peerpb.ExpireResponse{Offsets: expire.Removable}, nil
}

// retentionAge returns 0 for a topic whose records do not expire, and for nil.
func retentionAge(topic *arusv1.Topic) time.Duration {
	return topic.GetConfig().GetRetention().GetAge().AsDuration()
}

// overdueRecords remembers the expired records that leaders could not remove, so that the groups
// which hold them can be named. It has at most one offset for each partition, and is safe for concurrent use.
type overdueRecords struct {
	mu      sync.Mutex
	byTopic map[overdueTopic]map[int32]int64 // by partition, the offset after its overdue records
}

// An overdueTopic is a topic and its retention age. The age is part of the key, because records that had expired under
// one age might not have expired once the age is changed.
type overdueTopic struct {
	id  string
	age time.Duration
}

func (o *overdueRecords) note(p consumergroup.Expired, age time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byTopic == nil {
		o.byTopic = map[overdueTopic]map[int32]int64{}
	}
	topic := overdueTopic{p.TopicID, age}
	if o.byTopic[topic] == nil {
		o.byTopic[topic] = map[int32]int64{}
	}
	o.byTopic[topic][p.Partition] = p.Offset
}

// forgetChanged drops the topics that are deleted or whose retention age has changed.
func (o *overdueRecords) forgetChanged(ageOf func(topicID string) time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.byTopic, func(topic overdueTopic, _ map[int32]int64) bool { return ageOf(topic.id) != topic.age })
}

// ends returns the offset after a topic's overdue records, for each partition that has had any.
func (o *overdueRecords) ends(topic *arusv1.Topic) map[int32]int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.byTopic[overdueTopic{topic.GetId(), retentionAge(topic)}])
}
