package replica

import (
	"fmt"
	"strconv"

	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

// A producer is what a partition remembers of one producer id. It is immutable.
type producer struct {
	next      uint64 // the sequence that its next batch must have
	lastTime  int64  // the append time of its last batch; brokers of release 1 expire producers by it
	lastIndex uint64 // the Raft index of its last batch, or of its close
	recent    []span // the offsets of its latest batches, oldest first
	closed    bool   // it takes no more batches
	// endedTransaction is set only in the entry of a named producer's epoch. See fenceID.
	endedTransaction uint64
}

type span struct{ start, end int64 }

// after returns the state that follows p once the batch h is stored. p may be nil.
func (p *producer) after(h batch.Header) *producer {
	var kept []span
	if p != nil && h.Follows(p.next) { // Otherwise a repair has left a gap, or a Kafka producer has begun an epoch.
		kept = p.recent[max(0, len(p.recent)-(batch.MaxInFlight-1)):]
	}
	recent := append(append(make([]span, 0, len(kept)+1), kept...), span{h.BaseOffset, h.NextOffset()})
	return &producer{next: h.NextSequence(), lastTime: h.AppendTime, recent: recent}
}

// check detects duplicates and gaps by the sequence of the batch h. p is nil if the producer is
// unknown. For a duplicate, check returns the offsets of the original.
func (p *producer) check(h batch.Header) (Stored, error) {
	if origin, fromKafka := h.Kafka(); fromKafka {
		return p.checkKafka(h, origin)
	}
	switch {
	case p == nil && h.Sequence != 0:
		return Stored{}, errs.UnknownProducer.New(
			"the partition does not know producer %d, whose batch has sequence %d; a producer starts at 0", h.ProducerID, h.Sequence)
	case p == nil:
	case p.closed:
		return Stored{}, errs.InvalidRequest.New("producer %d has closed; send further batches under a new id", h.ProducerID)
	case p.fromKafka():
		return Stored{}, errs.InvalidRequest.New("producer %d is a Kafka client's; send the batch under another id", h.ProducerID)
	case h.Sequence > p.next:
		return Stored{}, errs.SequenceGap.New("the batch has sequence %d, but %d is next; send that one first", h.Sequence, p.next)
	case p.next-h.Sequence > uint64(len(p.recent)):
		return Stored{}, errs.SequenceTooOld.New(
			"the batch with sequence %d was stored, but its offsets are forgotten; keep at most %d batches in flight", h.Sequence, batch.MaxInFlight)
	case h.Sequence < p.next:
		original := p.recent[len(p.recent)-int(p.next-h.Sequence)]
		return Stored{BaseOffset: original.start, Count: int(original.end - original.start), Duplicate: true}, nil
	}
	return Stored{}, nil
}

func (p *producer) encode() *stored.Producer {
	saved := &stored.Producer{NextSequence: p.next, LastTimeMs: p.lastTime, LastIndex: p.lastIndex, Closed: p.closed, EndedTransaction: p.endedTransaction}
	for _, s := range p.recent {
		saved.Recent = append(saved.Recent, &stored.Range{Start: s.start, End: s.end})
	}
	return saved
}

func decodeProducer(saved *stored.Producer) *producer {
	p := &producer{
		next: saved.GetNextSequence(), lastTime: saved.GetLastTimeMs(), lastIndex: saved.GetLastIndex(),
		closed: saved.GetClosed(), endedTransaction: saved.GetEndedTransaction(),
	}
	for _, r := range saved.GetRecent() {
		p.recent = append(p.recent, span{r.GetStart(), r.GetEnd()})
	}
	return p
}

// producers is the table of each producer's latest sequences, by which a retried batch is
// recognised as a duplicate. It holds applied batches only.
//
// The table is in Pebble and has no limit on its size, so no producer is refused or evicted
// to make room for another. Memory holds only the changes since the last checkpoint.
type producers struct {
	db     pebble.Reader
	prefix []byte
	index  uint64 // a table from a snapshot already includes the entries up to this index
	// unsaved is what the next checkpoint must write. A nil producer is to be deleted.
	unsaved map[uint64]*producer
	// lastAdded is the index of the latest entry that may have added a producer.
	lastAdded uint64
}

func newProducers(db pebble.Reader, prefix []byte, index uint64) *producers {
	return &producers{db: db, prefix: prefix, index: index, unsaved: map[uint64]*producer{}}
}

func (t *producers) key(id uint64) []byte {
	return stored.Key(string(t.prefix), strconv.FormatUint(id, 16))
}

// find returns the producer with an id, or nil.
func (t *producers) find(id uint64) (*producer, error) {
	if p, changed := t.unsaved[id]; changed {
		return p, nil
	}
	saved := new(stored.Producer)
	found, err := stored.Get(t.db, t.key(id), saved)
	if err != nil {
		return nil, fmt.Errorf("reading producer %d from the broker's state: %w", id, err)
	}
	if !found {
		return nil, nil
	}
	return decodeProducer(saved), nil
}

// applyBatch notes that the batch h is stored at a Raft index.
func (t *producers) applyBatch(index uint64, h batch.Header) error {
	var before *producer
	if h.Sequence > 0 { // A first batch needs nothing from the table.
		var err error
		before, err = t.find(h.ProducerID)
		if err != nil {
			return err
		}
	}
	if before == nil {
		t.lastAdded = index
	}
	p := before.after(h)
	p.lastIndex = index
	t.unsaved[h.ProducerID] = p
	return nil
}

// applyClose deletes a closed producer's entry, if the client got a definite answer to every
// attempt to send a batch. Otherwise a copy of its first batch may still arrive, and would be
// stored again as a new producer's. In that case the entry is marked closed, and is kept until it
// expires.
func (t *producers) applyClose(index uint64, closed *stored.ClosedProducer) {
	if closed.GetAllAnswered() {
		t.unsaved[closed.GetId()] = nil
		return
	}
	t.applyFence(index, closed.GetId(), &producer{closed: true})
}

// applyFence stores an entry whose only purpose is to refuse late batches until it expires.
func (t *producers) applyFence(index, id uint64, fence *producer) {
	fence.lastIndex = index
	t.unsaved[id], t.lastAdded = fence, index
}

// changes returns what the next checkpoint must write.
func (t *producers) changes() []*stored.Change {
	changes := make([]*stored.Change, 0, len(t.unsaved)+1)
	for id, p := range t.unsaved {
		if p == nil {
			changes = append(changes, stored.Delete(t.key(id)))
		} else {
			changes = append(changes, stored.Put(t.key(id), p.encode()))
		}
	}
	return changes
}

// saved forgets the unsaved changes. Call it once they are in Pebble.
func (t *producers) saved() { t.unsaved = map[uint64]*producer{} }
