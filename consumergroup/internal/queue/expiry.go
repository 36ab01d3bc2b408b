package queue

import (
	"time"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
)

// A Lifetime is what decides when a record expires. The zero value never expires.
type Lifetime struct {
	// StartMs is when the record was appended, in Unix milliseconds by the clock that the queue is given.
	StartMs int64
	// TTL is the record's own time to live, or 0.
	TTL time.Duration
}

// An expiryIndex orders the records that can expire by their deadlines. A packed record joins it once it is the first of
// its key, or expires together with that first record.
type expiryIndex struct {
	queueTTL  time.Duration // 0 for none
	deadlines recordHeap
	kept      int // how many entries were left when those of settled records were last removed
}

// SetTTL sets the time to live of all records, or 0 for none. A record's own applies if it is shorter.
func (q *Queue) SetTTL(ttl time.Duration) {
	if q.expiry.queueTTL == ttl {
		return
	}
	q.expiry = expiryIndex{queueTTL: ttl}
	for _, w := range q.windows {
		for r := range w.records {
			r.inExpiryIndex = false
			r.indexDeadline()
		}
	}
}

// TTL returns the time to live of one of the window's records, or 0 if it never expires. A redriven record never does,
// since an operator has asked for it to be processed. A dead letter's own time to live was meant for its first topic.
func (w *Window) TTL(l Lifetime) time.Duration {
	ttl := batch.ShorterTTL(l.TTL, w.queue.expiry.queueTTL)
	switch {
	case ttl == 0, l.StartMs == 0, names.IsRetryTopic(w.topic):
		return 0
	case names.Reserved(w.topic):
		return w.queue.expiry.queueTTL
	}
	return ttl
}

// TTL returns the record's time to live, or 0 if it never expires.
func (r *Record) TTL() time.Duration { return r.window.TTL(r.lifetime) }

// indexDeadline adds the record to the expiry index, if it can expire and is not there.
func (r *Record) indexDeadline() {
	if ttl := r.TTL(); ttl != 0 && !r.inExpiryIndex && !r.GivenUp() {
		r.inExpiryIndex = true
		r.window.queue.expiry.deadlines.put(r.lifetime.StartMs+ttl.Milliseconds(), r)
	}
}

// mayExpire reports whether the record only waits to be granted. One that a worker holds, or that a transaction might ack,
// is indexed again if it comes back.
func (r *Record) mayExpire() bool {
	return !r.locked && (r.state == blocked || r.state == ready || r.state == suspected || r.state == waiting)
}

// Expire calls giveUp for up to most of the records whose time to live has passed. giveUp must mark the record as being
// dead-lettered. Expire reports whether no expired record is left, which must be so before Dispatch is called.
func (q *Queue) Expire(now time.Time, most int, giveUp func(*Record)) (complete bool) {
	deadlines, nowMs := &q.expiry.deadlines, now.UnixMilli()
	if len(*deadlines) > 2*min(q.expiry.kept, q.counts.total()) {
		deadlines.keep(func(s heapEntry) bool { return s.record.state != settled })
		q.expiry.kept = len(*deadlines)
	}
	for len(*deadlines) > 0 && (*deadlines)[0].rank <= nowMs {
		r := (*deadlines)[0].record
		if r.mayExpire() {
			if most == 0 {
				return false
			}
			giveUp(r)
			most--
			most -= r.expireFollowers(nowMs, most, giveUp)
			r.window.dropStaleEntries()
		}
		deadlines.take()
		r.inExpiryIndex = false
	}
	return true
}

// expireFollowers calls giveUp for up to most of the expired records that come next in an expired record's key queue, and
// returns how many. Otherwise each would wait for the dead letter of the one before.
func (r *Record) expireFollowers(nowMs int64, most int, giveUp func(*Record)) (count int) {
	if r.followers == nil {
		return 0
	}
	for rest := *r.followers; rest.count > 0 && count < most; {
		item := rest.pop()
		if ttl := r.window.TTL(item.Lifetime); ttl == 0 || item.Lifetime.StartMs+ttl.Milliseconds() > nowMs {
			break
		}
		if next := r.window.Find(item.Offset); next != nil && next.mayExpire() {
			next.lifetime = item.Lifetime
			giveUp(next)
			count++
		}
	}
	return count
}

// dropStaleEntries bounds the heap of ready records, from which nothing is taken while the queue has no worker.
func (w *Window) dropStaleEntries() {
	if len(w.ready) > 2*w.counts[ready] {
		w.ready.keep(func(s heapEntry) bool { return s.record.state == ready })
	}
}
