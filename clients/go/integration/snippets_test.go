package integration

// This file holds the code of docs/guides/go-client.md, so that it is compiled. The tests among it are run as well.
// guide_test.go checks that the two agree.

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/server"
)

func TestTheGuidesOpeningStoresAndHandlesARecord(t *testing.T) {
	t.Parallel()
	ctx := bounded(t)
	brokerAddress := arustest.Start(t).Addr()
	handled := make(chan string, 1)

	client, err := arus.NewClient(arus.Config{Servers: []string{brokerAddress}})
	check(t, err)
	defer client.Close()
	_, err = client.Admin().CreateTopic(ctx, "orders", nil) // Fails with ErrTopicExists the second time.
	check(t, err)

	producer, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: "orders"})
	check(t, err)
	defer producer.Close(ctx)
	receipt, err := producer.SendSync(ctx, &arus.Record{Key: []byte("ani"), Value: []byte("tea")})
	check(t, err)
	fmt.Println("stored at offset", receipt.Offset)

	config := arus.ConsumerConfig{Group: "billing", Topics: []string{"orders"}}
	consumer, err := client.NewConsumer(ctx, config, func(ctx context.Context, r *arus.Record) error {
		fmt.Printf("%s ordered %s\n", r.Key, r.Value)
		select {
		case handled <- string(r.Value):
		case <-ctx.Done():
		}
		return nil // This commits the record.
	})
	check(t, err)
	wantEqual(t, []string{await(t, handled)}, "tea")
	check(t, consumer.Close(ctx))
	<-consumer.Done() // It runs until it is closed.
}

// The functions below are only compiled.
var _ = []any{producing, consuming, queueGroup, bindings, reading, priceTable, withTLS, errorKinds, oneBroker, configuredBroker, threeBrokers}

func producing(ctx context.Context, t *testing.T, client *arus.Client, key, value []byte) {
	producer, err := client.NewProducer(ctx, arus.ProducerConfig{Topic: "orders"})
	check(t, err)
	err = producer.Send(ctx, &arus.Record{Key: key, Value: value}, func(r arus.Receipt, err error) {
		// With a nil error, the record is durable at r.Partition and r.Offset.
		t.Log(r, err)
	})
	check(t, err)
	err = producer.Close(ctx)
	check(t, err)
}

func consuming(ctx, shutdownCtx context.Context, t *testing.T, client *arus.Client, charge func(context.Context, []byte) error) {
	config := arus.ConsumerConfig{Group: "billing", Topics: []string{"orders"}}
	consumer, err := client.NewConsumer(ctx, config, func(ctx context.Context, r *arus.Record) error {
		return charge(ctx, r.Value)
	})
	check(t, err)
	select {
	case <-consumer.Done(): // It stopped itself, or the broker refused it: see consumer.Err().
	case <-ctx.Done():
	}
	err = consumer.Close(shutdownCtx)
	check(t, err)
}

func queueGroup() arus.ConsumerConfig {
	config := arus.ConsumerConfig{Group: "workers", Topics: []string{"jobs"}, Mode: arus.Queue, Concurrency: 32}
	return config
}

func bindings(ctx context.Context, t *testing.T, client *arus.Client) {
	paid := arus.Filter{Route: "orders.*.paid"}
	created, err := client.Admin().CreateGroup(ctx, &arusv1.CreateGroupRequest{
		Name:     "receipts",
		Mode:     arusv1.GroupMode_GROUP_MODE_QUEUE,
		Bindings: []*arusv1.Binding{{Topic: "orders", Filter: paid.Proto()}},
	}) // See created.GetWarnings().
	check(t, err)
	t.Log(created.GetWarnings())
}

func reading(ctx context.Context, t *testing.T, client *arus.Client) {
	reader, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{"orders"}, StopAtEnd: true})
	check(t, err)
	defer reader.Close()
	for record, err := range reader.All(ctx) {
		// ...
		t.Log(record, err)
	}
}

func priceTable(ctx context.Context, t *testing.T, client *arus.Client) {
	prices, err := client.NewTable(ctx, arus.TableConfig{Topic: "prices"})
	check(t, err)
	defer prices.Close()
	err = prices.AwaitCaughtUp(ctx)
	check(t, err)
	price, ok := prices.Get("tea")
	t.Log(price, ok)
}

func withTLS(authorities *x509.CertPool) (*arus.Client, error) {
	client, err := arus.NewClient(arus.Config{
		Servers: []string{"https://broker.example:7450"},
		TLS:     &tls.Config{RootCAs: authorities}, // optional; also for a client certificate
		Token:   arus.TokenFile("/run/secrets/arus"),
	})
	return client, err
}

