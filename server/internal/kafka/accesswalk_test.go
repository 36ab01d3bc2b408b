package kafka_test

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server"
)

// The names that the walk's callers have no grant on all begin with "mine".
const mine, mineGroup, mineNew = "mine", "mine-group", "mine-new"

// A probe is a request that would read or change something that is named "mine". It has the fields of every version.
type probe struct {
	request kmsg.Request
	// denial is the error for a caller with grants only on other names. If it is nil, the response must instead not
	// have any of the names.
	denial *kerr.Error
}

// publicKeys need no grant, and give none by themselves.
var publicKeys = []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}

func dataProbes() []probe {
	denied := kerr.TopicAuthorizationFailed
	return []probe{
		{produceRequest(mine, 0, batchOf(unnumbered, "x")), denied},
		{fetchRequest(mine, 0), denied},
		{&kmsg.MetadataRequest{}, nil},
		{&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(mine)}}}, denied},
		{&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(mineNew)}}, AllowAutoTopicCreation: true}, denied},
		{&kmsg.DescribeClusterRequest{EndpointType: 1}, nil},
		{&kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}, nil},
		{&kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: mine, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: -1, MaxNumOffsets: 1}},
		}}}, denied},
		{&kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: mine, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}},
		}}}, denied},
	}
}

func groupProbes() []probe {
	denied := kerr.GroupAuthorizationFailed
	commit := func(group string) kmsg.Request {
		return &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: mine, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1, Timestamp: -1, LeaderEpoch: -1}},
		}}}
	}
	heartbeat := func(group string) kmsg.Request {
		return &kmsg.ConsumerGroupHeartbeatRequest{
			Group: group, MemberID: "m", RebalanceTimeoutMillis: 10_000, SubscribedTopicNames: []string{mine}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
		}
	}
	return []probe{
		{&kmsg.FindCoordinatorRequest{CoordinatorKey: mineGroup, CoordinatorKeys: []string{mineGroup}}, denied},
		{commit(mineGroup), denied},
		{commit("other"), kerr.TopicAuthorizationFailed},
		{&kmsg.OffsetFetchRequest{
			Group: mineGroup, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: mine, Partitions: []int32{0}}},
			Groups: []kmsg.OffsetFetchRequestGroup{{Group: mineGroup, MemberEpoch: -1}},
		}, denied},
		{&kmsg.OffsetDeleteRequest{Group: mineGroup, Topics: []kmsg.OffsetDeleteRequestTopic{{
			Topic: mine, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}},
		}}}, denied},
		{&kmsg.JoinGroupRequest{
			Group: mineNew, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000,
			ProtocolType: "connect", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}},
		}, denied},
		{&kmsg.SyncGroupRequest{Group: mineGroup, MemberID: "m"}, denied},
		{&kmsg.HeartbeatRequest{Group: mineGroup, MemberID: "m"}, denied},
		{&kmsg.LeaveGroupRequest{Group: mineGroup, MemberID: "m", Members: []kmsg.LeaveGroupRequestMember{{MemberID: "m"}}}, denied},
		{heartbeat(mineGroup), denied},
		{heartbeat("other"), kerr.TopicAuthorizationFailed},
		{&kmsg.ListGroupsRequest{}, nil},
		{&kmsg.DescribeGroupsRequest{Groups: []string{mineGroup}}, denied},
		{&kmsg.ConsumerGroupDescribeRequest{Groups: []string{mineGroup}}, denied},
		{&kmsg.DeleteGroupsRequest{Groups: []string{mineGroup}}, denied},
	}
}

func shareProbes() []probe {
	const group = kmsg.ConfigResourceTypeGroupConfig
	denied := kerr.GroupAuthorizationFailed
	return []probe{
		{shareHeartbeat(mineNew, "m", 0, "other"), denied},
		{shareHeartbeat("other-queue", "m", 0, mine), kerr.TopicAuthorizationFailed},
		{&kmsg.ShareGroupDescribeRequest{GroupIDs: []string{mineGroup}}, denied},
		{&kmsg.ShareFetchRequest{GroupID: new(mineGroup), MemberID: new("m")}, denied},
		{&kmsg.ShareAcknowledgeRequest{GroupID: new(mineGroup), MemberID: new("m"), ShareSessionEpoch: 1}, denied},
		{&kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: mineGroup}}}, denied},
		{alterShareOffsets(mineNew, "other", 0), denied},
		{alterShareOffsets("other-idle", mine, 0), kerr.TopicAuthorizationFailed},
		{&kmsg.DeleteShareGroupOffsetsRequest{GroupID: mineGroup}, denied},
		{&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: group, ResourceName: mineGroup}}}, denied},
		{groupConfigRequest(mineNew, "share.auto.offset.reset", "latest"), denied},
	}
}

