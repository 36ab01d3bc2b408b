package replica

import (
	"time"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/partitions"
)

// Each replica expires idle producers independently. It measures their age on its own monotonic
// clock, from when it applied their last batch. So a wall clock that is wrong or jumps cannot
// expire one early, and a restart only delays expiry.
//
// A producer expires only after a newer one has been added. So a partition that gains no producers
// does no work here, and a partition's only producer is kept forever.

const (
	// producerRetention is the least time for which an idle producer is remembered. The clients
	// stop retrying well within it.
	producerRetention = 20 * time.Minute
	// markInterval is how much time one mark (see the type mark) covers. Each mark leads to one
	// scan of the table.
	markInterval = 5 * time.Minute
	// A scan reads pages of pageProducers, and at most pagesPerCall of them in one call of ExpireProducers.
	pageProducers = 1024
	pagesPerCall  = 64
)

// A mark records that the entries before index had been applied by the time at.
type mark struct {
	index   uint64
	at      time.Time
	created time.Time // for markInterval after this, the mark is updated instead of a new one being added
}

// producerExpiry finds the producers of one table that are old enough to forget.
type producerExpiry struct {
	table  *producers
	marked uint64 // the index of the latest mark
	marks  []mark // that are younger than producerRetention, oldest first
	// horizon is the index of the latest mark that is older than producerRetention. A producer
	// whose last entry is before that index has been idle long enough to be deleted.
	horizon uint64

	scanned  uint64 // the horizon when the latest scan began
	scanFrom []byte // the key that the scan goes on from; nil if none is under way
}

// advance notes the time, and the index of the latest entry that added a producer.
func (e *producerExpiry) advance(now time.Time, lastAdded uint64) {
	if lastAdded != e.marked {
		e.marked = lastAdded
		if n := len(e.marks); n > 0 && now.Sub(e.marks[n-1].created) < markInterval {
			e.marks[n-1].index = lastAdded
			e.marks[n-1].at = now
		} else {
			e.marks = append(e.marks, mark{index: lastAdded, at: now, created: now})
		}
	}
	for len(e.marks) > 0 && now.Sub(e.marks[0].at) >= producerRetention {
		e.horizon = e.marks[0].index
		e.marks = e.marks[1:]
	}
}

// due reports whether a scan is under way or should begin.
func (e *producerExpiry) due() bool { return e.scanFrom != nil || e.scanned != e.horizon }

// scanPage deletes the old producers in the next page of the table. The caller must keep
// checkpoints from running meanwhile.
func (e *producerExpiry) scanPage(db *pebble.DB) error {
	if e.scanFrom == nil {
		e.scanned = e.horizon
	}
	page, next, err := stored.DumpPage(db, e.table.prefix, e.scanFrom, pageProducers)
	if err != nil {
		return err
	}
	var deletions []*stored.Change
	for _, entry := range page {
		var saved stored.Producer
		if err := proto.Unmarshal(entry.GetValue(), &saved); err != nil {
			return err
		}
		if saved.GetLastIndex() < e.horizon {
			deletions = append(deletions, stored.Delete(entry.GetKey()))
		}
	}
	if err := stored.Write(db, pebble.NoSync, deletions...); err != nil {
		return err
	}
	e.scanFrom = next
	return nil
}

// ExpireProducers deletes some of the producers that have been idle for producerRetention. Call it
// about once a second, from one goroutine, with the time that time.Now gives.
func (r *Replica) ExpireProducers(now time.Time) error {
	if names.Reserved(r.topic) { // A consumer group might repeat a write to its dead-letter or retry topic at any later time.
		return nil
	}
	r.mu.Lock()
	table := r.producers
	lastAdded := table.lastAdded
	r.mu.Unlock()

	e := &r.expiry
	if e.table != table { // A snapshot has replaced the table, so the marks no longer apply.
		*e = producerExpiry{table: table}
	}
	e.advance(now, lastAdded)
	for range pagesPerCall {
		const pageBytes = pageProducers * 64 // about what its deletions write
		hasRoom := func() bool { return r.storage.CheckSpace(partitions.Essential, pageBytes) == nil }
		if !e.due() || !hasRoom() {
			break
		}
		if err := r.WhileIdle(r.expirePage); err != nil && r.Err() == nil {
			return err
		}
	}
	return nil
}

func (r *Replica) expirePage() error {
	if r.expiry.table != r.producers { // The next call of ExpireProducers starts afresh.
		return nil
	}
	if r.expiry.scanFrom == nil { // The scan sees only what is in Pebble.
		if err := (*machine)(r).checkpoint(pebble.NoSync); err != nil {
			return err
		}
	}
	return r.expiry.scanPage(r.disk.DB)
}
