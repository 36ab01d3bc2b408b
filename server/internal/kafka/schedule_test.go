package kafka_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/arusmq/arus/internal/names"
)

func delayedRecord(value string, delay any) *kgo.Record {
	return &kgo.Record{Topic: "t", Value: []byte(value), Headers: []kgo.RecordHeader{{Key: names.DelayHeader, Value: fmt.Append(nil, delay)}}}
}

func offsetsAndValues(records []*kgo.Record) string {
	var words []string
	for _, r := range records {
		words = append(words, fmt.Sprintf("%d:%s", r.Offset, r.Value))
	}
	return fmt.Sprint(words)
}

func TestAProducerSchedulesSomeRecordsOfABatchWithAHeader(t *testing.T) {
	t.Parallel()
	for name, codec := range map[string]kgo.CompressionCodec{"plain": kgo.NoCompression(), "zstd": kgo.ZstdCompression(), "gzip": kgo.GzipCompression()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, ctx := startWithTopic(t, 1), patient(t)
			producer := kafkaClient(t, b, kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec))
			padding := []kgo.RecordHeader{{Key: "padding", Value: make([]byte, 500)}} // It makes the batch worth compressing.
			sent := []*kgo.Record{{Topic: "t", Value: []byte("a"), Headers: padding}, delayedRecord("soon", 100), {Topic: "t", Value: []byte("b")}, delayedRecord("late", 3600000)}
			began := time.Now()
			for _, r := range sent {
				producer.Produce(ctx, r, nil)
			}
			must(0, producer.Flush(ctx))(t)
			equal(t, "the producer's offsets", offsetsAndValues(sent), "[0:a 1:soon 2:b 3:late]")

			consumer := kafkaClient(t, b, kgo.ConsumeTopics("t"))
			equal(t, "the records", offsetsAndValues(poll(t, consumer, 3)), "[0:a 2:b 4:soon]")
			if waited := time.Since(began); waited < 100*time.Millisecond {
				t.Fatalf("the record came after %v", waited)
			}
			producer.Produce(ctx, &kgo.Record{Topic: "t", Value: []byte("c")}, nil)
			must(0, producer.Flush(ctx))(t)
			equal(t, "the producer's next record", offsetsAndValues(poll(t, consumer, 1)), "[5:c]")
		})
	}
}

func TestABadSchedulingHeaderIsAnInvalidRecord(t *testing.T) {
	t.Parallel()
	err := kafkaClient(t, startWithTopic(t, 1)).ProduceSync(patient(t), delayedRecord("x", "soon")).FirstErr()
	if !errors.Is(err, kerr.InvalidRecord) {
		t.Fatalf("got %v", err)
	}
}

func TestOnlyACommittedTransactionSchedulesItsRecords(t *testing.T) {
	t.Parallel()
	b, ctx := startWithTopic(t, 1), patient(t)
	producer := kafkaClient(t, b, kgo.TransactionalID("p"))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		must(0, producer.BeginTransaction())(t)
		must(0, producer.ProduceSync(ctx, delayedRecord(fmt.Sprint(end), 0)).FirstErr())(t)
		must(0, producer.EndTransaction(ctx, end))(t)
	}
	for _, isolation := range []kgo.IsolationLevel{kgo.ReadCommitted(), kgo.ReadUncommitted()} {
		consumer := kafkaClient(t, b, kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(isolation))
		equal(t, "the records", offsetsAndValues(poll(t, consumer, 1)), "[4:true]")
	}
}
