package coordinator

import (
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
)

// encodeEvent returns the message that takes an event to a member on another broker.
func encodeEvent(event consumergroup.Event) *peerpb.MemberEvent {
	message := new(peerpb.MemberEvent)
	switch event := event.(type) {
	case consumergroup.Assigned:
		assigned := &peerpb.Assigned{Filters: map[string]*peerpb.Filters{}}
		for _, a := range event {
			assigned.Filters[a.TopicID] = &peerpb.Filters{Filters: a.Filters}
			assigned.Assignments = append(assigned.Assignments, &peerpb.Assignment{
				Epoch: uint64(a.Epoch), Topic: a.Topic, TopicId: a.TopicID, Partition: a.Partition,
				Offset: a.Offset, Committed: a.Committed, Failures: a.Failures, DelayNs: int64(a.Delay),
				Losses: a.Losses, SuspectEnd: a.SuspectEnd, Limit: encodeLimit(a.Limit),
			})
		}
		message.Kind = &peerpb.MemberEvent_Assigned{Assigned: assigned}
	case consumergroup.Revoking:
		message.Kind, message.TimeoutNs = &peerpb.MemberEvent_Revoking{Revoking: uint64(event.Epoch)}, int64(event.Timeout)
	case consumergroup.Unassigned:
		message.Kind, message.Error = &peerpb.MemberEvent_Unassigned{Unassigned: uint64(event.Epoch)}, errs.ToProto(event.Cause)
	case consumergroup.Committed:
		message.Kind = &peerpb.MemberEvent_Committed{Committed: &arusv1.Commit{Epoch: uint64(event.Epoch), Offset: event.Offset}}
	case consumergroup.Limited:
		message.Kind = &peerpb.MemberEvent_Limited{Limited: &peerpb.Limited{Epoch: uint64(event.Epoch), Limit: encodeLimit(event.Limit)}}
	case consumergroup.Joined:
		message.Kind = &peerpb.MemberEvent_Joined{Joined: &peerpb.Joined{Term: event.Term, Held: event.Held, Topics: event.Topics, LeaseNs: int64(event.Lease)}}
	case consumergroup.Granted:
		message.Kind = &peerpb.MemberEvent_Granted{Granted: &peerpb.Granted{
			Epoch: uint64(event.Epoch), Topic: event.Topic, TopicId: event.TopicID, Partition: event.Partition, Offsets: event.Offsets, Failures: event.Failures,
		}}
	case consumergroup.Gap:
		message.Kind = &peerpb.MemberEvent_Gap{Gap: event.Gap}
	case consumergroup.Stalled:
		message.Kind = &peerpb.MemberEvent_Stalled{Stalled: event.Stalled}
	case consumergroup.Retired:
		message.Kind = &peerpb.MemberEvent_Retired{Retired: new(peerpb.Empty)}
	case consumergroup.Unbound:
		message.Kind, message.Error = &peerpb.MemberEvent_Unbound{Unbound: event.Topic}, errs.ToProto(event.Cause)
	case consumergroup.Dismissed:
		message.Kind, message.Error = &peerpb.MemberEvent_Dismissed{Dismissed: new(peerpb.Empty)}, errs.ToProto(event.Cause)
	}
	return message
}

// decodeEvent is the inverse of encodeEvent. It returns nil if the message is a reply to a command.
func decodeEvent(message *peerpb.MemberEvent) consumergroup.Event {
	switch kind := message.GetKind().(type) {
	case *peerpb.MemberEvent_Assigned:
		var assigned consumergroup.Assigned
		for _, a := range kind.Assigned.GetAssignments() {
			assigned = append(assigned, consumergroup.Assignment{
				Epoch: consumergroup.Epoch(a.GetEpoch()), Topic: a.GetTopic(), TopicID: a.GetTopicId(), Partition: a.GetPartition(),
				Offset: a.GetOffset(), Committed: a.GetCommitted(), Failures: a.GetFailures(), Delay: time.Duration(a.GetDelayNs()),
				Losses: a.GetLosses(), SuspectEnd: a.GetSuspectEnd(), Limit: decodeLimit(a.GetLimit()),
				Filters: kind.Assigned.GetFilters()[a.GetTopicId()].GetFilters(),
			})
		}
		return assigned
	case *peerpb.MemberEvent_Revoking:
		return consumergroup.Revoking{Epoch: consumergroup.Epoch(kind.Revoking), Timeout: time.Duration(message.GetTimeoutNs())}
	case *peerpb.MemberEvent_Unassigned:
		return consumergroup.Unassigned{Epoch: consumergroup.Epoch(kind.Unassigned), Cause: errs.FromProto(message.GetError())}
	case *peerpb.MemberEvent_Committed:
		return consumergroup.Committed{Epoch: consumergroup.Epoch(kind.Committed.GetEpoch()), Offset: kind.Committed.GetOffset()}
	case *peerpb.MemberEvent_Limited:
		return consumergroup.Limited{Epoch: consumergroup.Epoch(kind.Limited.GetEpoch()), Limit: decodeLimit(kind.Limited.GetLimit())}
	case *peerpb.MemberEvent_Joined:
		j := kind.Joined
		return consumergroup.Joined{Term: j.GetTerm(), Held: j.GetHeld(), Topics: j.GetTopics(), Lease: time.Duration(j.GetLeaseNs())}
	case *peerpb.MemberEvent_Granted:
		g := kind.Granted
		return consumergroup.Granted{
			Epoch: consumergroup.Epoch(g.GetEpoch()), Topic: g.GetTopic(), TopicID: g.GetTopicId(), Partition: g.GetPartition(),
			Offsets: g.GetOffsets(), Failures: g.GetFailures(),
		}
	case *peerpb.MemberEvent_Gap:
		return consumergroup.Gap{Gap: kind.Gap}
	case *peerpb.MemberEvent_Stalled:
		return consumergroup.Stalled{Stalled: kind.Stalled}
	case *peerpb.MemberEvent_Retired:
		return consumergroup.Retired{}
	case *peerpb.MemberEvent_Unbound:
		return consumergroup.Unbound{Topic: kind.Unbound, Cause: errs.FromProto(message.GetError())}
	case *peerpb.MemberEvent_Dismissed:
		return consumergroup.Dismissed{Cause: errs.FromProto(message.GetError())}
	}
	return nil
}

func encodeLimit(limit consumergroup.Limit) *peerpb.Limit {
	switch {
	case limit.AtCut:
		return &peerpb.Limit{Partitions: limit.Partitions, Offset: new(limit.Offset)}
	case limit.Partitions > 0:
		return &peerpb.Limit{Partitions: limit.Partitions}
	}
	return nil
}

func decodeLimit(limit *peerpb.Limit) consumergroup.Limit {
	return consumergroup.Limit{Partitions: limit.GetPartitions(), AtCut: limit != nil && limit.Offset != nil, Offset: limit.GetOffset()}
}
