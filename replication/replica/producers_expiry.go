package replica

import (
	"bytes"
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
	// producerRetention is the least time for which an idle producer is remembered. Arus's clients
	// stop retrying well within it.
	producerRetention = 20 * time.Minute
	// kafkaRetention is the same for Kafka's clients, which may retry for ever. Kafka remembers them for as long.
	kafkaRetention = 24 * time.Hour
	// kafkaMaxAge is for a broker that restarts too often to measure kafkaRetention. It forgets a Kafka producer whose last
	// batch is this old by the cluster's clocks, once it has measured producerRetention itself.
	kafkaMaxAge = 7 * 24 * time.Hour
	// marksPerRetention is how finely a retention is measured. Each mark leads to one scan of the table.
	marksPerRetention = 4
	// A scan reads pages of pageProducers, and at most pagesPerCall of them in one call of ExpireProducers.
	pageProducers = 1024
	pagesPerCall  = 64
)

// A mark records that the entries before index had been applied by the time at.
type mark struct {
	index   uint64
	at      time.Time
	created time.Time // for a while after this, the mark is updated instead of a new one being added
}

// A horizon follows which entries were applied longer ago than some retention.
type horizon struct {
	// index is that of the latest mark that is older than the retention. So are the entries before it.
	index  uint64
	marked uint64 // the index of the latest mark
	marks  []mark // that are younger than the retention, oldest first
}

// advance notes the time, and the index of the latest entry that added a producer. It reports whether index has moved.
func (h *horizon) advance(now time.Time, lastAdded uint64, retention time.Duration) (moved bool) {
	if lastAdded != h.marked {
		h.marked = lastAdded
		if n := len(h.marks); n > 0 && now.Sub(h.marks[n-1].created) < retention/marksPerRetention {
			h.marks[n-1].index = lastAdded
			h.marks[n-1].at = now
		} else {
			h.marks = append(h.marks, mark{index: lastAdded, at: now, created: now})
		}
	}
	for len(h.marks) > 0 && now.Sub(h.marks[0].at) >= retention {
		h.index = h.marks[0].index
		h.marks = h.marks[1:]
		moved = true
	}
	return moved
}

// producerExpiry finds the producers of one table that are old enough to forget.
type producerExpiry struct {
	table         *producers
	native, kafka horizon // for producerRetention and kafkaRetention

	scanWanted bool   // a horizon has moved since the latest scan began
	scanFrom   []byte // the key that the scan goes on from; nil if none is under way
}

// advance notes the time, and the index of the latest entry that added a producer.
func (e *producerExpiry) advance(now time.Time, lastAdded uint64) {
	nativeMoved := e.native.advance(now, lastAdded, producerRetention)
	kafkaMoved := e.kafka.advance(now, lastAdded, kafkaRetention)
	e.scanWanted = e.scanWanted || nativeMoved || kafkaMoved
}

// due reports whether a scan is under way or should begin.
func (e *producerExpiry) due() bool { return e.scanFrom != nil || e.scanWanted }

// expired reports whether a producer may be forgotten. clusterTime is the time of day, as the cluster's clocks agree on it.
func (e *producerExpiry) expired(p *producer, clusterTime time.Time) bool {
	switch {
	case p.lastIndex >= e.native.index:
		return false
	case !p.fromKafka():
		return true
	}
	return p.lastIndex < e.kafka.index || clusterTime.Sub(time.UnixMilli(p.lastTime)) >= kafkaMaxAge
}

// scanPage deletes the old producers in the next page of the table. The caller must keep
// checkpoints from running meanwhile.
func (e *producerExpiry) scanPage(db *pebble.DB, clusterTime time.Time) error {
	if e.scanFrom == nil {
		e.scanWanted = false
	}
	page, next, err := stored.DumpPage(db, e.table.prefix, e.scanFrom, pageProducers)
	if err != nil {
		return err
	}
	var deletions []*stored.Change
	aborted := abortedPrefix(e.table.prefix)
	for _, entry := range page {
		if bytes.Compare(entry.GetKey(), aborted) >= 0 { // No producer comes after these keys.
			next = nil
			break
		}
		var saved stored.Producer
		if err := proto.Unmarshal(entry.GetValue(), &saved); err != nil {
			return err
		}
		if e.expired(decodeProducer(&saved), clusterTime) {
			deletions = append(deletions, stored.Delete(entry.GetKey()))
		}
	}
	if err := stored.Write(db, pebble.NoSync, deletions...); err != nil {
		return err
	}
	e.scanFrom = next
	return nil
}

// ExpireProducers deletes some of the producers that have been idle for long enough. Call it about once a
// second, from one goroutine, with the time that time.Now gives. expiryTime is as in Expire.
func (r *Replica) ExpireProducers(now time.Time, expiryTime func(age time.Duration) time.Time) error {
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
		clusterTime := expiryTime(kafkaMaxAge)
		if err := r.WhileIdle(func() error { return r.expirePage(clusterTime) }); err != nil && r.Err() == nil {
			return err
		}
	}
	return nil
}

func (r *Replica) expirePage(clusterTime time.Time) error {
	if r.expiry.table != r.producers { // The next call of ExpireProducers starts afresh.
		return nil
	}
	if r.expiry.scanFrom == nil { // The scan sees only what is in Pebble.
		if err := (*machine)(r).checkpoint(pebble.NoSync); err != nil {
			return err
		}
	}
	return r.expiry.scanPage(r.disk.DB, clusterTime)
}
