package coordinator

import (
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
)

// command returns what a member's message means to the groups' machine, or nil if it is none that may follow a join.
func (m *member) command(message *peerpb.MemberCommand) consumergroup.Command {
	switch kind := message.GetKind().(type) {
	case *peerpb.MemberCommand_Commit:
		return consumergroup.Commit{Session: m.session, Epoch: consumergroup.Epoch(kind.Commit.GetEpoch()), Offset: kind.Commit.GetOffset()}
	case *peerpb.MemberCommand_Fail:
		return m.fail(kind.Fail)
	case *peerpb.MemberCommand_Release:
		return consumergroup.Release{Session: m.session, Epoch: consumergroup.Epoch(kind.Release)}
	case *peerpb.MemberCommand_Seek:
		target := consumergroup.Target{TopicID: kind.Seek.GetTopicId(), Partition: kind.Seek.GetPartition(), Offset: kind.Seek.GetOffset()}
		return consumergroup.Seek{Group: m.group, Session: m.session, Targets: []consumergroup.Target{target}, Exact: kind.Seek.GetExact()}
	case *peerpb.MemberCommand_Leave:
		return consumergroup.Leave{Session: m.session}
	case *peerpb.MemberCommand_Ack:
		return consumergroup.Ack(m.records(kind.Ack))
	case *peerpb.MemberCommand_Extend:
		return consumergroup.Extend(m.records(kind.Extend))
	case *peerpb.MemberCommand_Return:
		return consumergroup.Return{Records: m.records(kind.Return)}
	case *peerpb.MemberCommand_Unreadable:
		return consumergroup.Return{Records: m.records(kind.Unreadable), Unreadable: true}
	case *peerpb.MemberCommand_Prefetch:
		return consumergroup.Prefetch{Session: m.session, Count: int(kind.Prefetch)}
	case *peerpb.MemberCommand_Retire:
		return consumergroup.Retire{Session: m.session}
	case *peerpb.MemberCommand_Vanish:
		vanish := consumergroup.Vanish{Session: m.session, Inconclusive: message.GetInconclusive()}
		for _, u := range message.GetUncommitted() {
			vanish.Uncommitted = append(vanish.Uncommitted, consumergroup.Uncommitted{Epoch: consumergroup.Epoch(u.GetEpoch()), First: u.GetFirst(), End: u.GetEnd()})
		}
		return vanish
	}
	return nil
}

func (m *member) fail(f *peerpb.Settle) consumergroup.Fail {
	return consumergroup.Fail{
		Session: m.session, Epoch: consumergroup.Epoch(f.GetEpoch()), Offset: f.GetOffset(),
		Error: f.GetError(), Reject: f.GetReject(), Delay: (*time.Duration)(f.DelayNs), Attempt: f.GetAttempt(),
	}
}

func (m *member) records(named *arusv1.Offsets) consumergroup.Records {
	return consumergroup.Records{Session: m.session, Epoch: consumergroup.Epoch(named.GetEpoch()), Offsets: named.GetOffsets()}
}

func eventOf(news consumergroup.News) *peerpb.MemberEvent {
	event := new(peerpb.MemberEvent)
	switch news := news.(type) {
	case consumergroup.Assigned:
		assigned := &peerpb.Assigned{Filters: map[string]*peerpb.Filters{}}
		for _, a := range news {
			assigned.Filters[a.TopicID] = &peerpb.Filters{Filters: a.Filters}
			assigned.Assignments = append(assigned.Assignments, &peerpb.Assignment{
				Epoch: uint64(a.Epoch), Topic: a.Topic, TopicId: a.TopicID, Partition: a.Partition,
				Offset: a.Offset, Committed: a.Committed, Failures: a.Failures, DelayNs: int64(a.Delay),
				Losses: a.Losses, SuspectEnd: a.SuspectEnd,
			})
		}
		event.Kind = &peerpb.MemberEvent_Assigned{Assigned: assigned}
	case consumergroup.Revoking:
		event.Kind, event.TimeoutNs = &peerpb.MemberEvent_Revoking{Revoking: uint64(news.Epoch)}, int64(news.Timeout)
	case consumergroup.Unassigned:
		event.Kind, event.Error = &peerpb.MemberEvent_Unassigned{Unassigned: uint64(news.Epoch)}, errs.ToProto(news.Cause)
	case consumergroup.Enlisted:
		event.Kind = &peerpb.MemberEvent_Enlisted{Enlisted: &peerpb.Enlisted{Term: news.Term, Held: news.Held, Topics: news.Topics}}
	case consumergroup.Granted:
		event.Kind = &peerpb.MemberEvent_Granted{Granted: &peerpb.Granted{
			Epoch: uint64(news.Epoch), Topic: news.Topic, TopicId: news.TopicID, Partition: news.Partition, Offsets: news.Offsets, Failures: news.Failures,
		}}
	case consumergroup.Gap:
		event.Kind = &peerpb.MemberEvent_Gap{Gap: news.Gap}
	case consumergroup.Stalled:
		event.Kind = &peerpb.MemberEvent_Stalled{Stalled: news.Stalled}
	case consumergroup.Retired:
		event.Kind = &peerpb.MemberEvent_Retired{Retired: new(peerpb.Empty)}
	case consumergroup.Unbound:
		event.Kind, event.Error = &peerpb.MemberEvent_Unbound{Unbound: news.Topic}, errs.ToProto(news.Cause)
	case consumergroup.Dismissed:
		event.Kind, event.Error = &peerpb.MemberEvent_Dismissed{Dismissed: new(peerpb.Empty)}, errs.ToProto(news.Cause)
	}
	return event
}

// newsOf is the inverse of eventOf. It gives nil for a reply.
func newsOf(event *peerpb.MemberEvent) consumergroup.News {
	switch kind := event.GetKind().(type) {
	case *peerpb.MemberEvent_Assigned:
		var assigned consumergroup.Assigned
		for _, a := range kind.Assigned.GetAssignments() {
			assigned = append(assigned, consumergroup.Assignment{
				Epoch: consumergroup.Epoch(a.GetEpoch()), Topic: a.GetTopic(), TopicID: a.GetTopicId(), Partition: a.GetPartition(),
				Offset: a.GetOffset(), Committed: a.GetCommitted(), Failures: a.GetFailures(), Delay: time.Duration(a.GetDelayNs()),
				Losses: a.GetLosses(), SuspectEnd: a.GetSuspectEnd(),
				Filters: kind.Assigned.GetFilters()[a.GetTopicId()].GetFilters(),
			})
		}
		return assigned
	case *peerpb.MemberEvent_Revoking:
		return consumergroup.Revoking{Epoch: consumergroup.Epoch(kind.Revoking), Timeout: time.Duration(event.GetTimeoutNs())}
	case *peerpb.MemberEvent_Unassigned:
		return consumergroup.Unassigned{Epoch: consumergroup.Epoch(kind.Unassigned), Cause: errs.FromProto(event.GetError())}
	case *peerpb.MemberEvent_Enlisted:
		return consumergroup.Enlisted{Term: kind.Enlisted.GetTerm(), Held: kind.Enlisted.GetHeld(), Topics: kind.Enlisted.GetTopics()}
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
		return consumergroup.Unbound{Topic: kind.Unbound, Cause: errs.FromProto(event.GetError())}
	case *peerpb.MemberEvent_Dismissed:
		return consumergroup.Dismissed{Cause: errs.FromProto(event.GetError())}
	}
	return nil
}
