package kafka_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

// The timestamps of ListOffsets that are no times.
const atLatest, atEarliest, atMaxTime = -1, -2, -3

// timedBatch returns a batch with a record for each time, all with one key.
func timedBatch(key string, times ...int64) []byte {
	b := kmsg.RecordBatch{Magic: 2, LastOffsetDelta: int32(len(times) - 1), ProducerID: -1, NumRecords: int32(len(times))}
	for i, at := range times {
		r := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: at, Key: []byte(key)}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	return sealBatch(b)
}

// offsetsRequest asks for one timestamp in some partitions of a topic.
func offsetsRequest(topic string, timestamp int64, partitions ...int32) *kmsg.ListOffsetsRequest {
	req := &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic}}}
	for _, index := range partitions {
		asked := kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: timestamp}
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, asked)
	}
	return req
}

type listedOffset struct {
	offset, time int64
	epoch        int32
}

var noListedOffset = listedOffset{-1, -1, -1}

// offsetAt asks about a partition of the topic "t".
func (w *wire) offsetAt(partition int32, timestamp int64) listedOffset {
	w.t.Helper()
	p := call[*kmsg.ListOffsetsResponse](w, offsetsRequest("t", timestamp, partition)).Topics[0].Partitions[0]
	expectCode(w.t, "ListOffsets", p.ErrorCode, nil)
	return listedOffset{p.Offset, p.Timestamp, p.LeaderEpoch}
}

func TestOffsetsAreFoundByTimeInAnyOrderFromAnyBroker(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 2, server.Config{})
	config := &arusv1.TopicConfig{Partitions: new(int32(2)), Replicas: new(int32(1))}
	must(nativeClient(t, brokers[0]).Admin().CreateTopic(patient(t), "t", config))(t)
	w := dial(t, brokers[0]) // It leads one partition, and has no replica of the other.
	for partition := range int32(2) {
		epoch := w.offsetAt(partition, atLatest).epoch
		equal(t, "an empty partition's start", w.offsetAt(partition, atEarliest), listedOffset{0, -1, epoch})
		equal(t, "an empty partition by time", w.offsetAt(partition, 0), noListedOffset)
		equal(t, "an empty partition's highest time", w.offsetAt(partition, atMaxTime), noListedOffset)

		w.produce("t", partition, timedBatch("k", 20, 10, 50))
		w.produce("t", partition, timedBatch("k", 30, 70, 70, 60))
		for timestamp, want := range map[int64]listedOffset{
			atEarliest: {0, -1, epoch}, atLatest: {7, -1, epoch}, atMaxTime: {4, 70, epoch},
			0: {0, 20, epoch}, 10: {0, 20, epoch}, 30: {2, 50, epoch}, 51: {4, 70, epoch}, 70: {4, 70, epoch}, 71: noListedOffset,
		} {
			equal(t, fmt.Sprint("the offset at ", timestamp), w.offsetAt(partition, timestamp), want)
		}

		before := time.Now().UnixMilli()
		w.produce("t", partition, timedBatch("k", -1))
		if got := w.offsetAt(partition, 71); got.offset != 7 || got.time < before {
			t.Fatalf("a record with no time is found as %+v, want offset 7 and the time of its append, at or after %d", got, before)
		}
	}
}

