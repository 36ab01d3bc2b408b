package kafka_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// Kafka's types of acknowledgement.
const (
	accept int8 = 1 + iota
	release
	reject
	renew
)

// createQueue makes the queue "g" of topic "t".
func createQueue(t testing.TB, admin *arus.Admin, attempts int32, backoff time.Duration) {
	t.Helper()
	must(admin.CreateGroup(patient(t), &arusv1.CreateGroupRequest{
		Name: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: []*arusv1.Binding{{Topic: "t"}},
		Config: &arusv1.GroupConfig{MaxAttempts: &attempts, Backoff: durationpb.New(backoff)},
	}))(t)
}

// awaitQueue waits until the queue "g" has this lag and so many dead letters.
func awaitQueue(t testing.TB, admin *arus.Admin, lag, deadLetters int64) (described *arusv1.DescribeGroupResponse) {
	t.Helper()
	eventually(t, fmt.Sprint("the lag is ", lag, " with ", deadLetters, " dead letters"), func() bool {
		described, _ = admin.DescribeGroup(patient(t), "g")
		summary := described.GetSummary()
		return summary != nil && summary.GetLag() == lag && summary.GetDeadLetters() == deadLetters
	})
	return described
}

// shareConsumer returns a stock share consumer of topic "t" in group "g".
func shareConsumer(t testing.TB, b *testbroker.Broker, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	return kafkaClient(t, b, append(options, kgo.ShareGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchMaxWait(100*time.Millisecond))...)
}

func shareHeartbeat(group, member string, epoch int32, topics ...string) *kmsg.ShareGroupHeartbeatRequest {
	return &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: group, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: topics}
}

func (w *wire) topicID(name string) [16]byte {
	w.t.Helper()
	return call[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).Topics[0].TopicID
}

// setGroupConfig returns the error code of setting one config.
func (w *wire) setGroupConfig(group, name, value string) int16 {
	w.t.Helper()
	return call[*kmsg.IncrementalAlterConfigsResponse](w, groupConfigRequest(group, name, value)).Resources[0].ErrorCode
}

func groupConfigRequest(group, name, value string) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
}

// A shareWire is a share session in one partition, with no client library.
type shareWire struct {
	*wire
	group, member string
	topic         [16]byte
	partition     int32
	epoch         int32
}

// joinShare returns a member of group "g" that will fetch a partition of topic "t".
func joinShare(w *wire, member string, partition int32) *shareWire {
	w.t.Helper()
	expectCode(w.t, "joining", call[*kmsg.ShareGroupHeartbeatResponse](w, shareHeartbeat("g", member, 0, "t")).ErrorCode, nil)
	return &shareWire{wire: w, group: "g", member: member, topic: w.topicID("t"), partition: partition}
}

// nextFetch returns the session's next request, which waits briefly.
func (s *shareWire) nextFetch(maxRecords int32) *kmsg.ShareFetchRequest {
	s.epoch++
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: &s.group, MemberID: &s.member, ShareSessionEpoch: s.epoch - 1, MaxWaitMillis: 50, MaxBytes: 1 << 20, MaxRecords: maxRecords,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: s.topic, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: s.partition}}}},
	}
}

// fetch returns what one request acquires. Each record is "value@offset#delivery count".
func (s *shareWire) fetch(maxRecords int32) []string {
	s.t.Helper()
	return s.acquiredIn(call[*kmsg.ShareFetchResponse](s.wire, s.nextFetch(maxRecords)))
}

func (s *shareWire) acquiredIn(res *kmsg.ShareFetchResponse) (acquired []string) {
	s.t.Helper()
	expectCode(s.t, "the fetch", res.ErrorCode, nil)
	p := res.Topics[0].Partitions[0]
	expectCode(s.t, "the partition", p.ErrorCode, nil)
	batches := &kmsg.FetchResponseTopicPartition{RecordBatches: p.Records}
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, batches, kgo.DefaultDecompressor(), nil)
	equal(s.t, "decoding", fetched.Err, nil)
	for _, span := range p.AcquiredRecords {
		for offset := span.FirstOffset; offset <= span.LastOffset; offset++ {
			r := fetched.Records[len(acquired)]
			equal(s.t, "the acquired offset", r.Offset, offset)
			acquired = append(acquired, fmt.Sprintf("%.20s@%d#%d", r.Value, offset, span.DeliveryCount))
		}
	}
	equal(s.t, "the records that are acquired", len(acquired), len(fetched.Records))
	return acquired
}

// expect fetches until it has as many records as are wanted, and fails unless they are those.
func (s *shareWire) expect(want ...string) {
	s.t.Helper()
	var got []string
	eventually(s.t, fmt.Sprint("it acquires ", want), func() bool {
		got = append(got, s.fetch(100)...)
		return len(got) >= len(want)
	})
	equal(s.t, "the records", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

type ackBatch = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// acks gives each type to one offset, from the first on.
func acks(first int64, types ...int8) ackBatch {
	return ackBatch{FirstOffset: first, LastOffset: first + int64(len(types)) - 1, AcknowledgeTypes: types}
}

func (s *shareWire) ackRequest(epoch int32, batches ...ackBatch) *kmsg.ShareAcknowledgeRequest {
	return &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: &s.group, MemberID: &s.member, ShareSessionEpoch: epoch, IsRenewAck: true,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{
			TopicID: s.topic, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{Partition: s.partition, AcknowledgementBatches: batches}},
		}},
	}
}

// acknowledge fails unless the partition's result is want.
func (s *shareWire) acknowledge(want *kerr.Error, batches ...ackBatch) {
	s.t.Helper()
	s.epoch++
	res := call[*kmsg.ShareAcknowledgeResponse](s.wire, s.ackRequest(s.epoch-1, batches...))
	expectCode(s.t, "the request", res.ErrorCode, nil)
	expectCode(s.t, fmt.Sprint("acknowledging ", batches), res.Topics[0].Partitions[0].ErrorCode, want)
}

// closeSession acknowledges and ends the session. The next fetch opens another.
func (s *shareWire) closeSession(batches ...ackBatch) {
	s.t.Helper()
	res := call[*kmsg.ShareAcknowledgeResponse](s.wire, s.ackRequest(-1, batches...))
	expectCode(s.t, "closing", res.ErrorCode, nil)
	expectCode(s.t, "the last acknowledgements", res.Topics[0].Partitions[0].ErrorCode, nil)
	s.epoch = 0
}
