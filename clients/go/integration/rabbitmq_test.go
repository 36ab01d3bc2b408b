package integration

// This file runs the code of docs/guides/from-rabbitmq.md. guide_test.go checks that the two agree.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func declareQueue(ctx context.Context, client *arus.Client, name string, bindings ...*arusv1.Binding) error {
	request := &arusv1.CreateGroupRequest{Name: name, Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Bindings: bindings}
	_, err := client.Admin().CreateGroup(ctx, request)
	return err
}

func bindRoute(topic, pattern string) *arusv1.Binding {
	return &arusv1.Binding{Topic: topic, Filter: arus.Filter{Route: pattern}.Proto()}
}

// startPattern starts a broker that has these topics.
func startPattern(t *testing.T, topics ...string) (context.Context, *arus.Client, *arus.Producer) {
	t.Parallel()
	client := arustest.Start(t).Client()
	for _, topic := range topics {
		createTopic(t, client, topic, 1)
	}
	return bounded(t), client, newProducer(t, client, arus.ProducerConfig{})
}

// emptyQueue has one worker take a queue's records until it has none left, and returns their values.
func emptyQueue(t *testing.T, client *arus.Client, name string) []string {
	t.Helper()
	var values collector[string]
	worker := newConsumer(t, client, arus.ConsumerConfig{Group: name}, func(_ context.Context, r *arus.Record) error {
		values.add(string(r.Value))
		return nil
	})
	eventually(t, name+" is empty", func() bool {
		group, err := client.Admin().DescribeGroup(bounded(t), name)
		return err == nil && group.GetSummary().GetLag() == 0
	})
	check(t, worker.Close(bounded(t)))
	return values.all()
}

func TestRabbitMQsWorkQueue(t *testing.T) {
	ctx, client, producer := startPattern(t, "tasks")
	var tries collector[string]
	resize := func(photo []byte) error {
		tries.add(string(photo))
		if len(tries.all()) == 1 {
			return errors.New("busy")
		}
		return nil
	}

	err := declareQueue(ctx, client, "resizers", &arusv1.Binding{Topic: "tasks"})
	check(t, err)
	_, err = producer.SendSync(ctx, &arus.Record{Topic: "tasks", Value: []byte("cat.jpg")})
	check(t, err)

	config := arus.ConsumerConfig{Group: "resizers", Concurrency: 8}
	worker, err := client.NewConsumer(ctx, config, func(_ context.Context, r *arus.Record) error {
		return resize(r.Value) // nil acks the task. An error has it tried again.
	})
	check(t, err)
	wantEqual(t, tries.await(t, 2), "cat.jpg", "cat.jpg")
	check(t, worker.Close(ctx))
	wantEqual(t, emptyQueue(t, client, "resizers"))
}

func TestRabbitMQsPublishAndSubscribe(t *testing.T) {
	ctx, client, producer := startPattern(t, "signups")

	err := declareQueue(ctx, client, "welcome-mail", &arusv1.Binding{Topic: "signups"})
	check(t, err)
	err = declareQueue(ctx, client, "statistics", &arusv1.Binding{Topic: "signups"})
	check(t, err)
	dashboard, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{"signups"}, From: arus.Latest()})
	check(t, err)
	defer dashboard.Close()

	_, err = producer.SendSync(ctx, &arus.Record{Topic: "signups", Value: []byte("ani")})
	check(t, err)
	signup, err := dashboard.Next(ctx)
	check(t, err)
	wantEqual(t, slices.Concat(emptyQueue(t, client, "welcome-mail"), emptyQueue(t, client, "statistics"), []string{string(signup.Value)}), "ani", "ani", "ani")
}

func TestRabbitMQsRouting(t *testing.T) {
	ctx, client, producer := startPattern(t, "logs")

	err := declareQueue(ctx, client, "pager", bindRoute("logs", "error"))
	check(t, err)
	err = declareQueue(ctx, client, "archive", bindRoute("logs", "error"), bindRoute("logs", "warning"))
	check(t, err)

	_, err = producer.SendSync(ctx, &arus.Record{Topic: "logs", Route: "warning", Value: []byte("disk low")}) // archive
	check(t, err)
	_, err = producer.SendSync(ctx, &arus.Record{Topic: "logs", Route: "error", Value: []byte("disk full")}) // both
	check(t, err)
	wantEqual(t, emptyQueue(t, client, "pager"), "disk full")
	wantEqual(t, emptyQueue(t, client, "archive"), "disk low", "disk full")
}

