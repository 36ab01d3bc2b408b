package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/cmd/arus/internal/cli/recordio"
	"github.com/arusmq/arus/cmd/arus/internal/cli/ui"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const (
	// commitInterval is how often an upload that is not atomic commits. Readers wait about that long for its records.
	commitInterval = 250 * time.Millisecond
	// commitLimit is how long a commit or an abort is retried, which is as long as a record is.
	commitLimit = 2 * time.Minute

	// An atomic upload's default timeout is minAtomicTimeout, and a second more for each MiB of its file.
	minAtomicTimeout, maxAtomicTimeout = time.Minute, 15 * time.Minute
)

// A transactionalUpload stores an input in transactions, for --atomic and --producer. One goroutine reads and sends, and
// another commits.
type transactionalUpload struct {
	*produceFlags
	file    string // empty for stdin
	sender  *arus.TransactionalProducer
	stored  atomic.Int64 // the records that this run has committed
	skipped atomic.Int64 // those that earlier runs had

	mu       sync.Mutex
	position *inputPosition    // nil without --producer
	tx       *arus.Transaction // nil between transactions
	sent     int64             // the records in tx
	ended    bool              // nothing more may be sent

	refused atomic.Pointer[error] // the first record that the broker refused, with its line
}

func (a *app) produceInTransactions(ctx context.Context, client *arus.Client, topic *arusv1.Topic, in *os.File, file string, f *produceFlags) error {
	config := arus.TransactionalProducerConfig{ProducerConfig: f.producerConfig(topic.GetName()), Name: f.producer.Get(), Timeout: f.transactionTimeout(in)}
	sender, err := client.NewTransactionalProducer(ctx, config)
	if err != nil {
		return err
	}
	u := &transactionalUpload{produceFlags: f, file: file, sender: sender}
	if config.Name != "" {
		u.position = newInputPosition(topic, f.input)
	}
	stop, abort, release := interrupts(ctx)
	defer release()
	defer a.explainSlowStop(stop)()
	endProgress := a.uploadProgress(in, nil, &u.stored)
	err = u.run(stop, abort, recordio.NewReader(in, f.input))
	endProgress()

	closing, cancel := context.WithTimeout(abort, commitLimit)
	defer cancel()
	if errors.Is(err, arus.ErrOutcomeUnknown) {
		cancel() // The broker has been tried for long enough.
	}
	_ = sender.Close(closing) // If it cannot abort the open transaction, the timeout does.
	if err != nil {
		return u.explain(err)
	}
	result := struct {
		Topic   string `json:"topic"`
		Stored  int64  `json:"stored"`
		Skipped int64  `json:"skipped"`
	}{topic.GetName(), u.stored.Load(), u.skipped.Load()}
	if result.Skipped > 0 {
		return a.report(result, "%s %s in %s, after the %d that producer %s had stored.",
			f.verb(), ui.Count(result.Stored, "record"), result.Topic, result.Skipped, config.Name)
	}
	return a.report(result, "%s %s in %s.", f.verb(), ui.Count(result.Stored, "record"), result.Topic)
}

// transactionTimeout returns --transaction-timeout, or one that suits the input. A longer one would hold readers back for
// longer if the command were killed.
func (f *produceFlags) transactionTimeout(in *os.File) time.Duration {
	if given := f.timeout.Given(); given != nil {
		return *given
	}
	info, err := in.Stat()
	if !f.atomic || err != nil {
		return 0
	}
	return min(minAtomicTimeout+time.Duration(info.Size()>>20)*time.Second, maxAtomicTimeout)
}