func errorKinds(err error) {
	switch {
	case errors.Is(err, arus.ErrOutcomeUnknown): // It may be stored, so sending it again may repeat it.
	case errors.Is(err, arus.ErrTopicNotFound): // One of the reasons.
	case err != nil: // It is not stored.
	}
}

func oneBroker(t *testing.T) *arus.Client {
	broker := arustest.Start(t)
	client := broker.Client() // or give broker.Addr() to the code under test
	broker.Restart()          // same data, same address
	return client
}

func configuredBroker(t *testing.T) string {
	broker := arustest.Start(t, func(c *server.Config) { c.AuthFile = "testdata/access.yaml" })
	return broker.Addr()
}

func threeBrokers(t *testing.T) *arus.Client {
	cluster := arustest.StartCluster(t, 3)
	client := cluster.Client() // has every broker's address
	cluster.Brokers[1].Stop()  // node 2, as on SIGTERM
	cluster.Brokers[1].Restart()
	cluster.Brokers[1].AwaitReady() // it has caught up
	cluster.Roll()                  // restarts each in turn
	return client
}

func TestTheGuidesExactlyOnceHandlerSendsAnInvoice(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	_, err := newProducer(t, client, arus.ProducerConfig{Topic: "orders"}).SendSync(ctx, &arus.Record{Value: []byte("tea")})
	check(t, err)
	createTopic(t, client, "invoices", 1)
	invoiceFor := func(order []byte) []byte { return fmt.Appendf(nil, "1 %s", order) }

	config := arus.ConsumerConfig{Group: "pricing", Topics: []string{"orders"}}
	consumer, err := client.NewExactlyOnceConsumer(ctx, config, arus.TransactionalProducerConfig{},
		func(ctx context.Context, r *arus.Record, out *arus.Output) error {
			return out.Send(ctx, &arus.Record{Topic: "invoices", Key: r.Key, Value: invoiceFor(r.Value)})
		})
	check(t, err)

	invoice, err := newReader(t, client, arus.ReaderConfig{Topics: []string{"invoices"}}).Next(ctx)
	check(t, err)
	wantEqual(t, []string{string(invoice.Value)}, "1 tea")
	check(t, consumer.Close(ctx))
}

func TestTheGuidesTransactionCommits(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()

	producer, err := client.NewTransactionalProducer(ctx, arus.TransactionalProducerConfig{Name: "transfers"})
	check(t, err)
	defer producer.Close(ctx)
	resumeAfter := producer.Checkpoint() // Nil the first time.
	wantEqual(t, resumeAfter)

	tx, err := producer.Begin(ctx)
	check(t, err)
	defer tx.Abort(ctx) // After a commit this changes nothing.
	err = tx.Send(ctx, &arus.Record{Topic: "debits", Value: []byte("ani 5")}, nil)
	check(t, err)
	err = tx.Send(ctx, &arus.Record{Topic: "credits", Value: []byte("budi 5")}, nil)
	check(t, err)
	err = tx.SetCheckpoint([]byte("transfer 41"))
	check(t, err)

	switch err := tx.Commit(ctx); {
	case err == nil: // It is committed.
	case errors.Is(err, arus.ErrTransactionAborted): // It is not. Do the work again in a new transaction.
	case errors.Is(err, arus.ErrOutcomeUnknown): // Call Commit or Abort to learn which, or restart and read the checkpoint.
	}
	wantCheckpoint(t, producer, "transfer 41")
	wantEqual(t, []int{len(readAll(t, client, "debits")), len(readAll(t, client, "credits"))}, 1, 1)
}

func TestTheGuidesRequestGetsItsReply(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createTopic(t, client, "prices", 1)
	prices := map[string]string{"tea": "4500"}

	config := arus.ConsumerConfig{Group: "quoting", Topics: []string{"prices"}, Mode: arus.Queue, Concurrency: 8}
	worker, err := client.NewReplyingConsumer(ctx, config, func(_ context.Context, r *arus.Record) (*arus.Record, error) {
		price, found := prices[string(r.Value)]
		if !found {
			return nil, arus.Reject(errors.New("no such item")) // The caller gets this at once.
		}
		return &arus.Record{Value: []byte(price)}, nil
	})
	check(t, err)
	defer worker.Close(ctx)

	callCtx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	reply, err := client.Request(callCtx, &arus.Record{Topic: "prices", Value: []byte("tea")})
	check(t, err)
	wantEqual(t, []string{string(reply.Value)}, "4500")
}
