package budget

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// PieceBytes is the least that a client must take at a time to show that it is reading.
const PieceBytes = 64 << 10

const (
	// While memory is short, a client has pieceTimeout to read each PieceBytes.
	pieceTimeout = time.Second
	// grace is added to pieceTimeout, because a busy machine makes every client look slow. It is not added when
	// waiting calls make no progress, or use is far over the limit.
	grace         = 10 * time.Second
	sweepInterval = pieceTimeout / 4
	// A call that holds no more than minEvictBytes is never ended. Even if every call held that much, they would use
	// under half of the limit.
	minEvictBytes = 4 << 10
	// With more than crowdedSends messages being sent at once, some are likely to be stuck.
	crowdedSends = 16
)

// Replies bounds the memory of replies that clients have not read yet. A call waits for room before it reads records.
// While any call waits, calls whose clients have stopped reading are ended to make room. While there is room, a client
// may read as slowly as it likes.
type Replies struct {
	limit int64

	mu       sync.Mutex
	used     int64
	wanted   int64     // the total that waiting claims ask for
	waiting  list.List // of *Claim, oldest first
	sending  list.List // likewise
	newest   bool      // the next grant goes to the newest waiter, not the oldest
	served   bool      // a waiter was granted room since the last sweep
	sweeping bool
}

// NewReplies returns a budget with nothing claimed.
func NewReplies(limit int64) *Replies { return &Replies{limit: limit} }

// A Claim is one call's part of the Replies. It is safe for concurrent use, and does nothing once it is closed.
type Claim struct {
	replies *Replies
	evict   func(again bool)
	granted chan struct{}

	// The rest is under the lock of the Replies.
	held, queued, message int64 // as of Hold, Queue and Send
	wanted                int64
	reserved              bool // it has been granted what it wanted, and has not used it yet
	waiting, sending      *list.Element
	overdue               time.Time // when the message has taken too long
	evicted, closed       bool
}

type claimKey struct{}

// Claim returns a new claim for a call, and a context that carries it. The caller must close the claim. evict must
// make the call's Send fail. It is called again at each sweep, with again set, until the Send ends.
func (r *Replies) Claim(ctx context.Context, evict func(again bool)) (context.Context, *Claim) {
	c := &Claim{replies: r, evict: evict, granted: make(chan struct{}, 1)}
	return context.WithValue(ctx, claimKey{}, c), c
}

// ClaimOf returns a call's claim.
func ClaimOf(ctx context.Context) *Claim { return ctx.Value(claimKey{}).(*Claim) }

// Crowded reports whether so many replies, or so many bytes, are being sent that some may be stuck.
func (r *Replies) Crowded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sending.Len() > crowdedSends || r.used > r.limit/8
}

// Reserve reports whether the call has room for that many bytes of records, until the next Hold. If not, the call
// joins the wait queue, and should call Reserve again when Granted signals.
func (c *Claim) Reserve(bytes int64) (ok bool) {
	r := c.replies
	c.update(func() {
		if !c.reserved && c.waiting == nil {
			c.wanted, c.waiting = min(bytes, r.largest()), r.waiting.PushBack(c)
			r.wanted += c.wanted
			r.grant(c)
		}
		ok = c.reserved
	})
	return ok
}

// Granted says that Reserve may now succeed.
func (c *Claim) Granted() <-chan struct{} { return c.granted }

// Tight reports whether other calls hold so much that this one should read little.
func (c *Claim) Tight() (tight bool) {
	c.update(func() { tight = c.replies.used-c.size() > c.replies.limit/2 })
	return tight
}

// Hold sets the size of the records that the call has read. It ends any reservation, or the wait for one.
func (c *Claim) Hold(bytes int64) {
	c.update(func() {
		c.stopWaiting()
		c.reserved = false
		c.set(&c.held, bytes)
	})
}

// Queue adds bytes, which may be negative, to the size of the results that wait to be sent. It never refuses, because
// they are already in memory.
func (c *Claim) Queue(bytes int64) { c.update(func() { c.set(&c.queued, c.queued+bytes) }) }

