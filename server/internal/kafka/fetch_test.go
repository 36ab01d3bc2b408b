package kafka_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/server"
)

func TestALongPollEndsWithARecordInAnyPartitionOnAnyBroker(t *testing.T) {
	t.Parallel()
	brokers := testbroker.StartCluster(t, 3, server.Config{})
	// With one replica each, a broker must ask the others for most partitions.
	must(nativeClient(t, brokers[0]).Admin().CreateTopic(patient(t), "t", &arusv1.TopicConfig{Partitions: new(int32(6)), Replicas: new(int32(1))}))(t)
	reader, writer, offsets := dial(t, brokers[0]), dial(t, brokers[1]), make([]int64, 6)
	for partition := range offsets {
		req := fetchRequest("t", offsets...)
		req.MaxWaitMillis = int32(testbroker.Patience.Milliseconds())
		reader.send(req)
		expectCode(t, "the write", writer.produce("t", int32(partition), batchOf(unnumbered, "x")).ErrorCode, nil)
		got := must(reader.receive(req))(t).(*kmsg.FetchResponse).Topics[0].Partitions[partition]
		equal(t, "the records", valuesIn(t, got), []string{"x"})
		equal(t, "the high watermark", got.HighWatermark, int64(1))
		offsets[partition]++
	}
}

func TestALongPollWaitsForItsMinimum(t *testing.T) {
	t.Parallel()
	b := startWithTopic(t, 2)
	reader, writer, large := dial(t, b), dial(t, b), strings.Repeat("x", 1000)
	req := fetchRequest("t", 0, 0)
	req.MinBytes, req.MaxWaitMillis = 1000, int32(testbroker.Patience.Milliseconds())
	reader.send(req)
	writer.produce("t", 0, batchOf(unnumbered, "a"))
	writer.produce("t", 1, batchOf(unnumbered, "b"))
	writer.produce("t", 0, batchOf(unnumbered, large))
	got := must(reader.receive(req))(t).(*kmsg.FetchResponse).Topics[0].Partitions
	equal(t, "partition 0", valuesIn(t, got[0]), []string{"a", large})
	equal(t, "partition 1", valuesIn(t, got[1]), []string{"b"})
}

func TestOnlyAResponsesFirstBatchMayExceedItsLimits(t *testing.T) {
	t.Parallel()
	w, large := dial(t, startWithTopic(t, 2)), strings.Repeat("x", 1000)
	for partition := range int32(2) {
		w.produce("t", partition, batchOf(unnumbered, large))
		w.produce("t", partition, batchOf(unnumbered, large))
	}
	req := fetchRequest("t", 0, 0)
	req.MaxBytes = 10
	got := call[*kmsg.FetchResponse](w, req).Topics[0].Partitions
	equal(t, "the batches", []int{len(valuesIn(t, got[0])), len(valuesIn(t, got[1]))}, []int{1, 0})
	equal(t, "the end of the partition with none", got[1].HighWatermark, int64(2))

	req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = 1<<20, 1500
	got = call[*kmsg.FetchResponse](w, req).Topics[0].Partitions
	equal(t, "the batches", []int{len(valuesIn(t, got[0])), len(valuesIn(t, got[1]))}, []int{1, 2})
}

func TestEachPartitionOfAFetchFailsAlone(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithTopic(t, 3))
	w.produce("t", 0, batchOf(unnumbered, "a"))
	got := call[*kmsg.FetchResponse](w, fetchRequest("t", 0, 1, -1, 0)).Topics[0].Partitions
	equal(t, "the good partition", valuesIn(t, got[0]), []string{"a"})
	expectCode(t, "past the end", got[1].ErrorCode, kerr.OffsetOutOfRange)
	expectCode(t, "before the start", got[2].ErrorCode, kerr.OffsetOutOfRange)
	expectCode(t, "no such partition", got[3].ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestAConsumerReachesTheEndWhenARepairHasRemovedTheLastRecords(t *testing.T) {
	t.Parallel()
	b := testbroker.Start(t, server.Config{DataDir: t.TempDir()})
	createTopic(t, b, "t", 1)
	w := dial(t, b)
	w.produce("t", 0, batchOf(unnumbered, "kept"))
	w.produce("t", 0, batchOf(unnumbered, "damaged", "lost"))
	b.Stop()
	segment := must(filepath.Glob(filepath.Join(b.Config.DataDir, "t-0", "*.log")))(t)[0]
	damaged := bytes.Replace(must(os.ReadFile(segment))(t), []byte("damaged"), []byte("DAMAGED"), 1)
	must(0, os.WriteFile(segment, damaged, 0o600))(t)
	for _, report := range must(cluster.Repair(b.Config.DataDir, partitions.RepairOptions{}))(t) {
		must(0, report.Err)(t)
	}
	b.Start()
	b.AwaitReady()

	w = dial(t, b)
	equal(t, "the end", w.offsetAt(0, atLatest).offset, int64(3))
	read := func(from int64) (records int, next int64) {
		p := call[*kmsg.FetchResponse](w, fetchRequest("t", from)).Topics[0].Partitions[0]
		fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from}, &p, kgo.DefaultDecompressor(), nil)
		must(0, fetched.Err)(t)
		return len(fetched.Records), next
	}
	kept, position := read(0)
	more, position := read(position)
	equal(t, "the records", kept+more, 1)
	equal(t, "the consumer's position", position, int64(3))
}

func TestAClientLosesAndRepeatsNothingWhileEachBrokerRestarts(t *testing.T) {
	t.Parallel()
	ctx, brokers := patient(t), testbroker.StartCluster(t, 3, server.Config{})
	createTopic(t, brokers[0], "t", 3)
	quickRetries := kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond })
	producer := kafkaClient(t, brokers[0], quickRetries, kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	total := 0
	send := func() {
		for range 300 {
			producer.Produce(ctx, &kgo.Record{Partition: int32(total % 3), Value: fmt.Append(nil, total/3)}, func(_ *kgo.Record, err error) {
				if err != nil {
					t.Error(err)
				}
			})
			total++
		}
	}
	for i, b := range brokers {
		send()
		[]func(){b.Stop, b.Crash}[i%2]()
		send()
		must(0, producer.Flush(ctx))(t)
		b.Start()
		b.AwaitReady()
	}
	for _, r := range poll(t, kafkaClient(t, brokers[0], kgo.ConsumeTopics("t")), total) {
		equal(t, "the value at its offset", string(r.Value), fmt.Sprint(r.Offset))
	}
}
