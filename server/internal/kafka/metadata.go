package kafka

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

// locationCost is about the memory that it takes to survey and describe one partition.
const locationCost = 1 << 10

var metadataCodes = errorCodes{
	errs.Unavailable: kerr.LeaderNotAvailable, errs.Draining: kerr.LeaderNotAvailable, errs.TokenExpired: kerr.LeaderNotAvailable,
}

// An askedTopic is a topic that a Metadata request names, or why there is none.
type askedTopic struct {
	kmsg.MetadataRequestTopic
	found *arusv1.Topic
	err   error
}

func (c *conn) metadata(ctx context.Context, req *kmsg.MetadataRequest, res *kmsg.MetadataResponse) error {
	asked, err := c.findAskedTopics(ctx, req)
	if err != nil {
		return err
	}
	var found []*arusv1.Topic
	var cost int64
	for _, topic := range asked {
		if topic.err == nil {
			found = append(found, topic.found)
			cost += int64(topic.found.GetConfig().GetPartitions()) * locationCost
		}
	}
	// A request of a few bytes may ask for every partition.
	if cost > unchargedCost && !c.reserve(ctx, nil, cost) {
		return context.Cause(ctx)
	}
	v, err := c.viewCluster(ctx, found)
	if err != nil {
		return err
	}
	res.ClusterID, res.ControllerID = &v.clusterID, v.reach(v.Controller).id
	for _, b := range v.brokers {
		res.Brokers = append(res.Brokers, kmsg.MetadataResponseBroker{NodeID: b.id, Host: b.host, Port: b.port})
	}
	if req.IncludeClusterAuthorizedOperations {
		res.AuthorizedOperations = clusterOperations(auth.CallerOf(ctx))
	}
	for _, topic := range asked {
		t := kmsg.NewMetadataResponseTopic()
		t.Topic, t.TopicID, t.ErrorCode = topic.Topic, topic.TopicID, c.code(metadataCodes, topic.err)
		if topic.err == nil {
			name, id := topic.found.GetName(), topic.found.GetId()
			t.Topic, t.TopicID, t.IsInternal = &name, uuidOf(id), isInternal(name)
			for index, at := range v.Partitions[id] {
				t.Partitions = append(t.Partitions, v.describePartition(int32(index), at))
			}
			if req.IncludeTopicAuthorizedOperations {
				t.AuthorizedOperations = topicOperations(auth.CallerOf(ctx), name)
			}
		}
		res.Topics = append(res.Topics, t)
	}
	return nil
}

// isInternal reports whether clients' patterns should leave a topic out. They leave out reserved topics, so that a group
// does not read its own dead letters. Kafka's clients also expect that of the topics in which Kafka keeps its own state.
// Here those exist only if someone creates them, as by copying every topic of a Kafka cluster.
func isInternal(topic string) bool {
	return names.Reserved(topic) || topic == "__consumer_offsets" || topic == "__transaction_state"
}

// findAskedTopics looks up each topic that a request names, once, or else returns all that the caller may see.
func (c *conn) findAskedTopics(ctx context.Context, req *kmsg.MetadataRequest) (asked []askedTopic, err error) {
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		all, err := c.allTopics(ctx)
		for _, topic := range all {
			asked = append(asked, askedTopic{found: topic})
		}
		return asked, err
	}
	create := req.Version < 4 || req.AllowAutoTopicCreation
	byUUID := sync.OnceValues(func() (map[uuid]*arusv1.Topic, error) { return c.topicsByUUID(ctx) })
	seen := map[any]bool{} // names and uuids
	var outage error
	for _, named := range req.Topics {
		topic := askedTopic{MetadataRequestTopic: named}
		byName := named.Topic != nil && named.TopicID == uuid{}
		var key any = named.TopicID
		if byName {
			key = *named.Topic
		}
		switch {
		case seen[key]:
			continue
		case outage != nil: // Each further lookup would wait as long as the one that failed.
			topic.err = outage
		case byName:
			topic.found, topic.err = c.findTopic(ctx, *named.Topic, create)
		default:
			topic.found, topic.err = findByUUID(byUUID, named.TopicID)
		}
		if errors.Is(topic.err, errs.Unavailable) {
			outage = topic.err
		}
		seen[key] = true
		asked = append(asked, topic)
	}
	return asked, nil
}

// findTopic returns the topic of a name. With create, it makes the topic if the broker is set to and the caller may
// produce to it.
func (c *conn) findTopic(ctx context.Context, name string, create bool) (*arusv1.Topic, error) {
	if err := names.CheckTopic(name); err != nil {
		return nil, err
	}
	if create && !names.Reserved(name) && auth.CallerOf(ctx).OnTopic(auth.Produce, name) == nil {
		route, err := c.server.Broker.RouteToProduce(ctx, name)
		return route.Topic, err
	}
	route, err := c.server.Broker.Route(ctx, name)
	return route.Topic, err
}

func findByUUID(byUUID func() (map[uuid]*arusv1.Topic, error), id uuid) (*arusv1.Topic, error) {
	topics, err := byUUID()
	if err == nil && topics[id] == nil {
		return nil, errUnknownTopicID
	}
	return topics[id], err
}

func (v clusterView) describePartition(index int32, at cluster.Location) kmsg.MetadataResponseTopicPartition {
	p := kmsg.MetadataResponseTopicPartition{
		Partition: index, Leader: v.reach(at.Leader).id, LeaderEpoch: records.LeaderEpoch(at.Term),
		Replicas: brokerIDs(at.Replicas), ISR: brokerIDs(at.InSync), OfflineReplicas: brokerIDs(at.Down),
	}
	if at.Offline {
		p.ErrorCode, p.Leader = kerr.LeaderNotAvailable.Code, -1
	}
	return p
}

func brokerIDs(nodes []uint64) []int32 {
	ids := make([]int32, len(nodes))
	for i, node := range nodes {
		ids[i] = int32(node)
	}
	return ids
}
