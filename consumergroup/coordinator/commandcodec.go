package coordinator

import (
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/replication/peerpb"
)

// encodeCommand returns the message that takes a member's command to a coordinator on another broker.
func encodeCommand(command consumergroup.MemberCommand) *peerpb.MemberCommand {
	m := new(peerpb.MemberCommand)
	switch c := command.(type) {
	case consumergroup.Commit:
		m.Kind = &peerpb.MemberCommand_Commit{Commit: &peerpb.Settle{Epoch: uint64(c.Epoch), Offset: c.Offset}}
	case consumergroup.Fail:
		m.Kind = &peerpb.MemberCommand_Fail{Fail: encodeFail(c)}
	case consumergroup.FailEach:
		fails := make([]*peerpb.Settle, len(c.Fails))
		for i, fail := range c.Fails {
			fails[i] = encodeFail(fail)
		}
		m.Kind = &peerpb.MemberCommand_Fails{Fails: &peerpb.Fails{Fails: fails}}
	case consumergroup.Prepare:
		m.Kind = &peerpb.MemberCommand_Prepare{Prepare: &arusv1.CommitTransactionRequest{Transaction: c.Transaction, Commits: c.Commits, Acks: c.Acks}}
	case consumergroup.SkipExpired:
		m.Kind = &peerpb.MemberCommand_SkipExpired{SkipExpired: encodeSkipExpired(c)}
	case consumergroup.Release:
		m.Kind = &peerpb.MemberCommand_Release{Release: uint64(c.Epoch)}
	case consumergroup.Seek: // A member seeks in one partition at a time.
		to := c.Targets[0]
		m.Kind = &peerpb.MemberCommand_Seek{Seek: &peerpb.Seek{TopicId: to.TopicID, Partition: to.Partition, Offset: to.Offset, Exact: c.Exact}}
	case consumergroup.Leave:
		m.Kind = &peerpb.MemberCommand_Leave{Leave: new(peerpb.Empty)}
	case consumergroup.Ack:
		m.Kind = &peerpb.MemberCommand_Ack{Ack: encodeRecords(consumergroup.Records(c))}
	case consumergroup.Extend:
		m.Kind = &peerpb.MemberCommand_Extend{Extend: encodeRecords(consumergroup.Records(c))}
	case consumergroup.Return:
		if c.Unreadable {
			m.Kind = &peerpb.MemberCommand_Unreadable{Unreadable: encodeRecords(c.Records)}
		} else {
			m.Kind = &peerpb.MemberCommand_Return{Return: encodeRecords(c.Records)}
		}
	case consumergroup.Prefetch:
		m.Kind = &peerpb.MemberCommand_Prefetch{Prefetch: int32(c.Count)}
	case consumergroup.Subscribe:
		topics := map[string]*peerpb.PartitionIndexes{}
		for id, indexes := range c.Partitions {
			topics[id] = &peerpb.PartitionIndexes{Indexes: indexes}
		}
		m.Kind = &peerpb.MemberCommand_Subscribe{Subscribe: &peerpb.Subscribe{Topics: topics}}
	case consumergroup.Redirect:
		m.Kind = &peerpb.MemberCommand_Redirect{Redirect: &peerpb.Redirect{Records: encodeRecords(c.Records), TopicId: c.TopicID, Partition: c.Partition}}
	case consumergroup.Retire:
		m.Kind = &peerpb.MemberCommand_Retire{Retire: new(peerpb.Empty)}
	case consumergroup.ClientLost:
		m.Kind = &peerpb.MemberCommand_ClientLost{ClientLost: new(peerpb.Empty)}
		m.Inconclusive = c.Inconclusive
		for _, u := range c.Uncommitted {
			m.Uncommitted = append(m.Uncommitted, &peerpb.Uncommitted{Epoch: uint64(u.Epoch), First: u.First, End: u.End})
		}
	}
	return m
}

func encodeFail(f consumergroup.Fail) *peerpb.Settle {
	return &peerpb.Settle{Epoch: uint64(f.Epoch), Offset: f.Offset, Error: f.Error, Reject: f.Reject, DelayNs: (*int64)(f.Delay), Attempt: f.Attempt}
}

func encodeSkipExpired(c consumergroup.SkipExpired) *peerpb.SkipExpired {
	m := &peerpb.SkipExpired{Epoch: uint64(c.Epoch), Start: c.Start}
	for _, r := range c.Records {
		m.Records = append(m.Records, &peerpb.ExpiredRecord{Offset: r.Offset, TtlMs: r.TTL.Milliseconds(), Start: r.Start})
	}
	return m
}

func encodeRecords(r consumergroup.Records) *arusv1.Offsets {
	return &arusv1.Offsets{Epoch: uint64(r.Epoch), Offsets: r.Offsets}
}

