package requestreply

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
)

// A reply of up to smallReplyBytes waits for no memory, because the limit on callers bounds such replies.
const smallReplyBytes = 4 << 10

var (
	errGone     = errs.CallerGone.New("nobody waits for this reply: the request has been answered or has timed out, or its caller has gone")
	errDraining = errs.Draining.New("the broker is shutting down; connect again")
	errDrained  = errs.OutcomeUnknown.New("the broker shut down before a reply came; the request may have been handled, or may still be")
)

// Memory is a call's share of the memory that the broker allows for answers.
type Memory interface {
	// AwaitRoom returns once the call may be given this many bytes, or cancel is closed.
	AwaitRoom(bytes int64, cancel <-chan struct{})
}

// callers are those that wait on one broker.
type callers struct {
	nodeID uint64
	limit  int

	open  context.Context // ends once Drain has finished
	close context.CancelFunc

	mu        sync.Mutex
	byAddress map[string]*Caller
	draining  bool
}

func newCallers(nodeID uint64, limit int) *callers {
	cs := &callers{nodeID: nodeID, limit: limit, byAddress: map[string]*Caller{}}
	cs.open, cs.close = context.WithCancel(context.Background())
	return cs
}

// A Caller waits for the outcome of one request. It gets only the first.
type Caller struct {
	// Address is where its reply must be sent.
	Address string

	callers       *callers
	memory        Memory
	maxReplyBytes int

	done chan struct{} // closed once the fields below are set
	// Guarded by the lock of the callers.
	reply batch.Record
	err   error
}

// Add returns a new caller, which takes a reply of up to maxReplyBytes. It must be ended.
func (cs *callers) Add(memory Memory, maxReplyBytes int) (*Caller, error) {
	c := &Caller{Address: newAddress(cs.nodeID), callers: cs, memory: memory, maxReplyBytes: maxReplyBytes, done: make(chan struct{})}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	switch {
	case cs.draining:
		return nil, errDraining
	case len(cs.byAddress) >= cs.limit:
		return nil, errs.Overloaded.New("the broker has %d requests waiting for replies, which is its limit; try again, or raise --max-streams", cs.limit)
	}
	cs.byAddress[c.Address] = c
	return c, nil
}

// Waiting returns how many callers there are.
func (cs *callers) Waiting() int {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return len(cs.byAddress)
}

// Drain refuses new callers, and waits for the others' outcomes. Those that still wait when ctx ends are told that their
// outcome is unknown.
func (cs *callers) Drain(ctx context.Context) {
	defer cs.close()
	cs.mu.Lock()
	cs.draining = true
	waiting := slices.Collect(maps.Values(cs.byAddress))
	cs.mu.Unlock()
	for _, c := range waiting {
		select {
		case <-c.done:
		case <-ctx.Done():
			c.End(errDrained)
		}
	}
}

// Open returns a context that ends once Drain has finished.
func (cs *callers) Open() context.Context { return cs.open }

func (cs *callers) find(address string) *Caller {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.byAddress[address]
}

// reply gives a caller its reply, once there is memory for that.
func (cs *callers) reply(address string, reply batch.Record) error {
	c := cs.find(address)
	if c == nil {
		return errGone
	}
	if size := reply.Size(); size > c.maxReplyBytes {
		return errs.RecordTooLarge.New("the reply has %d bytes, and the request's topic allows %d; send less, or raise the topic's record limit",
			size, c.maxReplyBytes)
	}
	if size := reply.EncodedSize(); size > smallReplyBytes {
		c.memory.AwaitRoom(int64(size), c.done)
	}
	if !c.finish(reply, nil) {
		return errGone
	}
	return nil
}

func (cs *callers) fail(failed *peerpb.FailedRequests) {
	for address, text := range failed.GetErrors() {
		if c := cs.find(address); c != nil {
			c.End(errs.RequestFailed.New("group %s gave up on the request: %s", failed.GetGroup(), text))
		}
	}
}

// finish sets the outcome and frees the address. It reports false if the caller has an outcome already.
func (c *Caller) finish(reply batch.Record, err error) bool {
	c.callers.mu.Lock()
	defer c.callers.mu.Unlock()
	if c.callers.byAddress[c.Address] != c {
		return false
	}
	delete(c.callers.byAddress, c.Address)
	c.reply, c.err = reply, err
	close(c.done)
	return true
}

// End makes err the outcome, unless the caller has one already. It does not block.
func (c *Caller) End(err error) { c.finish(batch.Record{}, err) }

// Done is closed once the caller has its outcome.
func (c *Caller) Done() <-chan struct{} { return c.done }

// Outcome waits for the reply, or for the error that the caller ended with.
func (c *Caller) Outcome() (batch.Record, error) {
	<-c.done
	return c.reply, c.err
}
