package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// sendAll pipelines sends, and returns their first outcomes in the order sent.
func sendAll(t *testing.T, stream arusv1connect.BrokerServiceProduceClientStream, sends ...*arusv1.Send) []*arusv1.Outcome {
	t.Helper()
	for i, send := range sends {
		send.Id = uint64(i)
	}
	if err := stream.Send(&arusv1.ProduceRequest{Sends: sends}); err != nil {
		t.Fatal(err)
	}
	outcomes := make([]*arusv1.Outcome, len(sends))
	for answered := 0; answered < len(sends); {
		for _, result := range must(stream.Receive())(t).GetResults() {
			outcomes[result.GetId()] = result.GetOutcomes()[0]
			answered++
		}
	}
	return outcomes
}

func to(topic string, partition int32, records *arusv1.Batch) *arusv1.Send {
	return &arusv1.Send{Topic: topic, Partition: &partition, Batch: records}
}

// fates describes outcomes as text.
func fates(outcomes []*arusv1.Outcome) (words []string) {
	for _, o := range outcomes {
		switch {
		case o.GetStored().GetDuplicate():
			words = append(words, fmt.Sprint("again@", o.GetStored().GetBaseOffset()))
		case o.GetStored() != nil:
			words = append(words, fmt.Sprint("@", o.GetStored().GetBaseOffset()))
		case o.GetUnknown() != nil:
			words = append(words, "unknown")
		default:
			words = append(words, errs.Reason(o.GetNotStored().GetReason()).Error())
		}
	}
	return words
}

func zstdOf(t *testing.T, records *arusv1.Batch) *arusv1.Batch {
	packed := must(zstd.NewWriter(nil))(t).EncodeAll(must(proto.Marshal(records))(t), nil)
	return &arusv1.Batch{Compression: arusv1.Compression_COMPRESSION_ZSTD, CompressedRecords: packed}
}

func TestSequences(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	got := sendAll(t, must(b.Produce(b.ctx))(t),
		to("t", 0, numbered(1, 1, "early")),
		to("t", 0, numbered(1, 0, "a", "b")),
		to("t", 0, numbered(1, 0, "a", "b")), // While the first is still in flight.
		to("t", 0, numbered(1, 2, "skips")),
		to("t", 0, new(arusv1.Batch)),
		to("t", 0, numbered(1, 1, "c")),
		to("t", 0, numbered(2, 0, "d")),
		&arusv1.Send{Topic: "t", Batch: numbered(1, 2, "nowhere")},
	)
	equal(t, "outcomes", strings.Join(fates(got), " "), "UNKNOWN_PRODUCER @0 again@0 SEQUENCE_GAP BATCH_MALFORMED @2 @3 INVALID_REQUEST")
	equal(t, "log", must(b.values("t", 0))(t), []string{"a", "b", "c", "d"})
}

func TestTheDedupeWindowOutlivesRestartsAndAnEmptiedLog(t *testing.T) {
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{Retention: aSecond})
	for sequence := range uint64(batch.MaxInFlight + 1) {
		must(b.publish("t", 0, numbered(1, sequence, "x")))(t)
	}
	b.eventually("retention emptied the log", func() bool {
		return must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t"}))(t).GetStartOffset() == batch.MaxInFlight+1
	})
	b = b.afterPowerCut()
	got := sendAll(t, must(b.Produce(b.ctx))(t),
		to("t", 0, numbered(1, 0, "x")), to("t", 0, numbered(1, 1, "x")), to("t", 0, numbered(1, batch.MaxInFlight+1, "y")))
	equal(t, "outcomes", fates(got), []string{"SEQUENCE_TOO_OLD", "again@1", "@17"})
}

func TestAStalePartitionCountRefusesOnlyWhatIsNotStored(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	stream := must(b.Produce(b.ctx))(t)
	placed := func(sequence uint64) *arusv1.Send {
		send := to("t", 0, numbered(1, sequence, "x"))
		send.PartitionCount = 2
		return send
	}
	sendAll(t, stream, placed(0))
	must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Partitions: new(int32(3))}}))(t)
	equal(t, "outcomes", fates(sendAll(t, stream, placed(0), placed(1))), []string{"again@0", "STALE_PARTITION_COUNT"})
}

