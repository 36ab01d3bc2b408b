package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// firstJoinWithID is the first version of JoinGroup in which a new member is given an id, and must ask again with it.
const firstJoinWithID = 4

// join subscribes to a topic.
func (m member) join(topic string) *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
	return &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 30_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
}

// sync gives each of the owners the partition of the topic that has the owner's index.
func (m member) sync(topic string, owners ...member) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, ProtocolType: new("consumer"), Protocol: new("range"),
	}
	for i, owner := range owners {
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: []int32{int32(i)}}}}
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: owner.id, MemberAssignment: assignment.AppendTo(nil)})
	}
	return req
}

func (m member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

func (m member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
}

// joined returns the member as a JoinGroup response leaves it.
func (m member) joined(res kmsg.Response) member {
	joined := res.(*kmsg.JoinGroupResponse)
	return m.withID(joined.MemberID).inGeneration(joined.Generation)
}

// newMember returns a member that is ready to join, with an id if this version needs one first.
func (s *session) newMember(group, topic string) member {
	m := member{group: group}
	if s.version(kmsg.JoinGroup) >= firstJoinWithID {
		m.id = m.joined(s.ask("a member with no id", m.join(topic))).id
	}
	return m
}

// loneMember returns the one member of a new group, which is stable.
func (s *session) loneMember(group, topic string) member {
	m := s.newMember(group, topic)
	m = m.joined(s.ask("the first member", m.join(topic)))
	s.ask("the leader", m.sync(topic, m))
	return m
}

func (s *session) describeGroup(step, group string) {
	s.ask(step, &kmsg.DescribeGroupsRequest{Groups: []string{group}})
	s.listGroups(step, &kmsg.ListGroupsRequest{})
}

func badJoins(s *session) {
	s.awaitCoordinator()
	topic := s.topic("t", 1)
	stranger := member{group: s.name("missing"), id: s.name("nobody"), generation: 1}
	s.ask("a missing group", stranger.join(topic))
	s.ask("a missing group", stranger.sync(topic))
	s.ask("a missing group", stranger.heartbeat())
	s.ask("a missing group", stranger.leave())
	stranger.group = ""
	s.ask("an empty group id", stranger.join(topic))
	s.ask("an empty group id", stranger.sync(topic))
	s.ask("an empty group id", stranger.heartbeat())
	s.ask("an empty group id", stranger.leave())

	changed := func(step, group string, change func(*kmsg.JoinGroupRequest)) {
		req := member{group: s.name(group)}.join(topic)
		change(req)
		s.ask(step, req)
	}
	type request = kmsg.JoinGroupRequest
	m := s.loneMember(s.name("g"), topic)
	changed("too short a session", "short", func(r *request) { r.SessionTimeoutMillis = 10 })
	changed("too long a session", "long", func(r *request) { r.SessionTimeoutMillis = 1 << 30 })
	changed("no protocols", "bare", func(r *request) { r.Protocols = nil })
	changed("no type of protocol", "untyped", func(r *request) { r.ProtocolType = "" })
	changed("another type of protocol than the group's", "g", func(r *request) { r.ProtocolType = "connect" })
	changed("no protocol in common with the group", "g", func(r *request) { r.Protocols[0].Name = "sticky" })
	changed("an unknown member", "g", func(r *request) { r.MemberID = stranger.id })
	s.ask("after joins that were refused", m.heartbeat())
	changed("a missing topic", "early", func(r *request) { r.Protocols = m.join(s.name("missing")).Protocols })
	changed("a protocol that is not a consumer's", "workers", func(r *request) {
		r.ProtocolType, r.Protocols[0].Metadata = "connect", []byte("opaque")
	})
}

// classicGroup is the life of a group with one member.
func classicGroup(s *session) {
	s.awaitCoordinator()
	topic, unread, group := s.topic("t", 2), s.topic("unread", 1), s.name("g")
	m := s.newMember(group, topic)
	m = m.joined(s.ask("the first member", m.join(topic)))
	s.describeGroup("before the assignment", group)
	s.ask("before the assignment", m.heartbeat())
	s.ask("before the assignment", m.commit(topic, 0, 0))
	s.ask("a future generation", m.inGeneration(m.generation+1).sync(topic, m))
	s.ask("an unknown member", m.withID(s.name("nobody")).sync(topic, m))
	if s.version(kmsg.SyncGroup) >= 5 {
		req := m.sync(topic, m)
		req.Protocol = new("sticky")
		s.ask("another protocol than the group's", req)
	}
	s.ask("the leader", m.sync(topic, m))
	s.ask("the leader again", m.sync(topic))
	s.describeGroup("a stable group", group)

	s.ask("a member", m.heartbeat())
	s.ask("an old generation", m.inGeneration(m.generation-1).heartbeat())
	s.ask("an unknown member", m.withID(s.name("nobody")).heartbeat())
	s.ask("a member", m.commit(topic, 0, 0))
	s.ask("a partition that is not the member's", m.commit(topic, 1, 0))
	s.ask("a topic that is not the group's", m.commit(unread, 0, 0))
	s.ask("an old generation", m.inGeneration(m.generation-1).commit(topic, 0, 0))
	s.ask("an unknown member", m.withID(s.name("nobody")).commit(topic, 0, 0))
	s.ask("no member, in a group that has one", outsider(group).commit(topic, 0, 0))
	s.ask("a topic that a member reads", deleteOffsetRequest(group, topic, 0))
	s.ask("a topic that no member reads", deleteOffsetRequest(group, unread, 0))
	s.ask("a group with a member", &kmsg.DeleteGroupsRequest{Groups: []string{group}})

	m = m.joined(s.ask("the leader again", m.join(topic)))
	s.ask("an assignment that leaves the member out", m.sync(topic))
	s.ask("an unknown member", m.withID(s.name("nobody")).leave())
	s.ask("a member", m.leave())
	s.ask("a member that has left", m.leave())
	s.ask("a member that has left", m.heartbeat())
	s.describeGroup("a group that its member has left", group)
	s.ask("a group that its member has left", offsetsRequest(group, topic, 0, 1))
	s.ask("a group that its member has left", &kmsg.DeleteGroupsRequest{Groups: []string{group}})
}

// classicRebalance has a second member join and leave.
func classicRebalance(s *session) {
	s.awaitCoordinator()
	topic, group := s.topic("t", 2), s.name("g")
	first := s.loneMember(group, topic)
	second := s.newMember(group, topic)
	finishJoin := s.begin("a second member", second.join(topic))
	rebalancing := func(res *kmsg.HeartbeatResponse) bool { return res.ErrorCode != 0 }
	s.record("while a member joins", await(s, first.heartbeat(), rebalancing), true)
	s.ask("while a member joins", first.commit(topic, 0, 0))
	s.ask("while a member joins", first.sync(topic))
	s.describeGroup("while a member joins", group)
	first = first.joined(s.ask("the leader of two", first.join(topic)))
	second = second.joined(finishJoin())

	finishSync := s.begin("a follower", second.sync(topic))
	s.ask("the leader of two", first.sync(topic, first, second))
	finishSync()
	s.describeGroup("two members", group)
	s.ask("a follower again", second.join(topic))
	s.ask("after a follower joins again", first.heartbeat())

	s.ask("the leader", first.leave())
	s.ask("after the leader leaves", second.heartbeat())
	second = second.joined(s.ask("after the leader leaves", second.join(topic)))
	s.ask("the last member", second.leave())
}

// staticMember restarts a member that has an instance id.
func staticMember(s *session) {
	const firstStaticJoin = 5
	if s.version(kmsg.JoinGroup) < firstStaticJoin {
		return
	}
	s.awaitCoordinator()
	topic := s.topic("t", 1)
	fresh := member{group: s.name("g"), instance: new("host-1")}
	old := fresh.joined(s.ask("a static member", fresh.join(topic)))
	s.ask("a static member", old.sync(topic, old))
	restarted := fresh.joined(s.ask("a static member that restarts", fresh.join(topic)))
	s.ask("a static member that restarts", restarted.sync(topic))
	s.ask("a static member that restarts", restarted.heartbeat())
	s.describeGroup("a static member", fresh.group)

	s.ask("a replaced member", old.heartbeat())
	s.ask("a replaced member", old.commit(topic, 0, 0))
	s.ask("a replaced member", old.sync(topic))
	s.ask("a replaced member", old.join(topic))
	s.ask("a replaced member", old.leave())
	s.ask("an unknown instance", member{group: fresh.group, instance: new("host-2")}.leave())
	s.ask("an instance with no member id", fresh.leave())
	s.ask("a static member that was removed", restarted.heartbeat())
}