func TestRecordsOfBothProtocolsAreFoundByTimeAcrossRangesAndARestart(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	const count, size = 30, 300 << 10 // That is two ranges of the index, and a tail.
	native := must(nativeClient(t, b).NewProducer(patient(t), arus.ProducerConfig{}))(t)
	kafka := kafkaClient(t, b, kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for i := range int64(count) {
		at, value := time.UnixMilli(1000+i), make([]byte, size)
		if i%2 == 0 {
			must(native.SendSync(patient(t), &arus.Record{Topic: "t", Value: value, ProducerTime: at}))(t)
		} else {
			must(0, kafka.ProduceSync(patient(t), &kgo.Record{Value: value, Timestamp: at}).FirstErr())(t)
		}
	}
	must(0, native.Close(patient(t)))(t)
	search := func() {
		w := dial(t, b)
		for _, i := range []int64{0, 13, 14, 27, 28, 29} {
			equal(t, "the offset", w.offsetAt(0, 1000+i).offset, i)
		}
		equal(t, "the highest time", w.offsetAt(0, atMaxTime).time, int64(1000+count-1))
	}
	search()
	b.Crash()
	b.Start()
	b.AwaitReady()
	search()
	for i, r := range poll(t, kafkaClient(t, b, kgo.ConsumeTopics("t"), kgo.ConsumeResetOffset(kgo.NewOffset().AfterMilli(1010))), count-10) {
		equal(t, "the record's offset", r.Offset, int64(10+i))
	}
}

func TestEachPartitionOfListOffsetsFailsAlone(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 2))
	req := offsetsRequest("t", atLatest, 0, 1, 2, -1)
	req.Topics = append(req.Topics, offsetsRequest("missing", 0, 0).Topics[0], offsetsRequest("t", atEarliest, 1).Topics[0])
	got := call[*kmsg.ListOffsetsResponse](w, req).Topics
	expectCode(t, "the good partition", got[0].Partitions[0].ErrorCode, nil)
	expectCode(t, "one that is named twice", got[0].Partitions[1].ErrorCode, kerr.InvalidRequest)
	expectCode(t, "its second mention", got[2].Partitions[0].ErrorCode, kerr.InvalidRequest)
	expectCode(t, "no such partition", got[0].Partitions[2].ErrorCode, kerr.UnknownTopicOrPartition)
	expectCode(t, "a negative partition", got[0].Partitions[3].ErrorCode, kerr.UnknownTopicOrPartition)
	expectCode(t, "no such topic", got[1].Partitions[0].ErrorCode, kerr.UnknownTopicOrPartition)
	equal(t, "the offset with an error", got[1].Partitions[0].Offset, int64(-1))

	for version, timestamp := range map[int16]int64{1: atMaxTime, 6: atMaxTime, 7: -4} {
		req := offsetsRequest("t", timestamp, 0)
		req.Version = version
		expectCode(t, "a timestamp of a later version", call[*kmsg.ListOffsetsResponse](w, req).Topics[0].Partitions[0].ErrorCode, kerr.UnsupportedVersion)
	}
}

func TestASearchByTimeSeesOnlyTheRecordsThatItsCallerMayRead(t *testing.T) {
	t.Parallel()
	rules := "tokens:\n"
	for _, name := range []string{"ann", "monitor", "producer"} {
		rules += fmt.Sprintf("  - {name: %s, sha256: %x}\n", name, sha256.Sum256([]byte("the-token-of-the-"+name)))
	}
	rules += `grants:
  - {to: ["token:ann"], allow: [consume], topics: [t], key: "{principal}"}
  - {to: ["token:ann", "token:producer"], allow: [produce], topics: [t]}
  - {to: ["token:monitor"], allow: [monitor], topics: [t]}
`
	file := filepath.Join(t.TempDir(), "rules.yaml")
	must(0, os.WriteFile(file, []byte(rules), 0o600))(t)
	b := testbroker.Start(t, server.Config{AuthFile: file, AutoCreateTopics: true})
	as := func(name string) *wire {
		w := dial(t, b)
		call[*kmsg.SASLHandshakeResponse](w, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		login := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00\x00the-token-of-the-" + name)}
		expectCode(t, "logging in", call[*kmsg.SASLAuthenticateResponse](w, login).ErrorCode, nil)
		return w
	}
	producer, ann, monitor := as("producer"), as("ann"), as("monitor")
	for _, batch := range [][]byte{timedBatch("bob", 30), timedBatch("ann", 20, 40), timedBatch("bob", 50)} {
		expectCode(t, "the write", producer.produce("t", 0, batch).ErrorCode, nil)
	}
	epoch := producer.offsetAt(0, atLatest).epoch
	equal(t, "without a filter", monitor.offsetAt(0, atMaxTime), listedOffset{3, 50, epoch})
	equal(t, "her first", ann.offsetAt(0, 25), listedOffset{2, 40, epoch})
	equal(t, "after her last", ann.offsetAt(0, 41), noListedOffset)
	equal(t, "her highest", ann.offsetAt(0, atMaxTime), listedOffset{2, 40, epoch})
	for _, timestamp := range []int64{0, atMaxTime} {
		refused := call[*kmsg.ListOffsetsResponse](producer, offsetsRequest("t", timestamp, 0)).Topics[0].Partitions[0]
		expectCode(t, "a caller who only produces", refused.ErrorCode, kerr.TopicAuthorizationFailed)
	}
}
