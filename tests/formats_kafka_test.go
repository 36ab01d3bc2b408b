package tests

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This is the part of the story that Kafka's clients store, from format 2 on, and its checks.

const (
	clicksProducer = 0x3eedface_00000002
	clicksEpoch    = 3
	clicksTime     = 1_700_000_000_456
)

// kafkaMembers holds what the broker gave the members, which they need to go on.
type kafkaMembers struct {
	ClassicID         string
	ClassicGeneration int32
	ConsumerEpoch     int32
}

// storeClicks creates a topic with configs, and stores an idempotent producer's batches.
func storeClicks(n *node) {
	created := askKafka[*kmsg.CreateTopicsResponse](n, &kmsg.CreateTopicsRequest{Version: 4, Topics: []kmsg.CreateTopicsRequestTopic{{
		Topic: "clicks", NumPartitions: 2, ReplicationFactor: -1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("-1")}, {Name: "segment.ms", Value: new("60000")}},
	}}})
	check(n.t, kerr.ErrorForCode(created.Topics[0].ErrorCode))
	n.produceClicks(0, sealed(clicksBatch(0, kmsg.Record{Value: []byte("trimmed")}, kmsg.Record{Value: []byte("kept")})))
	n.produceClicks(0, gzippedClicks(n.t))
	n.produceClicks(1, sealed(clicksBatch(0, kmsg.Record{Value: []byte("uncommitted")})))
}

// storeShoppers has a classic member take both partitions, and commit in one.
func storeShoppers(n *node) (memberID string, generation int32) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"clicks"}}
	joined := askKafka[*kmsg.JoinGroupResponse](n, &kmsg.JoinGroupRequest{
		Version: 5, Group: "shoppers", InstanceID: new("pod-0"), ProtocolType: "consumer",
		SessionTimeoutMillis: 30 * 60_000, RebalanceTimeoutMillis: 60_000,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	})
	check(n.t, kerr.ErrorForCode(joined.ErrorCode))
	synced := askKafka[*kmsg.SyncGroupResponse](n, &kmsg.SyncGroupRequest{
		Version: 3, Group: "shoppers", InstanceID: new("pod-0"), MemberID: joined.MemberID, Generation: joined.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: shoppersAssignment()}},
	})
	check(n.t, kerr.ErrorForCode(synced.ErrorCode))
	n.commitClicks("shoppers", joined.MemberID, joined.Generation, 3, "half a batch")
	return joined.MemberID, joined.Generation
}

func shoppersAssignment() []byte {
	assignment := kmsg.ConsumerMemberAssignment{
		Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "clicks", Partitions: []int32{0, 1}}}, UserData: []byte("its own"),
	}
	return assignment.AppendTo(nil)
}

// storeBrowsers has a KIP-848 member join, and commit in one partition.
func storeBrowsers(n *node) (epoch int32) {
	joined := askKafka[*kmsg.ConsumerGroupHeartbeatResponse](n, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "browsers", MemberID: "tab", RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{"clicks"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
	check(n.t, kerr.ErrorForCode(joined.ErrorCode))
	n.commitClicks("browsers", "tab", joined.MemberEpoch, 2, "")
	return joined.MemberEpoch
}

// trimClicks moves a partition's start into the middle of a batch.
func trimClicks(n *node) {
	trimmed := askKafka[*kmsg.DeleteRecordsResponse](n, &kmsg.DeleteRecordsRequest{Version: 1, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: "clicks", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}},
	}}})
	check(n.t, kerr.ErrorForCode(trimmed.Topics[0].Partitions[0].ErrorCode))
}

func kafkasRecordsGoOn(n *node) {
	equal(n.t, "a fetch of the trimmed record", kerr.TypedErrorForCode(n.fetchClicks(0).ErrorCode), kerr.OffsetOutOfRange)
	options := kgo.ProcessFetchPartitionOpts{Offset: 1}
	fetched, _ := kgo.ProcessFetchPartition(options, n.fetchClicks(1), kgo.DefaultDecompressor(), nil)
	check(n.t, fetched.Err)
	var lines []string
	for _, r := range fetched.Records {
		line := fmt.Sprintf("%d: %s time=%d codec=%d", r.Offset, spellBytes(r.Value), r.Timestamp.UnixMilli(), r.Attrs.CompressionType())
		for _, h := range r.Headers {
			line += " " + spellHeader(h.Key, h.Value, h.Value == nil)
		}
		lines = append(lines, line)
	}
	sameLines(n.t, "fetched by Kafka's client", lines, []string{
		`1: "kept" time=1700000000456 codec=0`,
		`2: "click"*100 time=1700000000456 codec=1 null:null empty:""`,
		`3: "last" time=1700000000456 codec=1`,
	})

	equal(n.t, "the offset of a repeat", n.produceClicks(0, gzippedClicks(n.t)), 2)
	equal(n.t, "the offset of the next batch", n.produceClicks(0, sealed(clicksBatch(4, kmsg.Record{Value: []byte("new")}))), 4)
}

