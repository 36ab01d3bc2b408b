package kafka_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

func startCompacted(t *testing.T, configs ...string) *testbroker.Broker {
	b := testbroker.Start(t, server.Config{})
	create := &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topicToCreate("t", 1, 1, append(configs, "cleanup.policy=compact")...)}}
	expectCode(t, "the topic", call[*kmsg.CreateTopicsResponse](dial(t, b), create).Topics[0].ErrorCode, nil)
	return b
}

// produceKeys sends one batch, with a record for each key.
func produceKeys(t *testing.T, client *kgo.Client, keys ...string) {
	for _, key := range keys {
		client.Produce(patient(t), &kgo.Record{Topic: "t", Key: []byte(key), Value: []byte(strings.Repeat(key, 100))}, func(_ *kgo.Record, err error) {
			if err != nil {
				t.Error(err)
			}
		})
	}
	must(0, client.Flush(patient(t)))(t)
}

func TestAConsumerOfACompactedTopicGetsEachOffsetRightAndReachesTheEnd(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "zstd": kgo.ZstdCompression()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startCompacted(t)
			expectCode(t, "a record with no key", dial(t, b).produce("t", 0, batchOf(unnumbered, "x")).ErrorCode, kerr.InvalidRecord)
			producer := kafkaClient(t, b, kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec))
			produceKeys(t, producer, "a", "a")
			produceKeys(t, producer, "a", "b", "a", "c", "d")
			produceKeys(t, producer, "d")
			admin := nativeClient(t, b).Admin()
			must(admin.CompactTopic(patient(t), &arusv1.CompactTopicRequest{Name: "t"}))(t)
			must(admin.EraseKey(patient(t), &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "d"}}))(t)

			fetched := dial(t, b).fetchFrom(0)
			partition, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Topic: "t"}, &fetched, kgo.DefaultDecompressor(), nil)
			var got []string
			for _, r := range partition.Records {
				got = append(got, fmt.Sprintf("%d:%s", r.Offset, r.Key))
			}
			equal(t, "the records, and the offset after them", fmt.Sprint(got, partition.Err, next), "[3:b 4:a 5:c] <nil> 8")

			produceKeys(t, producer, "e") // The producer's sequence has outlived its last batch.
			equal(t, "the next record's offset", poll(t, kafkaClient(t, b, kgo.ConsumeTopics("t")), 4)[3].Offset, int64(8))
		})
	}
}

func TestTheCompactionLagsBoundWhenARecordIsCompacted(t *testing.T) {
	t.Parallel()
	compactedOffset := func(b *testbroker.Broker) int64 {
		return must(nativeClient(t, b).Admin().DescribeTopic(patient(t), "t"))(t).GetPartitions()[0].GetCompactedOffset()
	}
	soon, late := startCompacted(t, "max.compaction.lag.ms=1"), startCompacted(t, "min.compaction.lag.ms=3600000")
	produceKeys(t, kafkaClient(t, soon), "a", "a")
	produceKeys(t, kafkaClient(t, late), "a", "a")
	eventually(t, "the overdue records were compacted", func() bool { return compactedOffset(soon) == 2 })
	must(nativeClient(t, late).Admin().CompactTopic(patient(t), &arusv1.CompactTopicRequest{Name: "t"}))(t)
	equal(t, "how far the new records are compacted", compactedOffset(late), int64(0))
}

func TestCreatePartitionsIsRefusedForACompactedTopic(t *testing.T) {
	t.Parallel()
	w := dial(t, startCompacted(t))
	expectCode(t, "only validating", w.growTopic("t", 2, true), kerr.InvalidPartitions)
	expectCode(t, "growing", w.growTopic("t", 2, false), kerr.InvalidPartitions)
}

// startWithHoles returns a broker whose topic has only the records at offsets 2 and 6, and ends at 9.
func startWithHoles(t *testing.T) *testbroker.Broker {
	b := startCompacted(t)
	producer := kafkaClient(t, b, kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	for _, keys := range []string{"xx", "ax", "xx", "bx", "x"} {
		produceKeys(t, producer, strings.Split(keys, "")...)
	}
	must(nativeClient(t, b).Admin().EraseKey(patient(t), &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "x"}}))(t)
	return b
}

// outline lists a partition's batches, each as its first and last offsets and its count of records, and its high watermark.
func outline(t *testing.T, res kmsg.Response) (text string) {
	p := res.(*kmsg.FetchResponse).Topics[0].Partitions[0]
	expectCode(t, "the fetch", p.ErrorCode, nil)
	for rest := p.RecordBatches; len(rest) > 0; {
		var b kmsg.RecordBatch
		must(0, b.ReadFrom(rest))(t)
		text += fmt.Sprintf("%d-%d:%d ", b.FirstOffset, b.FirstOffset+int64(b.LastOffsetDelta), b.NumRecords)
		rest = rest[12+b.Length:] // The length leaves out itself and the first offset.
	}
	return text + fmt.Sprint("end ", p.HighWatermark)
}

func TestAFetchHasAnEmptyBatchOnlyAfterItsRecords(t *testing.T) {
	t.Parallel()
	w := dial(t, startWithHoles(t))
	for _, c := range []struct {
		name     string
		from     int64
		version  int16
		maxBytes int32
		want     string
	}{
		{"from the start", 0, 11, 1 << 20, "2-3:1 6-7:1 8-8:0 end 9"},
		{"a hole is not the one batch that may exceed the limit", 0, 11, 1, "2-3:1 end 9"},
		{"nor is a batch whose records are all before the offset", 3, 11, 1, "6-7:1 end 9"},
		{"after the last record", 7, 11, 1 << 20, "7-8:0 end 9"},
		{"kafka-go, from the start", 0, 10, 1 << 20, "2-3:1 6-7:1 8-8:0 end 9"},
		{"kafka-go, after the last record", 7, 10, 1 << 20, "end 7"},
	} {
		req := fetchRequest("t", c.from)
		req.Version, req.Topics[0].Partitions[0].PartitionMaxBytes = c.version, c.maxBytes
		equal(t, c.name, outline(t, call[*kmsg.FetchResponse](w, req)), c.want)
	}
}

func TestALongPollInAHoleAtTheEndWaitsForARecord(t *testing.T) {
	t.Parallel()
	b := startWithHoles(t)
	w, req := dial(t, b), fetchRequest("t", 7)
	req.MinBytes, req.MaxWaitMillis = 1, int32(testbroker.Patience.Milliseconds())
	w.send(req)
	produceKeys(t, kafkaClient(t, b), "c")
	equal(t, "the response", outline(t, must(w.receive(req))(t)), "9-9:1 end 10")
}
