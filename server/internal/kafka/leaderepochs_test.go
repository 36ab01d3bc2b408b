package kafka_test

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

type epochEnd struct {
	epoch  int32
	offset int64
}

// endOfEpoch asks about a partition of the topic "t".
func (w *wire) endOfEpoch(partition, epoch int32) epochEnd {
	w.t.Helper()
	req := &kmsg.OffsetForLeaderEpochRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
	}}}
	p := call[*kmsg.OffsetForLeaderEpochResponse](w, req).Topics[0].Partitions[0]
	expectCode(w.t, "OffsetForLeaderEpoch", p.ErrorCode, nil)
	return epochEnd{p.LeaderEpoch, p.EndOffset}
}

func TestAnEpochEndsWhereTheNextBeginsAndItsReadersAreFenced(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 1)
	w := dial(t, b)
	first := w.offsetAt(0, atLatest).epoch
	equal(t, "in an empty partition", w.endOfEpoch(0, first), epochEnd{first, 0})
	w.produce("t", 0, batchOf(unnumbered, "a", "b"))
	equal(t, "the current epoch", w.endOfEpoch(0, first), epochEnd{first, 2})

	b.Crash()
	b.Start()
	b.AwaitReady()
	w = dial(t, b)
	w.produce("t", 0, batchOf(unnumbered, "c"))
	second := w.offsetAt(0, atLatest).epoch
	for epoch, want := range map[int32]epochEnd{-1: {-1, -1}, 0: {0, 0}, first: {first, 2}, second: {second, 3}, second + 1: {-1, -1}} {
		equal(t, "the end of an epoch", w.endOfEpoch(0, epoch), want)
	}
	equal(t, "the epoch of the start", w.offsetAt(0, atEarliest).epoch, first)

	fetch := func(offset int64, knownEpoch int32) kmsg.FetchResponseTopicPartition {
		req := fetchRequest("t", offset)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = knownEpoch
		return call[*kmsg.FetchResponse](w, req).Topics[0].Partitions[0]
	}
	equal(t, "what a reader of the first epoch gets", valuesIn(t, fetch(0, first)), []string{"a", "b"})
	expectCode(t, "reading on", fetch(2, first).ErrorCode, kerr.FencedLeaderEpoch)
	equal(t, "what it gets once it knows of the second", valuesIn(t, fetch(2, second)), []string{"c"})
}

// pollValues returns the values of a consumer's next count records, and the losses that it reports meanwhile.
func pollValues(t *testing.T, consumer *kgo.Client, count int) (values []string, losses []*kgo.ErrDataLoss) {
	t.Helper()
	for ctx := patient(t); len(values) < count; {
		fetches := consumer.PollRecords(ctx, count-len(values))
		fetches.EachError(func(_ string, _ int32, err error) {
			loss, isLoss := errors.AsType[*kgo.ErrDataLoss](err)
			if !isLoss {
				t.Fatalf("after %q: %v", values, err)
			}
			losses = append(losses, loss)
		})
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values, losses
}

func TestAConsumerSeesATruncationOnlyAfterARecoveryHasLostRecords(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	admin := nativeClient(t, brokers[0]).Admin()
	must(admin.CreateTopic(patient(t), "t", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1))}))(t)
	w, partition := dial(t, brokers[0]), int32(-1)
	metadata := &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}
	for _, p := range call[*kmsg.MetadataResponse](w, metadata).Topics[0].Partitions {
		if p.Replicas[0] == 3 {
			partition = p.Partition
		}
	}
	consumer := kafkaClient(t, brokers[0], kgo.FetchMaxWait(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {partition: kgo.NewOffset().AtStart()}}))
	write := func(values ...string) {
		eventually(t, "the write is taken", func() bool { return w.produce("t", partition, batchOf(unnumbered, values...)).ErrorCode == 0 })
	}

	write("a", "b")
	equal(t, "the records", len(poll(t, consumer, 2)), 2)
	brokers[2].Stop()
	brokers[2].Start()
	brokers[2].AwaitReady()
	write("c")
	values, losses := pollValues(t, consumer, 1)
	equal(t, "after a change of leader", values, []string{"c"})
	equal(t, "the losses", len(losses), 0)

	// The consumer resumes only once the partition is longer than before, so that its offset is in range.
	consumer.PauseFetchTopics("t")
	brokers[2].Crash()
	eventually(t, "the cluster is recovered", func() bool {
		_, err := admin.RecoverCluster(patient(t), &arusv1.RecoverClusterRequest{Lost: []uint64{3}})
		return err == nil
	})
	write("w", "x", "y", "z")
	consumer.ResumeFetchTopics("t")
	values, losses = pollValues(t, consumer, 4)
	equal(t, "after the recovery", values, []string{"w", "x", "y", "z"})
	if len(losses) != 1 || losses[0].ConsumedTo != 3 || losses[0].ResetTo != 0 {
		t.Fatalf("the consumer reports the losses %v, want one from offset 3 back to 0", losses)
	}
}
