package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
)

// A survey is the state of the replicas, as the live brokers report it. Taking a survey unquiesces no replica.
type survey struct {
	replicas map[string][]*peerpb.ReplicaStatus // by log
	answers  map[uint64]*peerpb.SurveyResponse  // by node id
}

// A surveyor asks the brokers for the state of their replicas, and describes partitions and the cluster from the
// answers.
type surveyor struct {
	catalog *catalog.Catalog
	nodes   nodes
	folder  *dataFolder
	network *peer.Network
}

// survey asks about the replicas of one topic, or of all logs if topicID is empty.
func (v *surveyor) survey(ctx context.Context, topicID string) *survey {
	return v.ask(ctx, &peerpb.SurveyRequest{TopicId: topicID})
}

func (v *surveyor) ask(ctx context.Context, req *peerpb.SurveyRequest) *survey {
	s := &survey{replicas: map[string][]*peerpb.ReplicaStatus{}, answers: map[uint64]*peerpb.SurveyResponse{}}
	var mu sync.Mutex
	brokers := slices.DeleteFunc(v.catalog.Brokers(), func(b *stored.Broker) bool { return !b.Joined() })
	_ = ForEach(ctx, len(brokers), func(ctx context.Context, i int) error {
		node := brokers[i].GetNodeId()
		res, err := Query(ctx, v.nodes.On(node), nodeAPI.Survey, req)
		if err == nil {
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
func (v *surveyor) steadySurvey(ctx context.Context, topicID string) *survey {
	s := v.survey(ctx, topicID)
	for pause := 20 * time.Millisecond; pause < 200*time.Millisecond && ctx.Err() == nil; pause *= 2 {
		electing := slices.DeleteFunc(slices.Collect(maps.Keys(s.replicas)), func(log string) bool {
			return s.leader(log) != nil || !s.hasMajority(log, s.replicas[log][0])
		})
		if len(electing) == 0 {
			break
		}
		time.Sleep(pause)
		again := v.survey(ctx, topicID)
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
// majority, because such a leader is about to step down.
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
