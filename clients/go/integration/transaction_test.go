package integration

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// named configures a transactional producer for topic "t".
func named(name string) arus.TransactionalProducerConfig {
	return arus.TransactionalProducerConfig{Name: name, ProducerConfig: arus.ProducerConfig{Topic: "t"}}
}

func newTransactional(t testing.TB, client *arus.Client, cfg arus.TransactionalProducerConfig) *arus.TransactionalProducer {
	t.Helper()
	p, err := client.NewTransactionalProducer(bounded(t), cfg)
	check(t, err)
	t.Cleanup(func() { _ = p.Close(within(t, 0)) })
	return p
}

// begin returns a transaction in which these numbered records are stored.
func begin(t testing.TB, p *arus.TransactionalProducer, numbers ...int) *arus.Transaction {
	t.Helper()
	ctx := bounded(t)
	tx, err := p.Begin(ctx)
	check(t, err)
	for _, n := range numbers {
		check(t, tx.Send(ctx, numbered(n), nil))
	}
	check(t, tx.Flush(ctx))
	return tx
}

// wantAborted checks that a transaction is known to be aborted, and why.
func wantAborted(t testing.TB, err, cause error) {
	t.Helper()
	wantError(t, err, arus.ErrTransactionAborted, false)
	wantError(t, err, cause, false)
}

func wantCheckpoint(t testing.TB, p *arus.TransactionalProducer, want string) {
	t.Helper()
	wantEqual(t, []string{string(p.Checkpoint())}, want)
}

func producerNames(t testing.TB, client *arus.Client, req *arusv1.ListTransactionsRequest) (names []string) {
	t.Helper()
	for status, err := range client.Admin().ListTransactions(bounded(t), req) {
		check(t, err)
		names = append(names, status.GetTransaction().GetProducer())
	}
	return names
}

func TestReadersGetOnlyCommittedTransactions(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	p := newTransactional(t, client, named("p"))
	tx := begin(t, p, 0, 1)
	check(t, tx.Send(ctx, &arus.Record{Topic: "other", Value: []byte("7")}, nil))
	check(t, tx.SetCheckpoint([]byte("first")))
	wantEqual(t, numbersOf(readAll(t, client, "t")))
	check(t, tx.Commit(ctx))
	wantCheckpoint(t, p, "first")

	tx = begin(t, p, 2)
	check(t, tx.SetCheckpoint([]byte("second")))
	check(t, tx.Send(ctx, numbered(3), nil)) // This one may be in flight during the abort.
	check(t, tx.Abort(ctx))
	check(t, begin(t, p, 4).Commit(ctx))
	check(t, begin(t, p).Commit(ctx))

	wantEqual(t, numbersOf(readAll(t, client, "t")), 0, 1, 4)
	wantEqual(t, numbersOf(readAll(t, client, "other")), 7)
	wantCheckpoint(t, p, "first")
	p = newTransactional(t, client, named("p"))
	wantCheckpoint(t, p, "first")

	tx = begin(t, p)
	check(t, tx.SetCheckpoint(nil))
	check(t, tx.Commit(ctx))
	wantCheckpoint(t, p, "")
	wantCheckpoint(t, newTransactional(t, client, named("p")), "")
}

func TestMisuseOfATransactionIsAnError(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	p := newTransactional(t, client, named(""))
	first := begin(t, p, 0)
	_, err := p.Begin(ctx)
	wantError(t, err, arus.ErrInvalidRequest, false)
	check(t, first.Commit(ctx))

	second := begin(t, p, 1)
	wantError(t, first.Send(ctx, numbered(9), nil), arus.ErrTransactionEnded, false)
	wantError(t, first.Abort(ctx), arus.ErrTransactionCommitted, false)
	check(t, first.Commit(ctx))
	check(t, second.Commit(ctx))

	third := begin(t, p, 2)
	wantError(t, third.SetCheckpoint([]byte("no name")), arus.ErrInvalidRequest, false)
	wantAborted(t, third.Commit(ctx), arus.ErrInvalidRequest)
	check(t, third.Abort(ctx))

	last := begin(t, p, 3)
	check(t, p.Close(ctx))
	wantError(t, last.Commit(ctx), arus.ErrTransactionAborted, false)
	_, err = p.Begin(ctx)
	wantError(t, err, arus.ErrClosed, false)
	fill(t, client, 0, 4, 5)
	wantEqual(t, numbersOf(readAll(t, client, "t")), 0, 1, 4)
	wantEqual(t, producerNames(t, client, &arusv1.ListTransactionsRequest{WithIdle: true}))
}