func TestRabbitMQsTopics(t *testing.T) {
	ctx, client, producer := startPattern(t, "orders")

	err := declareQueue(ctx, client, "shipping", bindRoute("orders", "*.*.paid"))
	check(t, err)
	err = declareQueue(ctx, client, "europe", bindRoute("orders", "eu.#"))
	check(t, err)

	_, err = producer.SendSync(ctx, &arus.Record{Topic: "orders", Route: "eu.fr.paid", Value: []byte("book")}) // both
	check(t, err)
	_, err = producer.SendSync(ctx, &arus.Record{Topic: "orders", Route: "us.ny.paid", Value: []byte("lamp")}) // shipping
	check(t, err)
	wantEqual(t, emptyQueue(t, client, "shipping"), "book", "lamp")
	wantEqual(t, emptyQueue(t, client, "europe"), "book")
}

func TestRabbitMQsRPC(t *testing.T) {
	ctx, client, _ := startPattern(t, "shout")

	err := declareQueue(ctx, client, "shouters", &arusv1.Binding{Topic: "shout"})
	check(t, err)
	config := arus.ConsumerConfig{Group: "shouters"}
	server, err := client.NewReplyingConsumer(ctx, config, func(_ context.Context, r *arus.Record) (*arus.Record, error) {
		return &arus.Record{Value: bytes.ToUpper(r.Value)}, nil
	})
	check(t, err)

	reply, err := client.Request(ctx, &arus.Record{Topic: "shout", Value: []byte("hello")}) // HELLO
	check(t, err)
	wantEqual(t, []string{string(reply.Value)}, "HELLO")
	check(t, server.Close(ctx))
}

func TestRabbitMQsConfirms(t *testing.T) {
	ctx, client, _ := startPattern(t, "orders")
	check(t, declareQueue(ctx, client, "shipping", bindRoute("orders", "paid")))
	var notes collector[string]
	note := func(words ...any) { notes.add(fmt.Sprint(words...)) }

	producer, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: "orders", Mandatory: true})
	check(t, err)
	defer producer.Close(ctx)
	for _, route := range []string{"paid", "quoted"} {
		err = producer.Send(ctx, &arus.Record{Route: route}, func(receipt arus.Receipt, err error) {
			switch {
			case err == nil:
				note("confirmed at offset ", receipt.Offset)
			case errors.Is(err, arus.ErrUnroutable):
				note("no queue is bound for ", route)
			default:
				note("failed: ", err)
			}
		})
		check(t, err)
	}
	err = producer.Flush(ctx) // It waits for every callback.
	check(t, err)
	wantEqual(t, notes.all(), "confirmed at offset 0", "no queue is bound for quoted")
}

func TestRabbitMQsTTLDelayAndPriority(t *testing.T) {
	ctx, client, producer := startPattern(t, "mail", "urgent-mail")

	urgent := &arusv1.Binding{Topic: "urgent-mail", Priority: new(int32(9))}
	err := declareQueue(ctx, client, "mailers", &arusv1.Binding{Topic: "mail"}, urgent)
	check(t, err)

	_, err = producer.SendSync(ctx, &arus.Record{Topic: "mail", Value: []byte("newsletter")})
	check(t, err)
	_, err = producer.SendSync(ctx, &arus.Record{Topic: "mail", Value: []byte("reminder"), Delay: 72 * time.Hour})
	check(t, err)
	_, err = producer.SendSync(ctx, &arus.Record{Topic: "urgent-mail", Value: []byte("login code"), TTL: 5 * time.Minute})
	check(t, err)
	wantEqual(t, emptyQueue(t, client, "mailers"), "login code", "newsletter")
}
