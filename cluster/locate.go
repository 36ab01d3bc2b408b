package cluster

import (
	"context"
	"maps"
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// Locations says which brokers take Kafka's clients, and which of them lead some topics' partitions.
type Locations struct {
	// Brokers are those that are ready for clients and advertise an address for Kafka's, in the order of their ids.
	Brokers []*arusv1.BrokerAddress
	// Controller and Coordinator are node ids, or 0 during an election.
	Controller, Coordinator uint64
	// Partitions has each topic's partitions in order, by topic id.
	Partitions map[string][]Location
}

// A Location is where a partition's replicas are, by node id.
type Location struct {
	// Leader is 0 during an election, and while the partition is offline.
	Leader uint64
	// Term is the leader's Raft term. With no leader it is that of the latest entry, or 0 if no replica is up.
	Term uint64
	// Offline means that too few replicas are up to elect a leader.
	Offline bool
	// Replicas has the preferred leader first. Down are those of them that are not in service.
	Replicas, InSync, Down []uint64
}

// Locate asks every live broker about its replicas of some topics. It unquiesces no partition. The cluster must be at
// feature level 2.
func (v *surveyor) Locate(ctx context.Context, topics []*arusv1.Topic) Locations {
	req := &peerpb.SurveyRequest{WithStores: true}
	for _, topic := range topics {
		req.TopicIds = append(req.TopicIds, topic.GetId())
	}
	s := v.ask(ctx, req)
	found := Locations{
		Controller:  stored.NodeOf(s.leader(stored.CatalogLog).GetId()),
		Coordinator: stored.NodeOf(s.leader(stored.GroupsLog).GetId()),
		Partitions:  map[string][]Location{},
	}
	for _, node := range slices.Sorted(maps.Keys(s.answers)) {
		state, address := v.network.State(node), s.answers[node].GetKafkaAddress()
		if address != "" && state.Ready && !state.Draining {
			found.Brokers = append(found.Brokers, &arusv1.BrokerAddress{NodeId: node, Address: address})
		}
	}
	for _, topic := range topics {
		locations := make([]Location, topic.GetConfig().GetPartitions())
		for i := range locations {
			log := stored.Log(topic.GetId(), int32(i))
			locations[i] = s.locate(log, v.catalog.Placement(log))
		}
		found.Partitions[topic.GetId()] = locations
	}
	return found
}

func (s *survey) locate(log string, placement *stored.Placement) Location {
	leader := s.leader(log)
	at := Location{
		Leader: stored.NodeOf(leader.GetId()), Term: leader.GetLeads(), Offline: true,
		Replicas: stored.NodesOf(placement.GetReplicas()), InSync: stored.NodesOf(s.inSync(log)),
	}
	for _, r := range s.replicas[log] {
		at.Term = max(at.Term, r.GetLastTerm())
		at.Offline = at.Offline && !s.hasMajority(log, r)
	}
	for _, id := range placement.GetReplicas() {
		if r := s.replica(log, id); r == nil || r.GetError() != nil {
			at.Down = append(at.Down, stored.NodeOf(id))
		}
	}
	return at
}
