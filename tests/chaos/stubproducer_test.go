package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/tests/chaos/history"
)

// replayReach is how many of a name's latest transactions a stub may send late messages for.
const replayReach = 4

// A stubName has the transactions that the holders of one name have begun, oldest first.
type stubName struct{ begun []stubTransaction }

type stubTransaction struct {
	*transaction
	wire *arusv1.Transaction
}

// A stubClient runs transactions with generated stubs. It does what no library would: in the midst of a transaction, it
// sends batches, commits and aborts for earlier ones.
type stubClient struct {
	*run
	name    *stubName
	next    *arusv1.Transaction
	current stubTransaction

	// A stream remembers which partitions a transaction has. So a late batch on it passes the coordinator by, and only its
	// partition can refuse it.
	stream    arusv1connect.BrokerServiceProduceClientStream
	endStream context.CancelFunc // nil if there is no stream
}

func (w *transactional) stubProducer(name string) *namedProducer {
	shared := new(stubName)
	return &namedProducer{transactional: w, name: name, connect: func(ctx context.Context) (transactionalClient, []uint64, error) {
		opened, err := w.anyBroker().api.OpenProducer(ctx, &arusv1.OpenProducerRequest{Name: name, Timeout: durationpb.New(transactionTimeout)})
		if err != nil {
			return nil, nil, err
		}
		lastCommitted := []uint64{idIn(opened.GetCheckpoint()), shared.idOf(opened.GetLastCommitted())}
		return &stubClient{run: w.run, name: shared, next: opened.GetTransaction()}, lastCommitted, nil
	}}
}

// idOf returns the id in the history of a transaction, or 0 if it is unknown.
func (n *stubName) idOf(wire *arusv1.Transaction) uint64 {
	for _, t := range slices.Backward(n.begun) {
		if t.wire.GetEpoch() == wire.GetEpoch() && t.wire.GetNumber() == wire.GetNumber() {
			return t.id
		}
	}
	return 0
}

func (c *stubClient) send(ctx context.Context, t *transaction, records []*history.Event) error {
	if c.current.transaction != t {
		c.current = stubTransaction{t, c.next}
		c.next = &arusv1.Transaction{Producer: c.next.GetProducer(), Epoch: c.next.GetEpoch(), Number: c.next.GetNumber() + 1}
		c.name.begun = append(c.name.begun, c.current)
	}
	earlier := c.name.begun[:len(c.name.begun)-1] // Each of these has an outcome, or a later holder.
	for _, e := range records {
		if len(earlier) > 0 && rand.N(3) == 0 {
			age := rand.N(1 + rand.N(min(replayReach, len(earlier)))) // The latest is the likeliest.
			c.replay(ctx, earlier[len(earlier)-1-age], []string{"batch", "commit", "abort"}[rand.N(3)])
		}
		if err := c.sendIn(ctx, c.current.wire, e); err != nil {
			return err
		}
	}
	if len(earlier) > 0 {
		c.replay(ctx, earlier[len(earlier)-1], "commit")
	}
	return nil
}

// replay sends a late batch, commit or abort for a transaction that has ended.
func (c *stubClient) replay(ctx context.Context, t stubTransaction, message string) {
	t.note(history.Replayed, message)
	switch message {
	case "batch":
		_ = c.sendIn(ctx, t.wire, t.newRecord(history.Ledger, rand.Int32N(transactionalPartitions))) // Nobody may read it.
	case "commit":
		t.note(history.Committing, "")
		t.noteOutcome(t.commitThrough(ctx, c.anyBroker()))
	case "abort":
		t.noteOutcome(t.abortThrough(ctx, c.anyBroker()))
	}
}

// sendIn sends a record once, and waits for its result.
func (c *stubClient) sendIn(ctx context.Context, t *arusv1.Transaction, e *history.Event) error {
	result, err := c.exchange(ctx, &arusv1.Send{
		Topic: e.Topic, Partition: &e.Partition, Transaction: t, Batch: &arusv1.Batch{Records: []*arusv1.Record{{Value: []byte(e.Value)}}},
	})
	if err != nil {
		c.close()
		return err
	}
	stored := result.GetOutcomes()[0].GetStored()
	e.Offset = stored.GetBaseOffset()
	return unless(stored != nil, "%v", result)
}

func (c *stubClient) exchange(ctx context.Context, send *arusv1.Send) (_ *arusv1.SendResult, err error) {
	isNew, streaming := c.endStream == nil, c.ctx
	if isNew {
		streaming, c.endStream = context.WithCancel(c.ctx)
	}
	defer context.AfterFunc(ctx, c.endStream)()
	if isNew {
		if c.stream, err = c.anyBroker().api.Produce(streaming); err != nil {
			return nil, err
		}
	}
	if err := c.stream.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{send}}); err != nil {
		return nil, err
	}
	for {
		response, err := c.stream.Receive()
		if err != nil {
			return nil, err
		}
		if results := response.GetResults(); len(results) > 0 {
			return results[0], nil
		}
	}
}

func (c *stubClient) commit(ctx context.Context, _ *transaction) outcome {
	return c.current.commitThrough(ctx, c.anyBroker())
}

func (c *stubClient) abort(ctx context.Context) outcome {
	return c.current.abortThrough(ctx, c.anyBroker())
}

// close ends the stream. The next send begins another.
func (c *stubClient) close() {
	if c.endStream != nil {
		c.endStream()
		c.endStream = nil
	}
}

func (t stubTransaction) commitThrough(ctx context.Context, b *broker) outcome {
	switch _, err := b.api.CommitTransaction(ctx, &arusv1.CommitTransactionRequest{Transaction: t.wire, Checkpoint: t.checkpoint()}); {
	case err == nil:
		return outcome{history.DidCommit, nil}
	case refusedAs(err, errs.TransactionAborted), refusedAs(err, errs.ProducerFenced):
		return outcome{history.DidAbort, err}
	default:
		return outcome{history.InDoubt, err}
	}
}

func (t stubTransaction) abortThrough(ctx context.Context, b *broker) outcome {
	switch response, err := b.api.AbortTransaction(ctx, &arusv1.AbortTransactionRequest{Transaction: t.wire}); {
	case response.GetCommitted():
		return outcome{history.DidCommit, nil}
	case err == nil, refusedAs(err, errs.ProducerFenced):
		return outcome{history.DidAbort, err}
	default:
		return outcome{history.InDoubt, err}
	}
}

// publishAtomically sends batches that the broker spreads over partitions, in a transaction of its own, until ctx ends.
func (w *transactional) publishAtomically(ctx context.Context) {
	h := &holder{producer: &namedProducer{transactional: w, name: "atomic-publisher"}}
	for ; ctx.Err() == nil; sleep(ctx, w.Pace(500*time.Millisecond)) {
		t, batch := h.begin(), new(arusv1.Batch)
		for range 4 {
			value := []byte(t.newRecord(history.Ledger, 0).Value)
			batch.Records = append(batch.Records, &arusv1.Record{Key: value, Value: value})
		}
		t.note(history.Committing, "")
		_, err := call(w.run, w.anyBroker().api.Publish, &arusv1.PublishRequest{Topic: history.Ledger, Batch: batch, Atomic: true})
		switch refusal, answered := errs.FromConnect(err); {
		case err == nil:
			t.noteOutcome(outcome{history.DidCommit, nil})
		case answered && !errors.Is(refusal, errs.OutcomeUnknown):
			t.noteOutcome(outcome{history.DidAbort, err})
		default:
			t.noteOutcome(outcome{history.InDoubt, err})
		}
	}
}
