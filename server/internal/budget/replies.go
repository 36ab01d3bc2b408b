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
	// While memory is short, a client has patience to take each PieceBytes that it is given.
	pieceTimeout = time.Second
	// grace is added to that unless the line has stopped moving, since a busy machine makes every client look slow.
	grace         = 10 * time.Second
	sweepInterval = pieceTimeout / 4
	// minEvictBytes is too little to end a call for. With so much each, all calls together take under half of the limit.
	minEvictBytes = 4 << 10
	// crowdedSends is how many messages can be on their way at once before it is likely that some are stuck.
	crowdedSends = 16
)

// Replies bounds what a broker holds for clients to take. Calls wait for room before they
// read records. While any waits, those whose clients have stopped reading are ended to make it.
// With room to spare, a client may read as slowly as it likes.
type Replies struct {
	limit int64

	mu       sync.Mutex
	used     int64
	wanted   int64     // by those who wait
	waiting  list.List // of *Claim, oldest first
	sending  list.List // likewise
	newest   bool      // whose turn it is among those who wait
	served   bool      // someone has been, since the last sweep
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

// Claim returns a call's claim, which must be closed, and a context that has it. evict must
// make the call's Send fail. It is called again for as long as that does not work.
func (r *Replies) Claim(ctx context.Context, evict func(again bool)) (context.Context, *Claim) {
	c := &Claim{replies: r, evict: evict, granted: make(chan struct{}, 1)}
	return context.WithValue(ctx, claimKey{}, c), c
}

// ClaimOf returns a call's claim.
func ClaimOf(ctx context.Context) *Claim { return ctx.Value(claimKey{}).(*Claim) }

// Crowded reports whether so much is on its way that some of it may be stuck.
func (r *Replies) Crowded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sending.Len() > crowdedSends || r.used > r.limit/8
}

// Reserve reports whether the call has room to read records into, until the next Hold.
// If not, it is in line, and should ask again when Granted says so.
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

// Hold says what the records that the call has read take up. It ends any reservation, or the wait for one.
func (c *Claim) Hold(bytes int64) {
	c.update(func() {
		c.stopWaiting()
		c.reserved = false
		c.set(&c.held, bytes)
	})
}

// Queue adds to the answers that wait to be sent, or takes from them. They exist already, so it never refuses.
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

// largest is the most that one call's records and message count for. The largest record
// can take more than the whole limit, and its reader would be ended as soon as anyone else came.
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

// grant gives what room there is to those who wait, and tells them, unless it is the one who is asking.
// It takes from both ends of the line in turn. The front starves nobody. The back has those who
// are taking what they get, who would otherwise wait for each stuck client ahead to be found out.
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
		if c.reserved, r.served, r.newest = true, true, !r.newest; c != asking {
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
	// A little over the limit is ordinary: a message is encoded after its room was settled.
	if (r.served || r.waiting.Len() == 0) && r.used <= r.limit+r.limit/4 {
		now = now.Add(-grace)
	}
	for e := r.sending.Front(); e != nil && short > 0; e = e.Next() {
		if c := e.Value.(*Claim); c.evicted || now.After(c.overdue) && c.size() > minEvictBytes {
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
