package kafka_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func withTTL(value, milliseconds string) *kgo.Record {
	return &kgo.Record{Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "arus-ttl-ms", Value: []byte(milliseconds)}}}
}

func TestAKafkaProducersRecordExpiresForArusGroupsAndNotForKafkas(t *testing.T) {
	t.Parallel()
	ctx, b := patient(t), startWithTopic(t, 1)
	producer := kafkaClient(t, b, kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	stale := strings.Repeat("stale ", 1000)
	must(0, producer.ProduceSync(ctx, withTTL(stale, "1"), withTTL("fresh", "3600000")).FirstErr())(t)
	if err := producer.ProduceSync(ctx, withTTL("bad", "1h")).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
		t.Fatalf("a malformed time to live gave %v", err)
	}

	client := nativeClient(t, b)
	awaitDeadLetter := func(group string) {
		eventually(t, group+" has a dead letter", func() bool {
			return must(client.Admin().DescribeGroup(ctx, group))(t).GetSummary().GetDeadLetters() == 1
		})
	}
	queue := &arusv1.CreateGroupRequest{Name: "queue", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: []*arusv1.Binding{{Topic: "t"}}}
	must(client.Admin().CreateGroup(ctx, queue))(t)
	awaitDeadLetter("queue")
	must(client.NewConsumer(ctx, arus.ConsumerConfig{Group: "stream", Topics: []string{"t"}}, func(context.Context, *arus.Record) error { return nil }))(t)
	awaitDeadLetter("stream")

	got := poll(t, kafkaClient(t, b, kgo.ConsumeTopics("t"), kgo.ConsumerGroup("classic")), 2)
	equal(t, "what Kafka's group gets first", string(got[0].Value), stale)
}
