package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/arusmq/arus/cluster/controller"
	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/replica"
)

// maxListedPartitions bounds the offline, under-replicated and moving partitions that DescribeCluster lists, in the
// field that the API calls troubled.
const maxListedPartitions = 1000

// DescribePartitions returns the state of a topic's partitions.
func (v *surveyor) DescribePartitions(ctx context.Context, topic *arusv1.Topic) (statuses []*arusv1.PartitionStatus) {
	s := v.steadySurvey(ctx, topic.GetId())
	for i := range topic.GetConfig().GetPartitions() {
		statuses = append(statuses, s.describe(topic, i, v.catalog.Placement(stored.Log(topic.GetId(), i))))
	}
	return statuses
}

// describe returns a partition's state.
func (s *survey) describe(topic *arusv1.Topic, index int32, placement *stored.Placement) *arusv1.PartitionStatus {
	log := stored.Log(topic.GetId(), index)
	leader := s.leader(log)
	bounds := replica.DecodeBounds(leader.GetBounds())
	status := &arusv1.PartitionStatus{
		Partition: index, Leader: stored.NodeOf(leader.GetId()), Bytes: leader.GetBytes(),
		StartOffset: bounds.Start, EndOffset: bounds.LogEnd(), HeldBack: heldBackBy(leader),
		Scheduled: leader.GetScheduled(), NextDueTime: nextDueIn(leader),
		Replicas: stored.NodesOf(placement.GetReplicas()), Leaving: stored.NodesOf(placement.GetLeaving()), InSync: stored.NodesOf(s.inSync(log)),
	}
	if topic.GetConfig().GetCompact() {
		status.CompactedOffset, status.UncompactedBytes = leader.GetCompactedOffset(), leader.GetUncompactedBytes()
	}
	for _, r := range s.replicas[log] { // A follower may have applied the instruction before the leader.
		status.TombstonesDroppedOffset = max(status.TombstonesDroppedOffset, r.GetTombstonesDroppedOffset())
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

// nextDueIn returns when a replica's first scheduled record is due, or nil. The replica may be nil.
func nextDueIn(r *peerpb.ReplicaStatus) *timestamppb.Timestamp {
	if r.GetScheduled() == 0 || r.GetNextDueMs() == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMilli(r.GetNextDueMs()))
}

// heldBackBy returns the oldest open transaction of a replica, or nil. The replica may be nil.
func heldBackBy(r *peerpb.ReplicaStatus) *arusv1.HeldBack {
	oldest := r.GetOldestTransaction()
	if oldest == nil {
		return nil
	}
	since := timestamppb.New(time.UnixMilli(oldest.GetTimeMs()))
	return &arusv1.HeldBack{Offset: r.GetBounds().GetEnd(), Producer: oldest.GetTransaction().GetProducer(), Since: since}
}

// DescribeCluster implements the call of that name.
func (a Admin) DescribeCluster(ctx context.Context) (*arusv1.DescribeClusterResponse, error) {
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

func (v *surveyor) describeCluster(view catalog.View, s *survey) *arusv1.DescribeClusterResponse {
	reply := &arusv1.DescribeClusterResponse{
		ClusterId: v.folder.ClusterID(), NodeId: v.folder.ID(), FeatureLevel: uint32(view.Level),
		Controller: stored.NodeOf(s.leader(stored.CatalogLog).GetId()), Coordinator: stored.NodeOf(s.leader(stored.GroupsLog).GetId()),
	}
	brokers := map[uint64]*arusv1.BrokerStatus{}
	for node, b := range view.Brokers {
		brokers[node] = v.describeBroker(b, s)
		if !b.GetRemoved() {
			reply.Brokers = append(reply.Brokers, brokers[node])
		}
	}
	slices.SortFunc(reply.Brokers, func(a, b *arusv1.BrokerStatus) int { return cmp.Compare(a.GetNodeId(), b.GetNodeId()) })

	var offline, underReplicated, moving []*arusv1.TopicPartitionStatus
	for _, topic := range v.catalog.Topics() {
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
	listed := slices.Concat(offline, underReplicated, moving)
	reply.Offline, reply.UnderReplicated, reply.Troubled = int32(len(offline)), int32(len(underReplicated)), listed[:min(len(listed), maxListedPartitions)]
	reply.Settled = controller.Settled(view, v.network.State)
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

func (v *surveyor) describeBroker(b *stored.Broker, s *survey) *arusv1.BrokerStatus {
	state, answer := v.network.State(b.GetNodeId()), s.answers[b.GetNodeId()]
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
