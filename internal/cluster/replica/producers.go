package replica

import (
	"math"
	"strconv"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
)

const (
	// producerMemory is how long a silent producer is remembered, at least.
	// The clients stop retrying well within it.
	producerMemory = 20 * time.Minute
	sweepInterval  = time.Minute
	minutesKept    = int(producerMemory/sweepInterval) + 1
	maxProducers   = 100_000
)

// A producer is what a partition remembers of one producer id. It never changes.
type producer struct {
	next     uint64 // the sequence that its next batch must have
	lastTime int64
	recent   []span // its latest batches, oldest first
}

type span struct{ start, end int64 }

// after returns p, which may be nil, as it is once the batch h is stored.
func (p *producer) after(h batch.Header) *producer {
	var kept []span
	if p != nil && p.next == h.Sequence { // They differ only across a repair.
		kept = p.recent[max(0, len(p.recent)-(batch.MaxInFlight-1)):]
	}
	recent := append(append(make([]span, 0, len(kept)+1), kept...), span{h.BaseOffset, h.NextOffset()})
	return &producer{next: h.Sequence + 1, lastTime: h.AppendTime, recent: recent}
}

// producers is the table that makes retries safe. It holds applied batches
// only, and is saved with each checkpoint.
//
// Producers are forgotten only to make room for a new one. A group is the sole
// writer of its own topics, so it is remembered there for ever.
type producers struct {
	prefix  []byte
	index   uint64 // it came in a snapshot, and takes in the entries up to here
	byID    map[uint64]*producer
	unsaved map[uint64]bool
	swept   int64 // the append time of the last sweep
	// minutes are the append times of the latest batches that came a sweepInterval after the one
	// before. Age is counted in those, so a jump of the clock is worth no more than a minute.
	minutes []int64
}

func loadProducers(db pebble.Reader, prefix []byte, index uint64) (*producers, error) {
	t := &producers{prefix: prefix, index: index, byID: map[uint64]*producer{}, unsaved: map[uint64]bool{}}
	return t, stored.Scan(db, prefix, func(parts []string, value []byte) error {
		id, err := strconv.ParseUint(parts[0], 16, 64)
		if err != nil {
			return err
		}
		var saved stored.Producer
		err = proto.Unmarshal(value, &saved)
		p := &producer{next: saved.GetNextSequence(), lastTime: saved.GetLastTimeMs()}
		for _, r := range saved.GetRecent() {
			p.recent = append(p.recent, span{r.GetStart(), r.GetEnd()})
		}
		t.byID[id] = p
		return err
	})
}

// check decides on the batch h from p, which is nil if the producer is unknown.
// If the batch is a repeat, it returns where the original is.
func (t *producers) check(p *producer, h batch.Header) (Stored, error) {
	switch {
	case p == nil && h.Sequence != 0:
		return Stored{}, errs.UnknownProducer.New(
			"the partition does not know producer %d, whose batch has sequence %d; a producer starts at 0", h.ProducerID, h.Sequence)
	case p == nil:
		if now := time.Now().UnixMilli(); len(t.byID) >= maxProducers && t.swept > now-sweepInterval.Milliseconds() {
			return Stored{}, errs.LimitExceeded.New(
				"%d producers wrote to the partition in the last %v; share a producer, or wait a minute", len(t.byID), producerMemory)
		}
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

func (t *producers) apply(h batch.Header) {
	if n := len(t.minutes); n == 0 || h.AppendTime-t.minutes[n-1] >= sweepInterval.Milliseconds() {
		t.minutes = append(t.minutes[max(0, n-minutesKept+1):], h.AppendTime)
	}
	p := t.byID[h.ProducerID]
	if p == nil && h.AppendTime-t.swept >= sweepInterval.Milliseconds() {
		t.swept = h.AppendTime
		if len(t.byID) >= maxProducers { // It cannot wait for minutes that it may take no batches in.
			t.forget(h.AppendTime - producerMemory.Milliseconds())
		} else if len(t.minutes) == minutesKept {
			t.forget(t.minutes[0])
		}
	}
	t.byID[h.ProducerID], t.unsaved[h.ProducerID] = p.after(h), true
}

// forget drops the producers that last wrote before a time.
func (t *producers) forget(before int64) {
	for id, p := range t.byID {
		if p.lastTime < before {
			delete(t.byID, id)
			t.unsaved[id] = true
		}
	}
}

func (t *producers) forgetAll() {
	t.index, t.swept, t.minutes = 0, 0, nil
	t.forget(math.MaxInt64)
}

// takeChanges returns what the next checkpoint must write.
func (t *producers) takeChanges() []*stored.Change {
	changes := make([]*stored.Change, 0, len(t.unsaved)+1)
	for id := range t.unsaved {
		key, p := stored.Key(string(t.prefix), strconv.FormatUint(id, 16)), t.byID[id]
		if p == nil {
			changes = append(changes, stored.Delete(key))
			continue
		}
		saved := &stored.Producer{NextSequence: p.next, LastTimeMs: p.lastTime}
		for _, s := range p.recent {
			saved.Recent = append(saved.Recent, &stored.Range{Start: s.start, End: s.end})
		}
		changes = append(changes, stored.Put(key, saved))
	}
	clear(t.unsaved)
	return changes
}