func TestAFailedSendAbortsItsTransaction(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	p := newTransactional(t, client, named("p"))

	tx := begin(t, p, 0)
	wantError(t, tx.SendTo(ctx, 5, numbered(1), nil), arus.ErrPartitionNotFound, false)
	wantAborted(t, tx.Send(ctx, numbered(2), nil), arus.ErrPartitionNotFound)
	wantAborted(t, tx.Commit(ctx), arus.ErrPartitionNotFound)

	// Only the broker knows of the new limit, and the record's callback takes its error.
	tx = begin(t, p, 3)
	updateTopic(t, client, &arusv1.TopicConfig{MaxRecordBytes: new(int32(2000))})
	check(t, tx.Send(ctx, &arus.Record{Value: make([]byte, 3000)}, func(arus.Receipt, error) {}))
	wantAborted(t, tx.Commit(ctx), arus.ErrRecordTooLarge)

	tx = begin(t, p, 4)
	wantAborted(t, tx.Commit(within(t, 0)), context.DeadlineExceeded)

	check(t, begin(t, p, 5).Commit(ctx))
	wantEqual(t, numbersOf(readAll(t, client, "t")), 5)
}

func TestEverySendThatRacesACommitIsCommittedOrRefused(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	p := newTransactional(t, client, named("p"))
	var accepted []int
	for n := 0; n < 2000; {
		tx, started := begin(t, p), make(chan struct{})
		var sender sync.WaitGroup
		sender.Go(func() {
			defer close(started)
			for first := n; tx.Send(ctx, numbered(n), nil) == nil; n++ {
				accepted = append(accepted, n)
				if n == first+200 {
					started <- struct{}{}
				}
			}
		})
		<-started
		check(t, tx.Commit(ctx))
		sender.Wait()
	}
	wantEqual(t, numbersOf(readAll(t, client, "t")), accepted...)
}

func TestOpeningANameFencesItsHolder(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	old := newTransactional(t, client, named("p"))
	tx := begin(t, old, 0)
	p := newTransactional(t, client, named("p"))
	wantAborted(t, tx.Commit(ctx), arus.ErrProducerFenced)
	_, err := old.Begin(ctx)
	wantError(t, err, arus.ErrProducerFenced, false)
	check(t, begin(t, p, 1).Commit(ctx))

	tx = begin(t, p, 2)
	found, err := client.Admin().DeleteProducer(ctx, "p")
	check(t, err)
	wantEqual(t, []bool{found}, true)
	wantAborted(t, tx.Commit(ctx), arus.ErrProducerFenced)
	wantEqual(t, numbersOf(readAll(t, client, "t")), 1)
}

