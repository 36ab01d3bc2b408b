package integration

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func createQueueOf(t *testing.T, client *arus.Client, bindings ...*arusv1.Binding) {
	t.Helper()
	_, err := client.Admin().CreateGroup(bounded(t), &arusv1.CreateGroupRequest{Name: "g", Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: bindings})
	check(t, err)
}

func TestAStreamConsumerPassesExpiredRecordsAndItsGroupCatchesUp(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createTopic(t, client, "t", 1)
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for n, ttl := range []time.Duration{time.Nanosecond, time.Hour, 0, time.Millisecond} {
		r := numbered(n)
		r.TTL = ttl
		_, err := producer.SendSync(ctx, r)
		check(t, err)
	}
	stored := readAll(t, client, "t")
	wantEqual(t, []string{stored[0].Headers[0].String(), stored[1].Headers[0].String()}, "{arus-ttl-ms 1}", "{arus-ttl-ms 3600000}")
	eventually(t, "the last has expired", func() bool { return time.Since(stored[3].Time) > 5*time.Millisecond })

	var handled collector[int]
	newConsumer(t, client, member(), collect(&handled))
	awaitCommit(t, client, 0, 4)
	wantEqual(t, handled.all(), 1, 2)
	eventually(t, "both are dead letters", func() bool {
		group, err := client.Admin().DescribeGroup(ctx, "g")
		return err == nil && group.GetSummary().GetDeadLetters() == 2
	})
}

func TestABadTimeToLiveFailsOnlyItsOwnRecord(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createTopic(t, client, "t", 1)
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for _, r := range []*arus.Record{
		{TTL: -time.Nanosecond}, {TTL: 11 * 365 * 24 * time.Hour}, {Headers: []arus.Header{{Name: "arus-ttl-ms", Value: []byte("1h")}}},
	} {
		wantError(t, producer.Send(ctx, r, nil), arus.ErrInvalidRequest, false)
	}
}

func TestExpiryAndPriorityAreNotAskedOfABrokerThatLacksThem(t *testing.T) {
	t.Parallel()
	_, client := startScript(t) // It lists no feature.
	ctx, admin := bounded(t), client.Admin()
	_, err := admin.CreateGroup(ctx, &arusv1.CreateGroupRequest{Name: "g", Config: &arusv1.GroupConfig{Ttl: durationpb.New(time.Hour)}})
	wantError(t, err, arus.ErrUpgradeRequired, false)
	_, err = admin.UpdateGroup(ctx, &arusv1.UpdateGroupRequest{Name: "g", Bind: []*arusv1.Binding{{Topic: "t", Priority: new(int32(1))}}})
	wantError(t, err, arus.ErrUpgradeRequired, false)
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	wantError(t, producer.Send(ctx, &arus.Record{TTL: time.Hour}, nil), arus.ErrUpgradeRequired, false)
}

func TestAnUrgentJobOvertakesADeepBacklog(t *testing.T) {
	t.Parallel()
	const backlog, workers, concurrency = 20_000, 2, 4
	ctx, client := bounded(t), arustest.Start(t).Client()
	createTopic(t, client, "t", 1)
	createTopic(t, client, "urgent", 1)
	createQueueOf(t, client, &arusv1.Binding{Topic: "t"}, &arusv1.Binding{Topic: "urgent", Priority: new(int32(1))})
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for range backlog {
		check(t, producer.Send(ctx, new(arus.Record), nil))
	}
	check(t, producer.Flush(ctx))

	var topics collector[string]
	for range workers {
		newConsumer(t, client, arus.ConsumerConfig{Group: "g", Concurrency: concurrency}, func(_ context.Context, r *arus.Record) error {
			topics.add(r.Topic)
			time.Sleep(20 * time.Millisecond) // the job's work
			return nil
		})
	}
	topics.await(t, 200) // By now the workers have their full prefetch.
	const urgent = 90
	sent := len(topics.all())
	for range urgent {
		check(t, producer.Send(ctx, &arus.Record{Topic: "urgent"}, nil))
	}
	check(t, producer.Flush(ctx))
	eventually(t, "the urgent jobs are done", func() bool {
		return len(slices.DeleteFunc(topics.all(), func(topic string) bool { return topic != "urgent" })) == urgent
	})
	since := topics.all()[sent:]
	// The workers held about 50 of the backlog. With no priority, the two topics would also take turns from there on.
	first := slices.Index(since, "urgent")
	last := len(since) - 1
	for since[last] != "urgent" {
		last--
	}
	if among := last + 1 - first - urgent; first > 400 || among > urgent/2 {
		t.Fatalf("%d jobs of the backlog came before the first urgent one, and %d among them", first, among)
	}
}
