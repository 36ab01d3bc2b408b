package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/peerpb/peerpbconnect"
)

const maxTroubled = 1000

// A survey is the state of the replicas, as the live brokers report it. Taking one unquiesces no replica.
type survey struct {
	replicas map[string][]*peerpb.ReplicaStatus // by log
	answers  map[uint64]*peerpb.SurveyResponse  // by node id
}

// survey asks about the replicas of one topic, or of all.
func (n *Node) survey(ctx context.Context, topicID string) *survey {
	s := &survey{replicas: map[string][]*peerpb.ReplicaStatus{}, answers: map[uint64]*peerpb.SurveyResponse{}}
	var mu sync.Mutex
	brokers := slices.DeleteFunc(n.Catalog.Brokers(), func(b *stored.Broker) bool { return !b.Joined() })
	_ = ForEach(ctx, len(brokers), func(ctx context.Context, i int) error {
		var res *peerpb.SurveyResponse
		node := brokers[i].GetNodeId()
		if n.To(ctx, node, nodeCall(n.relayer, peerpbconnect.NodeServiceClient.Survey, &peerpb.SurveyRequest{TopicId: topicID}, &res)) == nil {
			mu.Lock()
			defer mu.Unlock()
			s.answers[node] = res
			for _, r := range res.GetReplicas() {
				s.replicas[r.GetLog()] = append(s.replicas[r.GetLog()], r)
			}
		}
		return nil
	})
	return s
}

// steadySurvey is survey, but asks again, a few times, about logs that have a majority and no leader, since they may
// be in an election.
func (n *Node) steadySurvey(ctx context.Context, topicID string) *survey {
	s := n.survey(ctx, topicID)
	for pause := 20 * time.Millisecond; pause < 200*time.Millisecond && ctx.Err() == nil; pause *= 2 {
		electing := slices.DeleteFunc(slices.Collect(maps.Keys(s.replicas)), func(log string) bool {
			return s.leader(log) != nil || !s.hasMajority(log, s.replicas[log][0])
		})
		if len(electing) == 0 {
			break
		}
		time.Sleep(pause)
		again := n.survey(ctx, topicID)
		for _, log := range electing {
			if again.leader(log) != nil {
				s.replicas[log] = again.replicas[log]
			}
		}
	}
	return s
}

// hasMajority reports whether most of the voters that a replica knows of are in service.
func (s *survey) hasMajority(log string, r *peerpb.ReplicaStatus) bool {
	return stored.Majority(r.GetVoters(), func(id uint64) bool {
		return s.replica(log, id).GetLastIndex() != 0 && s.replica(log, id).GetError() == nil
	})
}

// leader returns the replica that leads a log in the latest term, or nil. It ignores a leader that has lost its
// majority, because that one is about to step down.
func (s *survey) leader(log string) (leader *peerpb.ReplicaStatus) {
	for _, r := range s.replicas[log] {
		if r.GetLeads() > leader.GetLeads() && s.hasMajority(log, r) {
			leader = r
		}
	}
	return leader
}

// replica returns the replica with a Raft id, or nil.
func (s *survey) replica(log string, id uint64) *peerpb.ReplicaStatus {
	if i := slices.IndexFunc(s.replicas[log], func(r *peerpb.ReplicaStatus) bool { return r.GetId() == id }); i >= 0 {
		return s.replicas[log][i]
	}
	return nil
}

func (s *survey) answered(node uint64) bool { return s.answers[node] != nil }

// inSync returns the Raft ids that the leader counts as in sync, without those that are down or out of service.
func (s *survey) inSync(log string) []uint64 {
	return slices.DeleteFunc(slices.Clone(s.leader(log).GetInSync()), func(id uint64) bool {
		r := s.replica(log, id)
		return r.GetError() != nil || r == nil
	})
}

// describe returns a partition's state.
func (s *survey) describe(topic *arusv1.Topic, index int32, placement *stored.Placement) *arusv1.PartitionStatus {
	log := stored.Log(topic.GetId(), index)
	leader := s.leader(log)
	status := &arusv1.PartitionStatus{
		Partition: index, Leader: stored.NodeOf(leader.GetId()), Bytes: leader.GetBytes(),
		StartOffset: leader.GetBounds().GetStart(), EndOffset: leader.GetBounds().GetEnd(),
		Replicas: stored.NodesOf(placement.GetReplicas()), Leaving: stored.NodesOf(placement.GetLeaving()), InSync: stored.NodesOf(s.inSync(log)),
	}
	if leader != nil {
		return status
	}
	for _, r := range s.replicas[log] {
		status.Error = cmp.Or(status.Error, r.GetError())
	}
	status.Error = cmp.Or(status.Error, errs.ToProto(errs.Unavailable.New(
		"it has no leader, with %d of its %d replicas up", len(s.replicas[log]), len(status.Replicas))))
	return status
}