func TestAProducerGoesOnAfterTheBrokerAborts(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	p := newTransactional(t, client, named(""))
	tx := begin(t, p, 0)
	wantEqual(t, producerNames(t, client, nil), p.Name())
	aborted, err := client.Admin().AbortTransaction(ctx, p.Name())
	check(t, err)
	wantEqual(t, []string{aborted.GetTopics()[0].GetTopic()}, "t")
	check(t, tx.Send(ctx, numbered(1), nil))
	wantAborted(t, tx.Commit(ctx), arus.ErrTransactionEnded)

	// A producer with no name of its own takes another if the broker has forgotten it.
	_, err = client.Admin().DeleteProducer(ctx, p.Name())
	check(t, err)
	wantAborted(t, begin(t, p).Commit(ctx), arus.ErrProducerFenced)
	check(t, begin(t, p, 2).Commit(ctx))

	cfg := named("hasty")
	cfg.Timeout = 100 * time.Millisecond
	tx = begin(t, newTransactional(t, client, cfg))
	check(t, tx.Send(ctx, numbered(3), nil))
	_ = tx.Flush(ctx) // On a slow machine the timeout may come first.
	eventually(t, "the transaction has timed out", func() bool { return len(producerNames(t, client, nil)) == 0 })
	wantError(t, tx.Commit(ctx), arus.ErrTransactionAborted, false)
	wantEqual(t, numbersOf(readAll(t, client, "t")), 2)
}

func TestACommitWithNoAnswerIsUnknownUntilItIsSettled(t *testing.T) {
	t.Parallel()
	ctx, broker := bounded(t), arustest.Start(t)
	way := startProxy(t, broker.Addr())
	p := newTransactional(t, configuredClient(t, arus.Config{Servers: []string{way.addr()}, ServersOnly: true}), named("p"))
	commitUnanswered := func(tx *arus.Transaction, until func() bool) {
		t.Helper()
		commitCtx, cancel := context.WithCancel(ctx)
		result := make(chan error)
		go func() { result <- tx.Commit(commitCtx) }()
		eventually(t, "the commit has got far enough", until)
		cancel()
		err := await(t, result)
		wantError(t, err, context.Canceled, true)
		if errors.Is(err, arus.ErrTransactionAborted) {
			t.Fatalf("an unknown commit counts as aborted: %v", err)
		}
		_, err = p.Begin(ctx)
		wantError(t, err, arus.ErrInvalidRequest, false)
		way.cut()
		way.frozen.Store(false)
	}

	tx := begin(t, p, 0)
	check(t, tx.SetCheckpoint([]byte("0")))
	way.mute()
	commitUnanswered(tx, func() bool { return len(readAll(t, broker.Client(), "t")) == 1 })
	wantError(t, tx.Abort(ctx), arus.ErrTransactionCommitted, false)
	wantCheckpoint(t, p, "0")

	for n, settle := range []func(*arus.Transaction, context.Context) error{(*arus.Transaction).Abort, (*arus.Transaction).Commit} {
		tx = begin(t, p, n+1)
		way.frozen.Store(true)
		before := way.carried.Load()
		commitUnanswered(tx, func() bool { return way.carried.Load() > before })
		check(t, settle(tx, ctx))
	}
	wantEqual(t, numbersOf(readAll(t, broker.Client(), "t")), 0, 2)
}

func TestATransactionOutlivesARestartOfTheBroker(t *testing.T) {
	t.Parallel()
	ctx, broker := bounded(t), arustest.Start(t)
	tx := begin(t, newTransactional(t, broker.Client(), named("p")), 0)
	broker.Stop()
	check(t, tx.Send(ctx, numbered(1), nil))
	result := make(chan error)
	go func() { result <- tx.Commit(ctx) }()
	broker.Restart()
	check(t, await(t, result))
	wantEqual(t, numbersOf(readAll(t, broker.Client(), "t")), 0, 1)
}

func TestTransactionsAreNotAskedOfABrokerThatLacksThem(t *testing.T) {
	t.Parallel()
	_, client := startScript(t) // It lists no feature.
	ctx := bounded(t)
	_, err := client.NewTransactionalProducer(ctx, named("p"))
	wantError(t, err, arus.ErrUpgradeRequired, false)
	_, err = client.NewExactlyOnceConsumer(ctx, member(), toOut(), forward)
	wantError(t, err, arus.ErrUpgradeRequired, false)
	_, err = client.Admin().AbortTransaction(ctx, "p")
	wantError(t, err, arus.ErrUpgradeRequired, false)
}