// Send counts a message while send gives it to the client. Calls must not overlap.
func (c *Claim) Send(bytes int64, send func() error) error {
	c.update(func() {
		c.set(&c.message, bytes)
		c.allowTime(bytes)
		c.sending = c.replies.sending.PushBack(c)
	})
	defer c.update(func() {
		c.set(&c.message, 0)
		c.replies.sending.Remove(c.sending)
	})
	return send()
}

// Advance says that the client has taken a piece of the message, and is being given so many more bytes.
func (c *Claim) Advance(bytes int64) { c.update(func() { c.allowTime(bytes) }) }

func (c *Claim) allowTime(bytes int64) {
	c.overdue = time.Now().Add(pieceTimeout * time.Duration(max(1, bytes/PieceBytes)))
}

// Close gives back all that the call has. No Send may be under way.
func (c *Claim) Close() {
	c.update(func() {
		c.stopWaiting()
		c.replies.used -= c.size()
		c.closed = true
	})
}

// largest caps what one call's records and message count for. A single record can exceed the whole limit, and without
// the cap its reader would be ended as soon as another call needed room.
func (r *Replies) largest() int64 { return r.limit / 2 }

func (c *Claim) size() int64 { return min(c.held+c.message, c.replies.largest()) + c.queued }

func (c *Claim) set(part *int64, bytes int64) {
	before := c.size()
	*part = bytes
	c.replies.used += c.size() - before
}

func (c *Claim) stopWaiting() {
	if c.waiting != nil {
		c.replies.waiting.Remove(c.waiting)
		c.replies.wanted, c.waiting = c.replies.wanted-c.wanted, nil
	}
}

// update makes a change under the lock, and acts on it.
func (c *Claim) update(change func()) {
	r := c.replies
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.closed {
		change()
		r.grant(nil)
		r.sweepIfShort()
	}
}

// grant gives the free room to waiting claims, and signals each of them except asking. It alternates between the two
// ends of the wait queue. Serving the oldest prevents starvation. Serving the newest favours clients that are reading,
// which would otherwise wait until every stuck client ahead of them was detected.
func (r *Replies) grant(asking *Claim) {
	for r.waiting.Len() > 0 {
		next := r.waiting.Front()
		if r.newest {
			next = r.waiting.Back()
		}
		c := next.Value.(*Claim)
		if r.used-c.held+c.wanted > r.limit {
			return
		}
		c.stopWaiting()
		c.set(&c.held, c.wanted)
		c.reserved, r.served, r.newest = true, true, !r.newest
		if c != asking {
			select {
			case c.granted <- struct{}{}:
			default:
			}
		}
	}
}

func (r *Replies) shortfall() int64 { return r.used + r.wanted - r.limit }

func (r *Replies) sweepIfShort() {
	if !r.sweeping && r.shortfall() > 0 {
		r.sweeping = true
		time.AfterFunc(sweepInterval, r.sweep)
	}
}

// sweep ends as many overdue calls as it takes to make room, the oldest messages first.
func (r *Replies) sweep() {
	var evictions []func()
	r.mu.Lock()
	now, short := time.Now(), r.shortfall()
	// Being a little over the limit is normal, because a message is encoded after its room was reserved.
	if (r.served || r.waiting.Len() == 0) && r.used <= r.limit+r.limit/4 {
		now = now.Add(-grace)
	}
	for e := r.sending.Front(); e != nil && short > 0; e = e.Next() {
		c := e.Value.(*Claim)
		if c.evicted || now.After(c.overdue) && c.size() > minEvictBytes {
			again := c.evicted
			evictions = append(evictions, func() { c.evict(again) })
			short, c.evicted = short-c.size(), true
		}
	}
	r.sweeping, r.served = false, false
	r.sweepIfShort()
	r.mu.Unlock()
	for _, evict := range evictions {
		evict()
	}
}