func TestTheBrokerPlacesRecords(t *testing.T) {
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(2)), Partitioner: arusv1.Partitioner_PARTITIONER_JAVA_HASHCODE.Enum()})
	long := strings.Repeat("v", 500)
	keyed := batchOf("a"+long, "b"+long, "c"+long)
	for i, key := range []string{"pelanggan-7", "pelanggan-2", "pelanggan-7"} {
		keyed.Records[i].Key = []byte(key)
	}
	outcomes := must(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Batch: zstdOf(t, keyed)}))(t).GetOutcomes()
	equal(t, "partitions", []int32{outcomes[0].GetStored().GetPartition(), outcomes[1].GetStored().GetPartition()}, []int32{1, 0})
	equal(t, "places", [][]int32{outcomes[0].GetPlaces(), outcomes[1].GetPlaces()}, [][]int32{{0, 2}, {1}})
	equal(t, "partition 1", must(b.values("t", 1))(t), []string{"a" + long, "c" + long})

	var turns []int32
	for range 2 {
		outcomes := must(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Batch: batchOf("x", "y")}))(t).GetOutcomes()
		equal(t, "parts of a keyless batch", len(outcomes), 1)
		turns = append(turns, outcomes[0].GetStored().GetPartition())
	}
	equal(t, "the partitions of two keyless batches add up to", turns[0]+turns[1], 1)
}

func TestAFullDiskKeepsOrderAndCommitsGoOn(t *testing.T) {
	const reserve = 512 << 20
	b := start(t)
	b.topic("t", 2)
	b.put("t", 0, "poison", "fine")
	s := b.join(member("g", "m", "t"))
	epoch := s.assigned()[0].GetEpoch()
	s.take(2)

	b.disk.SetFree(reserve / 2)
	b.eventually("the broker saw the disk fill", func() bool { return second(b.publish("t", 1, batchOf("probe"))) != nil })
	stream := must(b.Produce(b.ctx))(t)
	equal(t, "on a full disk", fates(sendAll(t, stream, to("t", 0, numbered(1, 0, "a")), to("t", 1, batchOf("x")))), []string{"DISK_FULL", "DISK_FULL"})
	s.must(reject(epoch, 0))
	s.must(commit(s.assigned()[0].GetEpoch(), 1))
	equal(t, "dead letters", len(b.deadLetters("g")), 1)

	b.disk.SetFree(2 * reserve)
	got := sendAll(t, stream,
		to("t", 0, numbered(1, 1, "b")), to("t", 0, numbered(1, 0, "a")), to("t", 0, numbered(1, 1, "b")), to("t", 1, batchOf("y")))
	equal(t, "once there is room", fates(got), []string{"EARLIER_BATCH_FAILED", "@2", "@3", "EARLIER_BATCH_FAILED"})
	b.put("t", 1, "on another stream")
}

func TestAFailedFsyncAcknowledgesNothingAndStopsOnlyItsPartition(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	b.put("t", 0, "safe")
	stream := must(b.Produce(b.ctx))(t)
	b.server.ShutdownErr = errors.New("input/output error")
	b.disk.FailSyncs(b.server.ShutdownErr)
	equal(t, "outcome", fates(sendAll(t, stream, to("t", 0, batchOf("doubtful")))), []string{"unknown"})
	b.disk.FailSyncs(nil)
	refused(t, second(b.publish("t", 0, batchOf("later"))), errs.StorageFailed)
	b.put("t", 1, "unaffected")

	after := must(startOn(t, b.disk.CutPower(), Config{}))(t)
	equal(t, "first record", must(after.values("t", 0))(t)[0], "safe")
	after.put("t", 0, "back in service")
}

func TestTheLargestRecordIsStoredDeliveredAndDeadLettered(t *testing.T) {
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{MaxRecordBytes: new(int32(batch.MaxRecordBytes))})
	largest := strings.Repeat("x", batch.MaxRecordBytes)
	refused(t, second(b.publish("t", 0, batchOf(largest+"x"))), errs.RecordTooLarge)
	b.put("t", 0, largest)
	s := b.join(member("g", "m", "t"))
	epoch := s.assigned()[0].GetEpoch()
	s.delivery()
	s.must(reject(epoch, 0))
	s.assigned()
	equal(t, "size of the dead letter", len(b.deadLetters("g")[0].GetRecord().GetValue()), len(largest))
	must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}))(t)
	if got := s.delivery().GetBatches()[0].GetRecords()[0].GetValue(); !bytes.Equal(got, []byte(largest)) {
		t.Fatalf("the redriven record has %d bytes", len(got))
	}
}

func TestTopicsAreCreatedOnDemandOnlyIfAsked(t *testing.T) {
	refused(t, second(start(t).publish("typo", 0, batchOf("x"))), errs.TopicNotFound)
	b := must(startOn(t, simdisk.New(1), Config{AutoCreateTopics: true}))(t)
	b.put("new", 0, "x")
	refused(t, second(b.publish("NEW", 0, batchOf("x"))), errs.TopicNotFound)
	refused(t, second(b.publish("_dlq.g", 0, batchOf("x"))), errs.InvalidName)
	refused(t, second(b.values("only-read", 0)), errs.TopicNotFound)
}
