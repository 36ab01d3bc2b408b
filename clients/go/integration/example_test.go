package integration

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server"
)

// connectToBroker starts a broker with the topic "orders", holding these values.
// A program would call arus.NewClient with its broker's address, and a test arustest.Start.
func connectToBroker(values ...string) (_ *arus.Client, stop func()) {
	ctx, quiet := context.Background(), slog.New(slog.DiscardHandler)
	dir := must(os.MkdirTemp("", "arus-example"))
	broker := must(server.Start(server.Config{DataDir: dir, Listen: "127.0.0.1:0", Logger: quiet}))
	client := must(arus.NewClient(arus.Config{Servers: []string{broker.Addr()}, Logger: quiet}))
	must(client.Admin().CreateTopic(ctx, "orders", nil))
	producer := must(client.NewProducer(ctx, arus.ProducerConfig{Topic: "orders"}))
	for _, value := range values {
		must(producer.SendSync(ctx, &arus.Record{Value: []byte(value)}))
	}
	return client, func() {
		must(0, errors.Join(producer.Close(ctx), client.Close(), broker.Shutdown(ctx), os.RemoveAll(dir)))
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

func ExampleProducer() {
	ctx := context.Background()
	client, stop := connectToBroker()
	defer stop()

	producer, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: "orders", Compression: arus.CompressionZstd})
	if err != nil {
		log.Panic(err)
	}
	for _, event := range []string{"created", "paid"} {
		record := &arus.Record{Key: []byte("customer-7"), Value: []byte(event)}
		err := producer.Send(ctx, record, func(r arus.Receipt, err error) {
			fmt.Println(event, "is at offset", r.Offset, "with error", err)
		})
		if err != nil {
			log.Panic(err)
		}
	}
	if err := producer.Close(ctx); err != nil {
		log.Panic(err)
	}
	// Output:
	// created is at offset 0 with error <nil>
	// paid is at offset 1 with error <nil>
}

func ExampleConsumer() {
	ctx := context.Background()
	client, stop := connectToBroker("created", "garbled", "paid", "closing time")
	defer stop()

	config := arus.ConsumerConfig{Group: "billing", Topics: []string{"orders"}}
	consumer, err := client.NewConsumer(ctx, config, func(_ context.Context, r *arus.Record) error {
		switch string(r.Value) {
		case "garbled":
			return arus.Reject(errors.New("not an order"))
		case "closing time":
			return arus.Stop(nil)
		}
		fmt.Printf("processed %s\n", r.Value)
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	<-consumer.Done()
	if err := consumer.Err(); err != nil {
		log.Panic(err)
	}

	for letter, err := range client.Admin().ListDeadLetters(ctx, "billing") {
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("dead letter %s: %s\n", letter.GetRecord().GetValue(), letter.GetError())
	}
	// Output:
	// processed created
	// processed paid
	// dead letter garbled: not an order
}

func ExampleConsumer_queue() {
	ctx := context.Background()
	client, stop := connectToBroker("resize", "transcode", "notify")
	defer stop()

	done := make(chan string)
	config := arus.ConsumerConfig{Group: "workers", Topics: []string{"orders"}, Mode: arus.Queue, Concurrency: 32}
	consumer, err := client.NewConsumer(ctx, config, func(_ context.Context, r *arus.Record) error {
		done <- string(r.Value)
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	for range 3 {
		fmt.Println(<-done)
	}
	if err := consumer.Close(ctx); err != nil {
		log.Panic(err)
	}
	// Unordered output:
	// resize
	// transcode
	// notify
}

func ExampleReader() {
	ctx := context.Background()
	client, stop := connectToBroker("created", "paid", "shipped")
	defer stop()

	reader, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{"orders"}, From: arus.AtOffset(1), StopAtEnd: true})
	if err != nil {
		log.Panic(err)
	}
	defer reader.Close()
	for r, err := range reader.All(ctx) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("%d %s\n", r.Offset, r.Value)
	}
	// Output:
	// 1 paid
	// 2 shipped
}

func ExampleTable() {
	ctx := context.Background()
	client, stop := connectToBroker()
	defer stop()

	must(client.Admin().CreateTopic(ctx, "prices", &arusv1.TopicConfig{Compact: new(true)}))
	producer := must(client.NewProducer(ctx, arus.ProducerConfig{Topic: "prices"}))
	defer producer.Close(ctx)
	must(producer.SendSync(ctx, &arus.Record{Key: []byte("tea"), Value: []byte("3")}))
	must(producer.SendSync(ctx, &arus.Record{Key: []byte("coffee"), Value: []byte("5")}))
	must(producer.SendSync(ctx, &arus.Record{Key: []byte("tea"), Value: []byte("4")}))
	must(producer.SendSync(ctx, &arus.Record{Key: []byte("coffee")})) // No value, so it deletes the key.

	prices, err := client.NewTable(ctx, arus.TableConfig{Topic: "prices"})
	if err != nil {
		log.Panic(err)
	}
	defer prices.Close()
	if err := prices.AwaitCaughtUp(ctx); err != nil {
		log.Panic(err)
	}
	for item, price := range prices.Snapshot() {
		fmt.Printf("%s costs %s\n", item, price)
	}
	// Output:
	// tea costs 4
}

func ExampleAdmin() {
	ctx := context.Background()
	client, stop := connectToBroker()
	defer stop()

	for _, name := range []string{"payments", "orders"} {
		topic, err := client.Admin().CreateTopic(ctx, name, &arusv1.TopicConfig{Partitions: new(int32(8))})
		switch {
		case errors.Is(err, arus.ErrTopicExists):
			fmt.Println(name, "exists already")
		case err != nil:
			log.Panic(err)
		default:
			fmt.Println(name, "has", topic.GetConfig().GetPartitions(), "partitions")
		}
	}
	// Output:
	// payments has 8 partitions
	// orders exists already
}
