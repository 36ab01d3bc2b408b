package cli

import (
	"unicode/utf8"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

type groupObject struct {
	Name            string          `json:"name"`
	Mode            string          `json:"mode"`
	Topics          []string        `json:"topics"`
	Bindings        []bindingObject `json:"bindings"`
	MaxAttempts     int32           `json:"max_attempts"`
	BackoffSeconds  float64         `json:"backoff_seconds"`
	KeyOrder        bool            `json:"key_order"`
	Retains         bool            `json:"retains"`
	CreatedByMember bool            `json:"created_by_member"`
	MissingTopics   []string        `json:"missing_topics"`
	KafkaProtocol   string          `json:"kafka_protocol,omitempty"`
	TTLSeconds      float64         `json:"ttl_seconds,omitempty"`
}

func groupObjectOf(g *arusv1.Group) groupObject {
	config := g.GetConfig()
	return groupObject{
		g.GetName(), modeName(g), topicsOf(g.GetBindings()), mapped(g.GetBindings(), bindingObjectOf),
		config.GetMaxAttempts(), seconds(config.GetBackoff()), config.GetKeyOrder(), config.GetRetains(),
		g.GetCreatedByMember(), missingTopics(g), g.GetKafkaProtocol(), seconds(config.GetTtl()),
	}
}

type summaryObject struct {
	groupObject
	Members              int32          `json:"members"`
	Lag                  int64          `json:"lag"`
	LagAtMost            bool           `json:"lag_at_most"`
	LagSeconds           float64        `json:"lag_seconds"`
	DeadLetters          int64          `json:"dead_letters"`
	UnreadablePartitions int32          `json:"unreadable_partitions"`
	Backlog              *backlogObject `json:"backlog,omitempty"` // only of a queue
	WaitingAtCut         int32          `json:"partitions_waiting_at_cut,omitempty"`
}

func summaryObjectOf(s *arusv1.GroupSummary) summaryObject {
	o := summaryObject{
		groupObjectOf(s.GetGroup()), s.GetMembers(), s.GetLag(), s.GetLagAtMost(), seconds(s.GetLagTime()),
		s.GetDeadLetters(), s.GetUnreadablePartitions(), nil, s.GetPartitionsWaitingAtCut(),
	}
	if isQueue(s.GetGroup()) {
		o.Backlog = new(backlogObjectOf(s.GetBacklog()))
	}
	return o
}

type backlogObject struct {
	Ready    *int64 `json:"ready"` // null for a partition that cannot be read
	InFlight int64  `json:"in_flight"`
	Waiting  int64  `json:"waiting"`
	Blocked  int64  `json:"blocked"`
}

func backlogObjectOf(b *arusv1.Backlog) backlogObject {
	return backlogObject{new(b.GetReady()), b.GetInFlight(), b.GetWaiting(), b.GetBlocked()}
}

// A describedObject is the JSON output of group describe. Its Member and Partition types depend on the group's mode.
type describedObject[Member, Partition any] struct {
	summaryObject
	MemberStatus    []Member    `json:"member_status"`
	PartitionStatus []Partition `json:"partition_status"`
}

func describedObjectOf(d *arusv1.DescribeGroupResponse) any {
	summary := summaryObjectOf(d.GetSummary())
	if isQueue(d.GetSummary().GetGroup()) {
		return describedObject[queueMemberObject, queuePartitionObject]{
			summary, mapped(d.GetMembers(), queueMemberObjectOf), mapped(d.GetPartitions(), queuePartitionObjectOf),
		}
	}
	return describedObject[streamMemberObject, streamPartitionObject]{
		summary, mapped(d.GetMembers(), streamMemberObjectOf), mapped(d.GetPartitions(), streamPartitionObjectOf),
	}
}

type memberObject struct {
	ID        string   `json:"id"`
	Topics    []string `json:"topics"`
	Connected bool     `json:"connected"`
}

func memberObjectOf(m *arusv1.MemberStatus) memberObject {
	return memberObject{m.GetId(), append([]string{}, m.GetTopics()...), m.GetConnected()}
}

type streamMemberObject struct {
	memberObject
	Lag                  *int64 `json:"lag"` // null if the broker does not say
	LagAtMost            bool   `json:"lag_at_most"`
	UnreadablePartitions int32  `json:"unreadable_partitions"`
	// Only of a Kafka client.
	ClientID   string `json:"client_id,omitempty"`
	ClientHost string `json:"client_host,omitempty"`
	InstanceID string `json:"instance_id,omitempty"`
}

func streamMemberObjectOf(m *arusv1.MemberStatus) streamMemberObject {
	return streamMemberObject{
		memberObjectOf(m), m.Lag, m.GetLagAtMost(), m.GetUnreadablePartitions(), m.GetClientId(), m.GetClientHost(), m.GetInstanceId(),
	}
}

type queueMemberObject struct {
	memberObject
	InFlight int32  `json:"in_flight"`
	Prefetch int32  `json:"prefetch"`
	Lag      *int64 `json:"lag"`
}

func queueMemberObjectOf(m *arusv1.MemberStatus) queueMemberObject {
	return queueMemberObject{memberObjectOf(m), m.GetInFlight(), m.GetPrefetch(), m.Lag}
}

// A progressObject is a group's progress in one partition, as JSON. While the partition cannot be read, the unknown
// fields are null.
type progressObject struct {
	Topic           string     `json:"topic"`
	Partition       int32      `json:"partition"`
	Epoch           uint64     `json:"epoch"`
	CommittedOffset int64      `json:"committed_offset"` // -1 if there is none
	EndOffset       *int64     `json:"end_offset"`
	Lag             *int64     `json:"lag"`
	LagAtMost       bool       `json:"lag_at_most"`
	LagSeconds      *float64   `json:"lag_seconds"`
	Error           *string    `json:"error"`
	Cut             *cutObject `json:"cut,omitempty"`
}

func progressObjectOf(p *arusv1.GroupPartitionStatus) progressObject {
	o := progressObject{
		Topic:           p.GetTopic(),
		Partition:       p.GetPartition(),
		Epoch:           p.GetEpoch(),
		CommittedOffset: p.GetCommittedOffset(),
		LagAtMost:       p.GetLagAtMost(),
		Error:           messageOf(p.GetError()),
		Cut:             cutObjectOf(p.GetCut()),
	}
	if p.GetError() == nil {
		o.EndOffset = new(p.GetEndOffset())
		o.Lag = new(p.GetLag())
		o.LagSeconds = new(seconds(p.GetLagTime()))
	}
	return o
}

type streamPartitionObject struct {
	progressObject
	Owner     string `json:"owner"`
	Failures  int32  `json:"failures"`
	LastError string `json:"last_error"`
	Losses    int32  `json:"losses,omitempty"`
}

func streamPartitionObjectOf(p *arusv1.GroupPartitionStatus) streamPartitionObject {
	return streamPartitionObject{progressObjectOf(p), p.GetOwner(), p.GetFailures(), p.GetLastError(), p.GetLosses()}
}

type queuePartitionObject struct {
	progressObject
	Backlog backlogObject  `json:"backlog"`
	Full    bool           `json:"full"`
	Blocker *blockerObject `json:"blocker"`
}

func queuePartitionObjectOf(p *arusv1.GroupPartitionStatus) queuePartitionObject {
	backlog := backlogObjectOf(p.GetBacklog())
	if p.GetError() != nil {
		backlog.Ready = nil
	}
	return queuePartitionObject{progressObjectOf(p), backlog, p.GetFull(), blockerObjectOf(p.GetBlocker())}
}

type blockerObject struct {
	Offset int64 `json:"offset"`
	keyField
	Behind         int32    `json:"behind"`
	Member         string   `json:"member"`
	Failures       int32    `json:"failures"`
	LastError      string   `json:"last_error"`
	RetryInSeconds *float64 `json:"retry_in_seconds"`
}

func blockerObjectOf(b *arusv1.Blocker) *blockerObject {
	if b == nil {
		return nil
	}
	o := &blockerObject{Offset: b.GetOffset(), Behind: b.GetBehind(), Member: b.GetMember(), Failures: b.GetFailures(), LastError: b.GetLastError()}
	if !utf8.Valid(b.Key) {
		o.KeyBase64 = b.Key
	} else if b.Key != nil {
		o.Key = new(string(b.Key))
	}
	if b.GetRetryIn() != nil {
		o.RetryInSeconds = new(seconds(b.GetRetryIn()))
	}
	return o
}
