package replica

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
)

// In a partition's log, a transaction is an entry that begins it, its batches, and a marker. Every replica derives from those
// entries which transactions are open, and where the aborted ones are.

// transactions is what a replica knows of its log's transactions. Like the producers' table, it may be ahead of the applied
// entries after a snapshot.
type transactions struct {
	open openTransactions
	// end and abortedEnd are as in stored.Checkpoint. A read that starts past them has no extra work to do.
	end, abortedEnd int64
	unsaved         []*stored.AbortedRange // for the next checkpoint to write
}

// openTransactions are in the order in which they began. An epoch has at most one. The messages are never changed.
type openTransactions []*stored.OpenTransaction

func (open openTransactions) ofEpoch(epoch uint64) int {
	return slices.IndexFunc(open, func(o *stored.OpenTransaction) bool { return o.GetTransaction().GetEpoch() == epoch })
}

// without returns the list without an epoch's transaction.
func (open openTransactions) without(epoch uint64) openTransactions {
	return slices.DeleteFunc(open, func(o *stored.OpenTransaction) bool { return o.GetTransaction().GetEpoch() == epoch })
}

// freeSlot returns a slot that no open transaction has. It is past batch.MaxSlot if there is none.
func (open openTransactions) freeSlot() uint32 {
	var used [batch.MaxSlot + 2]bool
	for _, o := range open {
		used[o.GetSlot()] = true
	}
	return uint32(1 + slices.Index(used[1:], false))
}

func loadTransactions(c *stored.Checkpoint) transactions {
	return transactions{open: slices.Clone(c.GetOpenTransactions()), end: c.GetTransactionsEnd(), abortedEnd: c.GetAbortedEnd()}
}

// saveTo returns c with the transactions added.
func (t *transactions) saveTo(c *stored.Checkpoint) *stored.Checkpoint {
	c.OpenTransactions, c.TransactionsEnd, c.AbortedEnd = slices.Clone(t.open), t.end, t.abortedEnd
	return c
}

// stableOffset returns the offset before which every transaction has ended, in a log that ends at logEnd.
func (t *transactions) stableOffset(logEnd int64) int64 {
	if len(t.open) == 0 {
		return logEnd
	}
	return min(t.open[0].GetFirstOffset(), logEnd)
}

// bounds returns the bounds of a log that has these offsets.
func (t *transactions) bounds(start, logEnd int64) Bounds {
	stable := max(start, t.stableOffset(logEnd))
	return Bounds{Start: start, End: stable, HeldBack: logEnd - stable}
}

// begin applies the entry h that begins a transaction.
func (t *transactions) begin(index uint64, h batch.Header, begun *stored.OpenTransaction) {
	// The epoch's earlier transaction is still open only if a recovery has lost its marker.
	t.finish(index, h, &stored.Marker{Transaction: begun.GetTransaction()})
	begun.FirstOffset, begun.TimeMs = h.BaseOffset, h.AppendTime
	t.open = append(t.open, begun)
}

// finish applies the marker h.
func (t *transactions) finish(index uint64, h batch.Header, marker *stored.Marker) {
	t.end = h.NextOffset()
	i := t.open.ofEpoch(marker.GetTransaction().GetEpoch())
	if i < 0 {
		return
	}
	ended := t.open[i]
	t.open = slices.Delete(t.open, i, i+1)
	committed := marker.GetCommit() && marker.GetTransaction().GetNumber() == ended.GetTransaction().GetNumber()
	if committed || ended.GetFirstOffset() == h.BaseOffset {
		return
	}
	t.abortedEnd = h.BaseOffset
	t.unsaved = append(t.unsaved, &stored.AbortedRange{
		Start: ended.GetFirstOffset(), End: h.BaseOffset, Slot: ended.GetSlot(), LaterFrom: t.stableOffset(h.BaseOffset), Index: index,
	})
}

// fenceID returns the id under which the producers' table has the number of an epoch's latest marker. That entry keeps a late
// batch from beginning the transaction again. It expires like any other.
func fenceID(t *arusv1.Transaction) uint64 { return ^t.GetEpoch() }

func fenceAfter(t *arusv1.Transaction) *producer {
	return &producer{closed: true, endedTransaction: t.GetNumber()}
}

// applyToTransactions applies an entry that begins or ends a transaction, and ignores any other. mu must be held.
func (m *machine) applyToTransactions(index uint64, h batch.Header, control *stored.Control) {
	if begun := control.GetBegin(); begun != nil {
		m.transactions.begin(index, h, begun)
	}
	if marker := control.GetMarker(); marker != nil {
		m.transactions.finish(index, h, marker)
		m.producers.applyFence(index, fenceID(marker.GetTransaction()), fenceAfter(marker.GetTransaction()))
		m.leader.appliedMarker(marker.GetTransaction())
	}
}