// decodeCommand is the inverse of encodeCommand, for a member of the group. It returns nil for a kind of command that
// is not allowed after the join.
func decodeCommand(group string, m *peerpb.MemberCommand) consumergroup.MemberCommand {
	switch kind := m.GetKind().(type) {
	case *peerpb.MemberCommand_Commit:
		return consumergroup.Commit{Epoch: consumergroup.Epoch(kind.Commit.GetEpoch()), Offset: kind.Commit.GetOffset()}
	case *peerpb.MemberCommand_Fail:
		return decodeFail(kind.Fail)
	case *peerpb.MemberCommand_Fails:
		fails := make([]consumergroup.Fail, len(kind.Fails.GetFails()))
		for i, fail := range kind.Fails.GetFails() {
			fails[i] = decodeFail(fail)
		}
		return consumergroup.FailEach{Fails: fails}
	case *peerpb.MemberCommand_Prepare:
		return consumergroup.Prepare{Transaction: kind.Prepare.GetTransaction(), Commits: kind.Prepare.GetCommits(), Acks: kind.Prepare.GetAcks()}
	case *peerpb.MemberCommand_SkipExpired:
		return decodeSkipExpired(kind.SkipExpired)
	case *peerpb.MemberCommand_Release:
		return consumergroup.Release{Epoch: consumergroup.Epoch(kind.Release)}
	case *peerpb.MemberCommand_Seek:
		to := consumergroup.Target{TopicID: kind.Seek.GetTopicId(), Partition: kind.Seek.GetPartition(), Offset: kind.Seek.GetOffset()}
		return consumergroup.Seek{Group: group, Targets: []consumergroup.Target{to}, Exact: kind.Seek.GetExact()}
	case *peerpb.MemberCommand_Leave:
		return consumergroup.Leave{}
	case *peerpb.MemberCommand_Ack:
		return consumergroup.Ack(decodeRecords(kind.Ack))
	case *peerpb.MemberCommand_Extend:
		return consumergroup.Extend(decodeRecords(kind.Extend))
	case *peerpb.MemberCommand_Return:
		return consumergroup.Return{Records: decodeRecords(kind.Return)}
	case *peerpb.MemberCommand_Unreadable:
		return consumergroup.Return{Records: decodeRecords(kind.Unreadable), Unreadable: true}
	case *peerpb.MemberCommand_Prefetch:
		return consumergroup.Prefetch{Count: int(kind.Prefetch)}
	case *peerpb.MemberCommand_Subscribe:
		subscribe := consumergroup.Subscribe{Partitions: map[string][]int32{}}
		for id, partitions := range kind.Subscribe.GetTopics() {
			subscribe.Partitions[id] = partitions.GetIndexes()
		}
		return subscribe
	case *peerpb.MemberCommand_Redirect:
		r := kind.Redirect
		return consumergroup.Redirect{Records: decodeRecords(r.GetRecords()), TopicID: r.GetTopicId(), Partition: r.GetPartition()}
	case *peerpb.MemberCommand_Retire:
		return consumergroup.Retire{}
	case *peerpb.MemberCommand_ClientLost:
		lost := consumergroup.ClientLost{Inconclusive: m.GetInconclusive()}
		for _, u := range m.GetUncommitted() {
			lost.Uncommitted = append(lost.Uncommitted, consumergroup.Uncommitted{Epoch: consumergroup.Epoch(u.GetEpoch()), First: u.GetFirst(), End: u.GetEnd()})
		}
		return lost
	}
	return nil
}

func decodeFail(f *peerpb.Settle) consumergroup.Fail {
	return consumergroup.Fail{
		Epoch: consumergroup.Epoch(f.GetEpoch()), Offset: f.GetOffset(),
		Error: f.GetError(), Reject: f.GetReject(), Delay: (*time.Duration)(f.DelayNs), Attempt: f.GetAttempt(),
	}
}

func decodeSkipExpired(m *peerpb.SkipExpired) consumergroup.SkipExpired {
	c := consumergroup.SkipExpired{Epoch: consumergroup.Epoch(m.GetEpoch()), Start: m.GetStart()}
	for _, r := range m.GetRecords() {
		c.Records = append(c.Records, consumergroup.ExpiredRecord{Offset: r.GetOffset(), TTL: time.Duration(r.GetTtlMs()) * time.Millisecond, Start: r.GetStart()})
	}
	return c
}

func decodeRecords(named *arusv1.Offsets) consumergroup.Records {
	return consumergroup.Records{Epoch: consumergroup.Epoch(named.GetEpoch()), Offsets: named.GetOffsets()}
}