func transactionProbes() []probe {
	denied := kerr.TransactionalIDAuthorizationFailed
	add := func(producer string) kmsg.Request {
		return &kmsg.AddPartitionsToTxnRequest{TransactionalID: producer, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: mine, Partitions: []int32{0}}}}
	}
	commit := func(producer string) kmsg.Request {
		return &kmsg.TxnOffsetCommitRequest{TransactionalID: producer, Group: mineGroup, Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: mine, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1}},
		}}}
	}
	return []probe{
		{initRequest(mine, -1, -1), denied},
		{add(mine), denied},
		{add("other"), kerr.TopicAuthorizationFailed},
		{&kmsg.AddOffsetsToTxnRequest{TransactionalID: mine, Group: "other"}, denied},
		{&kmsg.AddOffsetsToTxnRequest{TransactionalID: "other", Group: mineGroup}, kerr.GroupAuthorizationFailed},
		{commit(mine), denied},
		{commit("other"), kerr.GroupAuthorizationFailed},
		{&kmsg.EndTxnRequest{TransactionalID: mine}, denied},
		{&kmsg.ListTransactionsRequest{DurationFilterMillis: -1}, nil},
		{&kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{mine}}, denied},
	}
}

func adminProbes() []probe {
	const topic, setting = kmsg.ConfigResourceTypeTopic, "retention.ms"
	denied := kerr.TopicAuthorizationFailed
	return []probe{
		{&kmsg.CreateTopicsRequest{TimeoutMillis: 10_000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: mineNew, NumPartitions: 1, ReplicationFactor: 1}}}, denied},
		{&kmsg.CreatePartitionsRequest{TimeoutMillis: 10_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: mine, Count: 2}}}, denied},
		{&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: topic, ResourceName: mine}}}, denied},
		{&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: topic, ResourceName: mine, Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: setting, Value: new("3600000")}},
		}}}, denied},
		{&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: topic, ResourceName: mine, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: setting, Value: new("7200000")}},
		}}}, denied},
		{&kmsg.DescribeLogDirsRequest{}, nil},
		{&kmsg.DeleteRecordsRequest{TimeoutMillis: 10_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: mine, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}},
		}}}, denied},
		{&kmsg.DeleteTopicsRequest{TimeoutMillis: 10_000, TopicNames: []string{mine}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new(mine)}}}, denied},
	}
}

func TestEveryAdvertisedRequestNeedsItsGrant(t *testing.T) {
	t.Parallel()
	ctx, b := patient(t), startWatched(t, server.Config{AuthFile: saveAccessRules(t, accessRules), AutoCreateTopics: true})
	root, other := b.dialAs(rootSecret), b.dialAs(annsJWT(t, time.Hour, "others"))
	expectCode(t, "the records", root.produce(mine, 0, batchOf(unnumbered, "a private value", "another")).ErrorCode, nil)
	must(b.admin.CreateGroup(ctx, &arusv1.CreateGroupRequest{
		Name: mineGroup, Mode: arusv1.GroupMode_GROUP_MODE_STREAM, Bindings: []*arusv1.Binding{{Topic: mine}},
	}))(t)
	expectCode(t, "the producer", call[*kmsg.InitProducerIDResponse](root, initRequest(mine, -1, -1)).ErrorCode, nil)
	before := b.describeMine()

	all := slices.Concat(dataProbes(), groupProbes(), shareProbes(), transactionProbes(), adminProbes())
	for _, key := range call[*kmsg.ApiVersionsResponse](b.dial(), &kmsg.ApiVersionsRequest{}).ApiKeys {
		probes := slices.DeleteFunc(slices.Clone(all), func(p probe) bool { return p.request.Key() != key.ApiKey })
		if len(probes) == 0 && !slices.Contains(publicKeys, kmsg.Key(key.ApiKey)) {
			t.Errorf("%s has no probe", kmsg.NameForKey(key.ApiKey))
		}
		for version := key.MinVersion; version <= key.MaxVersion; version++ {
			for _, p := range probes {
				what := fmt.Sprint(kmsg.NameForKey(key.ApiKey), " of version ", version)
				p.request.SetVersion(version)
				b.dial().expectRefused(what+" with no grant", p.request)
				if problem := p.check(call[kmsg.Response](other, p.request)); problem != "" {
					t.Errorf("%s with grants on other names: %s", what, problem)
				}
			}
		}
		equal(t, "the state after "+kmsg.NameForKey(key.ApiKey), b.describeMine(), before)
	}

	// The probes are sound only if a caller with the grants gets further.
	for _, p := range all {
		if res := call[kmsg.Response](root, p.request); p.denial != nil && slices.Contains(errorCodesIn(reflect.ValueOf(res).Elem()), p.denial.Code) {
			t.Errorf("%s is denied to root", kmsg.NameForKey(p.request.Key()))
		}
	}
	if b.describeMine() == before {
		t.Error("root's requests changed nothing")
	}
}