// DescribePartitions returns the state of a topic's partitions.
func (n *Node) DescribePartitions(ctx context.Context, topic *arusv1.Topic) (statuses []*arusv1.PartitionStatus) {
	s := n.steadySurvey(ctx, topic.GetId())
	for i := range topic.GetConfig().GetPartitions() {
		statuses = append(statuses, s.describe(topic, i, n.Catalog.Placement(stored.Log(topic.GetId(), i))))
	}
	return statuses
}

// DescribeCluster implements the call of that name.
func (a Admin) DescribeCluster(ctx context.Context, _ *arusv1.DescribeClusterRequest) (*arusv1.DescribeClusterResponse, error) {
	n := a.node
	stale := n.Sync(ctx)
	if n.Catalog.Broker(n.ID()) == nil {
		return nil, cmp.Or(stale, n.checkBroker(n.ID()))
	}
	reply := n.Census(ctx).Cluster()
	reply.Stale = stale != nil
	reply.Settled = reply.Settled && !reply.Stale
	return reply, ctx.Err()
}

func (n *Node) describeCluster(view catalog.View, s *survey) *arusv1.DescribeClusterResponse {
	reply := &arusv1.DescribeClusterResponse{
		ClusterId: n.ClusterID(), NodeId: n.ID(), FeatureLevel: uint32(view.Level),
		Controller: stored.NodeOf(s.leader(stored.CatalogLog).GetId()), Coordinator: stored.NodeOf(s.leader(stored.GroupsLog).GetId()),
	}
	brokers := map[uint64]*arusv1.BrokerStatus{}
	for node, b := range view.Brokers {
		brokers[node] = n.describeBroker(b, s)
		if !b.GetRemoved() {
			reply.Brokers = append(reply.Brokers, brokers[node])
		}
	}
	slices.SortFunc(reply.Brokers, func(a, b *arusv1.BrokerStatus) int { return cmp.Compare(a.GetNodeId(), b.GetNodeId()) })

	var offline, underReplicated, moving []*arusv1.TopicPartitionStatus
	for _, topic := range n.Catalog.Topics() {
		for i := range view.Topics[topic.GetId()].GetTopic().GetConfig().GetPartitions() {
			log := stored.Log(topic.GetId(), i)
			placement := view.Placements[log]
			status := &arusv1.TopicPartitionStatus{Topic: topic.GetName(), Status: s.describe(topic, i, placement)}
			s.addToTotals(log, placement, reply, brokers)
			switch {
			case status.Status.GetLeader() == 0:
				offline = append(offline, status)
			case len(status.Status.GetInSync()) < int(topic.GetConfig().GetReplicas()):
				underReplicated = append(underReplicated, status)
			case placement.GetMoving():
				moving = append(moving, status)
			}
		}
	}
	troubled := slices.Concat(offline, underReplicated, moving)
	reply.Offline, reply.UnderReplicated, reply.Troubled = int32(len(offline)), int32(len(underReplicated)), troubled[:min(len(troubled), maxTroubled)]
	reply.Settled = controller.Settled(view, n.Network.State)
	return reply
}

// addToTotals adds a partition to the cluster's and its brokers' totals.
func (s *survey) addToTotals(log string, placement *stored.Placement, total *arusv1.DescribeClusterResponse, brokers map[uint64]*arusv1.BrokerStatus) {
	leader := s.leader(log)
	total.Partitions++
	if placement.GetMoving() {
		total.Moving++
	}
	for _, node := range stored.NodesOf(placement.All()) {
		brokers[node].Replicas++
	}
	for _, id := range placement.GetReplicas() {
		if leader != nil && !slices.Contains(leader.GetVoters(), id) {
			total.BytesToCopy += max(0, leader.GetBytes()-s.replica(log, id).GetBytes())
		}
	}
	for _, r := range s.replicas[log] {
		if b := brokers[stored.NodeOf(r.GetId())]; b != nil {
			b.Bytes += r.GetBytes()
			if r == leader {
				b.Leaders++
			}
		}
	}
}

func (n *Node) describeBroker(b *stored.Broker, s *survey) *arusv1.BrokerStatus {
	state, answer := n.Network.State(b.GetNodeId()), s.answers[b.GetNodeId()]
	status := &arusv1.BrokerStatus{
		NodeId: b.GetNodeId(), Address: b.GetAddress(), PeerAddress: b.GetPeerAddress(), Leaving: b.GetLeaving(),
		DiskFull: state.Live && state.Full, Version: answer.GetVersion(), FreeBytes: answer.GetFreeBytes(), Traffic: answer.GetTraffic(),
	}
	if state.Live {
		status.FeatureLevel = uint32(state.Level)
	}
	switch {
	case !b.Joined():
		status.State = arusv1.BrokerState_BROKER_STATE_AWAITED
	case !state.Live:
		status.State = arusv1.BrokerState_BROKER_STATE_DOWN
	case state.Draining:
		status.State = arusv1.BrokerState_BROKER_STATE_DRAINING
	case state.Ready:
		status.State = arusv1.BrokerState_BROKER_STATE_READY
	default:
		status.State = arusv1.BrokerState_BROKER_STATE_CATCHING_UP
	}
	return status
}
