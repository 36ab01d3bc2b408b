package integration

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
)

// beginKeyed returns a transaction in which these records, written as for keyedRecord, are stored.
func beginKeyed(t *testing.T, p *arus.TransactionalProducer, records ...string) *arus.Transaction {
	t.Helper()
	tx := begin(t, p)
	for _, text := range records {
		check(t, tx.Send(bounded(t), keyedRecord(text), nil))
	}
	check(t, tx.Flush(bounded(t)))
	return tx
}

func TestATableWaitsForWhatAnOpenTransactionHoldsBack(t *testing.T) {
	t.Parallel()
	ctx, client := bounded(t), arustest.Start(t).Client()
	createCompacted(t, client, 1, time.Hour)
	put(t, client, 0, "a=1")
	tx := beginKeyed(t, newTransactional(t, client, named("slow")), "b=aborted")
	put(t, client, 0, "a=2")
	check(t, tx.Send(ctx, keyedRecord("c=aborted"), nil))
	check(t, tx.Flush(ctx))
	wantEqual(t, storedTexts(t, client), "a=1") // A reader that stops at the end does not wait.

	table := newTable(t, client, arus.TableConfig{})
	eventually(t, "the table says what it waits for", func() bool {
		err := table.AwaitCaughtUp(within(t, 0))
		wantError(t, err, context.DeadlineExceeded, false)
		return strings.Contains(err.Error(), `"slow"`)
	})
	check(t, tx.Abort(ctx))
	check(t, table.AwaitCaughtUp(ctx))
	wantEqual(t, entriesOf(table), "a=2")
}

// A logLines is a log's output.
type logLines struct{ collector[string] }

func (l *logLines) Write(p []byte) (int, error) {
	l.add(string(p))
	return len(p), nil
}

func TestATableDoesNotReloadForAnAbortedTransaction(t *testing.T) {
	t.Parallel()
	var warnings logLines
	logger := slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := arus.NewClient(arus.Config{Servers: []string{arustest.Start(t).Addr()}, Logger: logger})
	check(t, err)
	defer client.Close()
	createCompacted(t, client, 1, time.Hour)
	_, changes := caughtUpTable(t, client)
	p := newTransactional(t, client, named("p"))
	for i, committed := range []string{"a=1", "b=1", "a"} {
		check(t, beginKeyed(t, p, "a=aborted", "b").Abort(bounded(t)))
		check(t, beginKeyed(t, p, committed).Commit(bounded(t)))
		changes.await(t, i+1)
	}
	wantEqual(t, changes.all(), "a=1", "b=1", "a")
	wantEqual(t, warnings.all())
}