// run stores the input, until it ends or stop does. A commit that is under way goes on until abort ends.
func (u *transactionalUpload) run(stop, abort context.Context, in *recordio.Reader) error {
	defer u.end()
	read := make(chan error, 1)
	// A read cannot be interrupted, so this goroutine may last until the process ends.
	go func() { read <- u.sendAll(stop, in) }()
	var due <-chan time.Time
	if !u.atomic {
		due = time.Tick(commitInterval)
	}
	for {
		select {
		case <-stop.Done():
			return context.Cause(stop)
		case <-due:
			if err := u.commit(stop, abort); err != nil {
				return err
			}
		case err := <-read:
			if err != nil && u.atomic {
				return cmp.Or(context.Cause(stop), err)
			}
			// The lines before one that cannot be read are committed. After a failed send, the commit fails too.
			failure := u.commit(stop, abort)
			if errors.Is(failure, arus.ErrOutcomeUnknown) {
				return failure
			}
			return cmp.Or(context.Cause(stop), err, failure)
		}
	}
}

func (u *transactionalUpload) end() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.ended = true
}

func (u *transactionalUpload) sendAll(ctx context.Context, in *recordio.Reader) error {
	if u.position != nil { // No transaction is open yet, so nothing else uses the position.
		if err := u.position.skipStored(in, u.file, u.producer.Get(), u.sender.Checkpoint()); err != nil {
			return err
		}
		u.skipped.Store(u.position.records)
	}
	for {
		record, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = u.send(ctx, &record, in.Line())
		}
		if errors.Is(err, arus.ErrTransactionAborted) { // That is not this line's fault.
			return err
		}
		if err != nil {
			return atLine(u.file, in.Line(), err)
		}
	}
}

func (u *transactionalUpload) send(ctx context.Context, r *arus.Record, line int64) (err error) {
	if err := checkLimits(r, u.input.MaxRecordBytes); err != nil { // Unlike a failed send, this does not abort the transaction.
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ended {
		return errInterrupted
	}
	if u.tx == nil {
		if u.tx, err = u.sender.Begin(ctx); err != nil {
			return err
		}
	}
	done := func(_ arus.Receipt, err error) {
		if errors.Is(err, arus.ErrUnroutable) {
			u.refused.CompareAndSwap(nil, new(atLine(u.file, line, errUnroutable)))
		}
	}
	if !u.mandatory {
		done = nil
	}
	if partition := u.partition.Given(); partition != nil {
		err = u.tx.SendTo(ctx, *partition, r, done)
	} else {
		err = u.tx.Send(ctx, r, done)
	}
	u.sent++
	if u.position != nil {
		u.position.add(r)
	}
	return err
}

// commit commits the open transaction, if there is one. If stop ends before its records are stored, it is not committed,
// since the same signal may have cut the input short.
func (u *transactionalUpload) commit(stop, abort context.Context) (err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.tx == nil {
		return nil
	}
	defer func() { u.ended = err != nil }() // No later line may be stored without these.
	if err := u.tx.Flush(stop); err != nil || stop.Err() != nil {
		return cmp.Or(context.Cause(stop), err)
	}
	if u.position != nil {
		checkpoint, err := json.Marshal(u.position.checkpoint())
		if err != nil {
			return err
		}
		if err := u.tx.SetCheckpoint(checkpoint); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(abort, commitLimit)
	defer cancel()
	if err := u.tx.Commit(ctx); err != nil {
		return err
	}
	u.stored.Add(u.sent)
	u.tx, u.sent = nil, 0
	return nil
}

// explain adds to an upload's error what is stored, and what to do next.
func (u *transactionalUpload) explain(err error) error {
	if refused := u.refused.Load(); refused != nil {
		err = *refused
	} else if errors.Is(err, arus.ErrTransactionEnded) {
		err = errors.New("the broker aborted the transaction, because it outlasted --transaction-timeout or an operator asked for that")
	}
	switch stored := u.stored.Load(); {
	case errors.Is(err, arus.ErrOutcomeUnknown) && u.position == nil:
		return fmt.Errorf("%w; either all of the input is stored or none of it", err)
	case errors.Is(err, arus.ErrOutcomeUnknown):
		return fmt.Errorf("%w; run the command again to store whatever is left", err)
	case stored == 0:
		return fmt.Errorf("%w; nothing was stored", err)
	default:
		return fmt.Errorf("%w; %s stored, and the same command goes on after them", err, ui.Count(stored, "record"))
	}
}