// appliedMarker drops a pending fence once it is in the producers' table. l may be nil.
func (l *leader) appliedMarker(t *arusv1.Transaction) {
	if l == nil {
		return
	}
	if p := l.pending[fenceID(t)]; p != nil && p.endedTransaction == t.GetNumber() {
		delete(l.pending, fenceID(t))
	}
}

// locateTransaction returns a transaction's slot if it is open, or else 0. ended means that it has a marker, or that a later
// transaction of its epoch has begun. The answer includes the leader's proposals. mu must be held.
func (r *Replica) locateTransaction(t *arusv1.Transaction) (slot uint32, ended bool, err error) {
	if i := r.leader.open.ofEpoch(t.GetEpoch()); i >= 0 {
		open := r.leader.open[i]
		if open.GetTransaction().GetNumber() == t.GetNumber() {
			return open.GetSlot(), false, nil
		}
		return 0, open.GetTransaction().GetNumber() > t.GetNumber(), nil
	}
	fence, err := r.findProducer(fenceID(t))
	return 0, fence != nil && fence.endedTransaction >= t.GetNumber(), err
}

func errEnded(t *arusv1.Transaction) error {
	return errs.TransactionEnded.New("transaction %d of producer %q has ended, and takes no more records", t.GetNumber(), t.GetProducer())
}

// checkDuplicateIn fails unless the original of a repeated batch is in the same transaction. Otherwise the repeat would be
// acknowledged, though its records might have been aborted with an earlier transaction. mu must be held.
func (r *Replica) checkDuplicateIn(t *arusv1.Transaction, original Stored) error {
	slot, ended, err := r.locateTransaction(t)
	switch {
	case err != nil:
		return err
	case ended:
		return errEnded(t)
	case slot == 0 || original.BaseOffset < r.leader.open[r.leader.open.ofEpoch(t.GetEpoch())].GetFirstOffset():
		return errs.InvalidRequest.New("a batch with that sequence was stored before this transaction; give this one the next sequence")
	}
	return nil
}

// slotFor returns the slot for a transaction's next batch. If that is its first, slotFor proposes the entry that begins it.
// mu must be held.
func (r *Replica) slotFor(t *arusv1.Transaction, urgency partitions.Urgency) (slot uint32, refusal, err error) {
	slot, ended, err := r.locateTransaction(t)
	if slot != 0 || err != nil {
		return slot, nil, err
	}
	if ended {
		return 0, errEnded(t), nil
	}
	slot = r.leader.open.freeSlot()
	if slot > batch.MaxSlot {
		return 0, errs.Overloaded.New("%s has %d transactions open, which is the limit; try again", r.name, batch.MaxSlot), nil
	}
	begun := &stored.OpenTransaction{Transaction: t, Slot: slot}
	control, err := proto.Marshal(&stored.Control{Begin: begun})
	if err != nil {
		return 0, nil, err
	}
	if err := r.propose(batch.NewControl(batch.Header{}, control), urgency, func(error) {}); err != nil {
		return 0, nil, err
	}
	begun.FirstOffset = r.leader.nextOffset
	r.leader.open = append(r.leader.open.without(t.GetEpoch()), begun)
	return slot, nil, nil
}

// WriteMarker ends a transaction on every replica. It is harmless to repeat, however late. The cluster must be at feature level 2.
func (r *Replica) WriteMarker(ctx context.Context, marker *stored.Marker) error {
	control, err := proto.Marshal(&stored.Control{Marker: marker})
	if err != nil {
		return err
	}
	frame := batch.NewControl(batch.Header{}, control)
	if marker.GetTakesOffset() {
		frame = batch.NewMarker(control)
	}
	return multiraft.Wait(ctx, func(done func(error)) error { return r.proposeMarker(marker.GetTransaction(), frame, done) })
}

func (r *Replica) proposeMarker(t *arusv1.Transaction, frame batch.Frame, done func(error)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil {
		return r.NotLeader()
	}
	_, ended, err := r.locateTransaction(t)
	if err != nil {
		return err
	}
	if ended { // The earlier marker may not be committed yet, so wait for all earlier proposals.
		return r.Propose(r.leader.term, nil, done)
	}
	// A marker may use the disk's reserve, because nothing after an open transaction can be consumed or trimmed.
	if err := r.propose(frame, partitions.Reclaiming, done); err != nil {
		return err
	}
	r.leader.open = r.leader.open.without(t.GetEpoch())
	r.leader.pending[fenceID(t)] = fenceAfter(t)
	return nil
}

// OpenTransactions returns the transactions that are open in the partition, if this broker leads it.
func (r *Replica) OpenTransactions() (open []*arusv1.Transaction) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader == nil {
		return nil
	}
	for _, o := range r.transactions.open {
		open = append(open, o.GetTransaction())
	}
	return open
}