// kafkasGroupsGoOn checks the commits, and that each member goes on without joining again.
func kafkasGroupsGoOn(n *node, members kafkaMembers) {
	equal(n.t, "the commits of shoppers", n.committedClicks("shoppers"), `3 "half a batch", -1 ""`)
	synced := askKafka[*kmsg.SyncGroupResponse](n, &kmsg.SyncGroupRequest{
		Version: 3, Group: "shoppers", InstanceID: new("pod-0"), MemberID: members.ClassicID, Generation: members.ClassicGeneration,
	})
	check(n.t, kerr.ErrorForCode(synced.ErrorCode))
	equal(n.t, "the classic member's assignment", string(synced.MemberAssignment), string(shoppersAssignment()))
	n.commitClicks("shoppers", members.ClassicID, members.ClassicGeneration, 4, "the rest")
	equal(n.t, "the new commits of shoppers", n.committedClicks("shoppers"), `4 "the rest", -1 ""`)

	equal(n.t, "the commits of browsers", n.committedClicks("browsers"), `2 "", -1 ""`)
	beat := askKafka[*kmsg.ConsumerGroupHeartbeatResponse](n, &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "browsers", MemberID: "tab", MemberEpoch: members.ConsumerEpoch, RebalanceTimeoutMillis: -1,
	})
	check(n.t, kerr.ErrorForCode(beat.ErrorCode))
	equal(n.t, "the KIP-848 member's epoch", beat.MemberEpoch, members.ConsumerEpoch)
}

// askKafka sends one request on a connection of its own, and never retries.
func askKafka[Res kmsg.Response](n *node, req kmsg.Request) Res {
	n.t.Helper()
	conn, err := net.Dial("tcp", n.Addr)
	check(n.t, err)
	defer conn.Close()
	check(n.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("shop")).AppendRequest(nil, req, 1))
	check(n.t, err)

	var size uint32
	check(n.t, binary.Read(conn, binary.BigEndian, &size))
	frame := make([]byte, size)
	_, err = io.ReadFull(conn, frame)
	check(n.t, err)
	res, body := req.ResponseKind(), frame[4:] // after the correlation id
	if res.IsFlexible() {
		body = body[1:] // after the header's count of tags
	}
	check(n.t, res.ReadFrom(body))
	return res.(Res)
}

// produceClicks returns the batch's first offset.
func (n *node) produceClicks(partition int32, batch []byte) int64 {
	n.t.Helper()
	stored := askKafka[*kmsg.ProduceResponse](n, &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "clicks", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}).Topics[0].Partitions[0]
	check(n.t, kerr.ErrorForCode(stored.ErrorCode))
	return stored.BaseOffset
}

// fetchClicks reads partition 0.
func (n *node) fetchClicks(offset int64) *kmsg.FetchResponseTopicPartition {
	n.t.Helper()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.Topics = 12, []kmsg.FetchRequestTopic{{Topic: "clicks", Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return &askKafka[*kmsg.FetchResponse](n, req).Topics[0].Partitions[0]
}

// commitClicks commits in partition 0.
func (n *node) commitClicks(group, member string, generation int32, offset int64, metadata string) {
	n.t.Helper()
	committed := askKafka[*kmsg.OffsetCommitResponse](n, &kmsg.OffsetCommitRequest{
		Version: 9, Group: group, MemberID: member, Generation: generation,
		Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: "clicks", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1, Metadata: &metadata}},
		}},
	})
	check(n.t, kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode))
}

// committedClicks spells a group's offset and metadata in each partition.
func (n *node) committedClicks(group string) string {
	n.t.Helper()
	fetched := askKafka[*kmsg.OffsetFetchResponse](n, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "clicks", Partitions: []int32{0, 1}}},
	})
	check(n.t, kerr.ErrorForCode(fetched.ErrorCode))
	var commits []string
	for _, p := range fetched.Topics[0].Partitions {
		check(n.t, kerr.ErrorForCode(p.ErrorCode))
		commits = append(commits, fmt.Sprintf("%d %q", p.Offset, *p.Metadata))
	}
	return strings.Join(commits, ", ")
}

func clicksBatch(sequence int32, records ...kmsg.Record) kmsg.RecordBatch {
	batch := kmsg.RecordBatch{
		Magic: 2, NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1),
		FirstTimestamp: clicksTime, MaxTimestamp: clicksTime, ProducerID: clicksProducer, ProducerEpoch: clicksEpoch, FirstSequence: sequence,
	}
	for i, r := range records {
		r.OffsetDelta = int32(i)
		r.Length = int32(len(r.AppendTo(nil)) - 1) // A length of 0 takes one byte.
		batch.Records = r.AppendTo(batch.Records)
	}
	return batch
}

// gzippedClicks returns the second batch of partition 0. Arus's own batches have no gzip, so the broker must store that it came so.
func gzippedClicks(t testing.TB) []byte {
	headers := []kmsg.Header{{Key: "null"}, {Key: "empty", Value: []byte{}}}
	batch := clicksBatch(2, kmsg.Record{Value: bytes.Repeat([]byte("click"), 100), Headers: headers}, kmsg.Record{Value: []byte("last")})
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err := w.Write(batch.Records)
	check(t, err)
	check(t, w.Close())
	batch.Attributes, batch.Records = int16(kgo.CodecGzip), compressed.Bytes()
	return sealed(batch)
}

// sealed encodes a batch with its length and checksum.
func sealed(batch kmsg.RecordBatch) []byte {
	const beforeLength, beforeChecked = 12, 21
	batch.Length = int32(len(batch.AppendTo(nil)) - beforeLength)
	batch.CRC = int32(crc32.Checksum(batch.AppendTo(nil)[beforeChecked:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}
