// Outbox copies the rows of a PostgreSQL table to Arus, each exactly once, however often it is killed.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	arus "github.com/arusmq/arus/clients/go"
)

const (
	batchRows    = 500
	pollInterval = 100 * time.Millisecond
)

// nextRows selects the rows after a position, but only those of transactions that are older than every running one.
//
// Going by id alone would lose rows. An id is drawn at the insert, so row 7 can commit after row 8 has been relayed.
// No row can appear any more with a txid below pg_snapshot_xmin, so a position among those rows never skips one.
const nextRows = `
	SELECT txid, id, topic, key, value FROM outbox
	WHERE (txid, id) > ($1, $2) AND txid < pg_snapshot_xmin(pg_current_snapshot())
	ORDER BY txid, id LIMIT $3`

// A position is the last row that was relayed. It is the producer's checkpoint.
type position struct {
	TxID uint64 `json:"txid"`
	ID   int64  `json:"id"`
}

type row struct {
	position
	record arus.Record
}

func main() {
	server := flag.String("server", arus.DefaultServer, "a broker's address")
	name := flag.String("name", "outbox-relay", "the producer's name, which must be the same at every start")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Exiting is safe after any error, even a commit whose outcome is unknown: the checkpoint tells the next run where to go on.
	if err := run(ctx, *server, *name); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
	stop()
}

func run(ctx context.Context, server, name string) error {
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	client, err := arus.NewClient(arus.Config{Servers: []string{server}})
	if err != nil {
		return err
	}
	defer client.Close()

	// Opening the name stops any earlier relay, and aborts the transaction that it left open.
	producer, err := client.NewTransactionalProducer(ctx, arus.TransactionalProducerConfig{Name: name})
	if err != nil {
		return err
	}
	defer producer.Close(ctx)
	var last position
	if checkpoint := producer.Checkpoint(); checkpoint != nil {
		if err := json.Unmarshal(checkpoint, &last); err != nil {
			return fmt.Errorf("reading the checkpoint of %s: %w", name, err)
		}
	}
	return relay(ctx, db, producer, last)
}

// relay copies the rows after last, until ctx ends.
func relay(ctx context.Context, db *pgx.Conn, producer *arus.TransactionalProducer, last position) error {
	for {
		// Deleting only saves space. The checkpoint is what keeps a row from being sent twice.
		if _, err := db.Exec(ctx, "DELETE FROM outbox WHERE (txid, id) <= ($1, $2)", last.TxID, last.ID); err != nil {
			return err
		}
		rows, err := awaitRows(ctx, db, last)
		if err != nil {
			return err
		}
		if err := publish(ctx, producer, rows); err != nil {
			return err
		}
		last = rows[len(rows)-1].position
	}
}

// awaitRows polls until there are rows after last.
func awaitRows(ctx context.Context, db *pgx.Conn, last position) ([]row, error) {
	for {
		result, _ := db.Query(ctx, nextRows, last.TxID, last.ID, batchRows) // CollectRows returns its error.
		rows, err := pgx.CollectRows(result, func(from pgx.CollectableRow) (r row, err error) {
			err = from.Scan(&r.TxID, &r.ID, &r.record.Topic, &r.record.Key, &r.record.Value)
			return r, err
		})
		if err != nil || len(rows) > 0 {
			return rows, err
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// publish stores the rows and the position of the last one together.
func publish(ctx context.Context, producer *arus.TransactionalProducer, rows []row) error {
	tx, err := producer.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Abort(ctx) // After a commit this changes nothing.
	for _, r := range rows {
		if err := tx.Send(ctx, &r.record, nil); err != nil {
			return fmt.Errorf("row %d: %w", r.ID, err)
		}
	}
	checkpoint, err := json.Marshal(rows[len(rows)-1].position)
	if err != nil {
		return err
	}
	if err := tx.SetCheckpoint(checkpoint); err != nil {
		return err
	}
	return tx.Commit(ctx)
}
