package differential

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file has the scripts for the consumer protocol of KIP-848.

// The epochs with which a member leaves: for good, or until its instance restarts.
const leaving, restarting = -1, -2

type (
	beatRequest  = kmsg.ConsumerGroupHeartbeatRequest
	beatResponse = kmsg.ConsumerGroupHeartbeatResponse
)

// beat is a heartbeat that changes nothing.
func (m member) beat() *beatRequest {
	return &beatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, MemberEpoch: m.generation, RebalanceTimeoutMillis: -1}
}

// subscribe is a member's first heartbeat.
func (m member) subscribe(topics ...string) *beatRequest {
	req := m.inGeneration(0).beat()
	req.RebalanceTimeoutMillis, req.SubscribedTopicNames = 30_000, topics
	req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	return req
}

// consume sends a member's heartbeats until the broker gives it count partitions, and then confirms that it has them. It
// compares only the final answer, because a broker may take any number of heartbeats to get there.
func (s *session) consume(step string, m member, first *beatRequest, count int) member {
	s.t.Helper()
	req := *first

	await(s, &req, func(res *beatResponse) bool {
		if res.ErrorCode != 0 {
			return false
		}
		m.generation = res.MemberEpoch
		req = *m.beat()
		if res.Assignment == nil {
			return false
		}
		owned := []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		partitions := 0
		for _, topic := range res.Assignment.Topics {
			owned = append(owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
			partitions += len(topic.Partitions)
		}
		req.Topics = owned
		return partitions == count
	})
	res := s.ask(step, &req).(*beatResponse)
	return m.inGeneration(res.MemberEpoch)
}

func (s *session) describeConsumers(step, group string) {
	s.ask(step, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}})
	s.listGroups(step, &kmsg.ListGroupsRequest{})
}

func badHeartbeats(s *session) {
	s.awaitCoordinator()
	topic := s.topic("t", 1)
	m := member{group: s.name("g"), id: s.name("m")}
	changed := func(step string, change func(*beatRequest)) {
		req := m.subscribe(topic)
		change(req)
		s.ask(step, req)
	}
	changed("an empty group id", func(r *beatRequest) { r.Group = "" })
	changed("no rebalance timeout", func(r *beatRequest) { r.RebalanceTimeoutMillis = -1 })
	changed("no subscription", func(r *beatRequest) { r.SubscribedTopicNames = nil })
	changed("no list of partitions", func(r *beatRequest) { r.Topics = nil })
	changed("a new member with partitions", func(r *beatRequest) {
		r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: unknownID, Partitions: []int32{0}}}
	})
	changed("an unknown assignor", func(r *beatRequest) { r.ServerAssignor = new("lottery") })
	changed("an empty instance id", func(r *beatRequest) { r.InstanceID = new("") })
	changed("an epoch of -3", func(r *beatRequest) { r.MemberEpoch = -3 })
	changed("restarting with no instance id", func(r *beatRequest) { r.MemberEpoch = restarting })
	if s.version(kmsg.ConsumerGroupHeartbeat) >= 1 {
		changed("no member id", func(r *beatRequest) { r.MemberID = "" })
		changed("a bad pattern", func(r *beatRequest) { r.SubscribedTopicRegex = new("(") })
	}
	s.ask("a missing group", member{group: s.name("missing"), id: m.id, generation: 1}.beat())
	s.ask("leaving a missing group", member{group: s.name("missing"), id: m.id, generation: leaving}.beat())
	s.ask("a missing group", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{s.name("missing")}})
	s.ask("an empty group id", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{""}})

	classic := s.loneMember(s.name("classic"), topic)
	s.ask("a classic group", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{classic.group}})
	changed("a group with a classic member", func(r *beatRequest) { r.Group = classic.group })
}

// consumerGroup is the life of a group with one member.
func consumerGroup(s *session) {
	s.awaitCoordinator()
	topic, group := s.topic("t", 2), s.name("g")
	m := member{group: group, id: s.name("m")}
	m = s.consume("a member that has its partitions", m, m.subscribe(topic), 2)
	s.ask("nothing new", m.beat())
	s.ask("an unknown member", m.withID(s.name("nobody")).beat())
	s.describeConsumers("a stable consumer group", group)
	s.ask("authorized operations", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}, IncludeAuthorizedOperations: true})
	s.ask("a consumer group", &kmsg.DescribeGroupsRequest{Groups: []string{group}})

	s.ask("a consumer", m.commit(topic, 0, 0))
	s.ask("a consumer's future epoch", m.inGeneration(m.generation+1).commit(topic, 0, 0))
	s.ask("an unknown consumer", m.withID(s.name("nobody")).commit(topic, 0, 0))
	s.ask("no member, in a consumer group", outsider(group).commit(topic, 0, 0))
	fetchAs := func(step string, m member) {
		req := offsetsRequest(group, topic, 1)
		req.Groups[0].MemberID, req.Groups[0].MemberEpoch = &m.id, m.generation
		s.ask(step, req)
	}
	fetchAs("a consumer", m)
	fetchAs("a consumer's future epoch", m.inGeneration(m.generation+1))
	fetchAs("an unknown consumer", m.withID(s.name("nobody")))
	s.ask("a topic that a consumer reads", deleteOffsetRequest(group, topic, 0))
	s.ask("a group with a consumer", &kmsg.DeleteGroupsRequest{Groups: []string{group}})

	s.ask("a future epoch", m.inGeneration(m.generation+10).beat())
	s.ask("leaving", m.inGeneration(leaving).beat())
	s.ask("a member that has left", m.beat())
	s.describeConsumers("a group that its consumer has left", group)
	s.ask("a group that its consumer has left", &kmsg.DeleteGroupsRequest{Groups: []string{group}})
}

// consumerSubscriptions has a static member, and one that subscribes with a pattern.
func consumerSubscriptions(s *session) {
	s.awaitCoordinator()
	topic := s.topic("t", 2)
	static := member{group: s.name("static"), id: s.name("old"), instance: new("host-1")}
	static = s.consume("a static member", static, static.subscribe(topic), 2)
	restarted := static.withID(s.name("new"))
	s.ask("an instance id that is in use", restarted.subscribe(topic))
	s.ask("restarting", static.inGeneration(restarting).beat())
	restarted = s.consume("a static member that restarts", restarted, restarted.subscribe(topic), 2)
	s.ask("a replaced member", static.beat())
	s.describeConsumers("a static consumer", restarted.group)

	if s.version(kmsg.ConsumerGroupHeartbeat) >= 1 {
		s.topic("t2", 1) // A pattern must match the whole of a name.
		m := member{group: s.name("pattern"), id: s.name("m")}
		req := m.subscribe()
		req.SubscribedTopicRegex = new(regexp.QuoteMeta(s.prefix) + "[st]")
		s.consume("a pattern", m, req, 2)
		s.describeConsumers("a pattern", m.group)
	}
	s.ask("a group with a consumer", member{group: restarted.group}.join(s.name("missing")))
}