// check returns what is wrong with the response that a caller with grants only on other names got, or "".
func (p probe) check(res kmsg.Response) string {
	encoded := res.AppendTo(nil)
	switch codes := errorCodesIn(reflect.ValueOf(res).Elem()); {
	case bytes.Contains(encoded, []byte("a private value")):
		return "the response has a record"
	case p.denial == nil && bytes.Contains(encoded, []byte(mine)):
		return fmt.Sprintf("the response has a name: %q", encoded)
	case p.denial != nil && !slices.Contains(codes, p.denial.Code):
		return fmt.Sprintf("got the error codes %v, want %v", codes, p.denial)
	}
	return ""
}

// errorCodesIn returns every error code in a part of a response.
func errorCodesIn(v reflect.Value) (codes []int16) {
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" {
				codes = append(codes, int16(value.Int()))
			}
			codes = append(codes, errorCodesIn(value)...)
		}
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, errorCodesIn(v.Index(i))...)
		}
	}
	return codes
}

// describeMine returns the settings and the offsets of the topics and groups whose names begin with "mine".
func (b watchedBroker) describeMine() string {
	b.t.Helper()
	ctx, text := patient(b.t), new(strings.Builder)
	for topic, err := range b.admin.ListTopics(ctx) {
		if name := must(topic, err)(b.t).GetName(); strings.HasPrefix(name, mine) {
			fmt.Fprintln(text, topic)
			for _, p := range must(b.admin.DescribeTopic(ctx, name))(b.t).GetPartitions() {
				fmt.Fprintln(text, p.GetStartOffset(), p.GetEndOffset())
			}
		}
	}
	for summary, err := range b.admin.ListGroups(ctx) {
		if group := must(summary, err)(b.t).GetGroup(); strings.HasPrefix(group.GetName(), mine) {
			described := must(b.admin.DescribeGroup(ctx, group.GetName()))(b.t)
			fmt.Fprintln(text, group, len(described.GetMembers()), len(described.GetPartitions()), described.GetSummary().GetLag())
		}
	}
	return text.String()
}

// The walk cannot probe these, because their oldest versions have no transactional id.
func TestATransactionalBatchAndItsCoordinatorNeedTheProducersGrant(t *testing.T) {
	t.Parallel()
	b := startWatched(t, server.Config{AuthFile: saveAccessRules(t, accessRules), AutoCreateTopics: true})
	holder := call[*kmsg.InitProducerIDResponse](b.dialAs(rootSecret), initRequest(mine, -1, -1))
	other := b.dialAs(annsJWT(t, time.Hour, "others"))
	req := transactionalProduce(mine, "other", numbering{holder.ProducerID, holder.ProducerEpoch, 0}, "x")
	req.Version = 12
	expectCode(t, "the batch", call[*kmsg.ProduceResponse](other, req).Topics[0].Partitions[0].ErrorCode, kerr.TransactionalIDAuthorizationFailed)
	find := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: mine}
	expectCode(t, "the coordinator", call[*kmsg.FindCoordinatorResponse](other, find).ErrorCode, kerr.TransactionalIDAuthorizationFailed)
}
