package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestBadAddressesAreRefused(t *testing.T) {
	for _, addr := range []string{"", "localhost", "localhost:", "localhost:0", "localhost:http", "ftp://localhost:1", "https://", "https://localhost/path", "a b:1"} {
		_, err := arus.NewClient(arus.Config{Servers: []string{addr}})
		wantError(t, err, arus.ErrInvalidRequest, false)
	}
}

// constructors calls everything that needs a broker, for the given topic.
func constructors(ctx context.Context, client *arus.Client, topic string) map[string]error {
	failures := map[string]error{}
	_, failures["producer"] = client.NewProducer(ctx, arus.ProducerConfig{Topic: topic})
	_, failures["reader"] = client.NewReader(ctx, arus.ReaderConfig{Topics: []string{topic}})
	_, failures["consumer"] = client.NewConsumer(ctx, arus.ConsumerConfig{Group: "g", Topics: []string{topic}}, collect(nil))
	failures["admin"] = client.Admin().DeleteTopic(ctx, topic)
	return failures
}

func TestAnUnreachableBrokerIsNamed(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	broker.Stop()
	for name, err := range constructors(bounded(t), broker.Client(), "t") {
		wantError(t, err, arus.ErrUnavailable, false)
		if !strings.Contains(err.Error(), broker.Addr()) || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBadNamesAndUnknownTopics(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	for _, err := range constructors(ctx, client, "no spaces") {
		wantError(t, err, arus.ErrInvalidName, false)
	}
	wantError(t, client.Admin().DeleteTopic(ctx, "\xff"), arus.ErrInvalidRequest, false)
	_, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: "_dlq.g"})
	wantError(t, err, arus.ErrInvalidName, false)
	_, err = client.NewReader(ctx, arus.ReaderConfig{Topics: []string{"missing"}})
	wantError(t, err, arus.ErrTopicNotFound, false)
	if e, ok := errors.AsType[*arus.Error](err); !ok || e.Reason != arus.ErrTopicNotFound || !strings.Contains(e.Message, "missing") {
		t.Errorf("got %#v", err)
	}
}

func TestServersAreTriedInTurn(t *testing.T) {
	t.Parallel()
	up, down := arustest.Start(t), arustest.Start(t)
	down.Stop()
	createTopic(t, newClient(t, down.Addr(), up.Addr()), "t", 1)
	fill(t, newClient(t, down.Addr(), up.Addr()), 0, 0, 3)
	wantEqual(t, numbersOf(readAll(t, newClient(t, down.Addr(), up.Addr()), "t")), 0, 1, 2)
}

func TestAMutationWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	broker, ctx := arustest.Start(t), bounded(t)
	proxy := startProxy(t, broker.Addr())
	admin := newClient(t, proxy.addr()).Admin()
	_, err := admin.Metadata(ctx, "")
	check(t, err)

	proxy.mute()
	result := make(chan error)
	go func() {
		_, err := admin.CreateTopic(ctx, "t", nil)
		result <- err
	}()
	eventually(t, "the topic exists", func() bool {
		_, err := broker.Client().Admin().DescribeTopic(ctx, "t")
		return err == nil
	})
	proxy.cut()
	wantError(t, await(t, result), arus.ErrUnavailable, true) // A repeat would have met ErrTopicExists.
}

func TestAdminManagesTopicsAndGroups(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	admin := client.Admin()
	createTopic(t, client, "t", 1)
	createTopic(t, client, "u", 2)
	_, err := admin.CreateTopic(ctx, "t", nil)
	wantError(t, err, arus.ErrTopicExists, false)
	var topics []string
	for topic, err := range admin.ListTopics(ctx) {
		check(t, err)
		topics = append(topics, fmt.Sprint(topic.GetName(), topic.GetConfig().GetPartitions()))
	}
	wantEqual(t, topics, "t1", "u2")

	fill(t, client, 0, 0, 5)
	_, err = admin.CreateGroup(ctx, &arusv1.CreateGroupRequest{Name: "g"})
	check(t, err)
	_, err = admin.UpdateGroup(ctx, &arusv1.UpdateGroupRequest{Name: "g", Bind: []*arusv1.Binding{{Topic: "t", Start: arus.Latest().Proto()}}})
	check(t, err)
	moves, err := admin.SeekGroup(ctx, &arusv1.SeekGroupRequest{Name: "g", To: arus.AtOffset(2).Proto()})
	check(t, err)
	wantEqual(t, []int64{moves[0].GetFromOffset(), moves[0].GetToOffset()}, 5, 2)
	var lags []int64
	for group, err := range admin.ListGroups(ctx) {
		check(t, err)
		lags = append(lags, group.GetLag())
	}
	wantEqual(t, lags, 3)

	check(t, admin.DeleteGroup(ctx, "g"))
	var failures []error
	for _, err := range admin.ListDeadLetters(ctx, "g") {
		failures = append(failures, err)
	}
	wantError(t, errors.Join(failures...), arus.ErrGroupNotFound, false)
}

func TestClosingTheClientStopsAllThatItStarted(t *testing.T) {
	t.Parallel()
	broker, ctx := arustest.Start(t), bounded(t)
	client := newClient(t, broker.Addr())
	producer := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	reader := newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}})
	consumer := newConsumer(t, client, member(), collect(new(collector[int])))
	check(t, client.Close())

	await(t, consumer.Done())
	wantError(t, consumer.Err(), arus.ErrClosed, false)
	_, err := reader.Next(ctx)
	wantError(t, err, arus.ErrClosed, false)
	_, err = producer.SendSync(ctx, numbered(0))
	wantError(t, err, arus.ErrClosed, false)
	wantError(t, client.Admin().DeleteTopic(ctx, "t"), arus.ErrClosed, false)
}
