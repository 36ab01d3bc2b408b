package delivery

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
	"github.com/arusmq/arus/internal/names"
)

const (
	// rejoinDelay is the wait after an attempt to join has failed.
	rejoinDelay = 200 * time.Millisecond
	// unpulledTimeout is how long records that were granted too late for one Pull are kept for the next.
	unpulledTimeout = 100 * time.Millisecond
)

var (
	errClientGone   = errors.New("the client's connection has ended")
	errStaleHolding = errs.Unavailable.New("the member must join again, to give back records that could not be settled")
)

// A Partition is a partition of a topic, which is named by its id.
type Partition struct {
	TopicID string
	Index   int32
}

// A lease is a record that a Puller has given to its client, as the queue knows it.
type lease struct {
	epoch    consumergroup.Epoch
	offset   int64 // differs from the offset that the client knows only for a redriven record
	failures int32
}

// A Puller is a queue's member for a client that asks for records and has no stream, as in Kafka's share sessions. It does
// what Arus's libraries do: it runs a Session, remembers which records it holds, and joins again with those when the session
// is lost. It is granted records only while a Pull waits for them.
//
// It checks no grants. Its user must check those on the group, and on the topics that it subscribes to and settles in, at each
// call. Its methods must not be called concurrently.
type Puller struct {
	hub                    *Hub
	group, id, shareMember string
	ctx                    context.Context
	end                    context.CancelCauseFunc
	stopped                chan struct{} // closed once it has ended and its last session is released

	changed  chan struct{} // signals that a session has begun, or has a grant
	pulling  sync.Mutex    // held during a Pull
	unpulled *time.Timer   // returns the grants that no Pull has come for
	// lastGiven is when a Pull last had records.
	lastGiven time.Time

	mu         sync.Mutex
	session    *Session // nil until the first has begun; it may have ended
	leaseTime  time.Duration
	partitions map[Partition]bool
	subscribed *Session                      // the one that knows partitions
	held       map[Partition]map[int64]lease // by the partition and the offset that the client knows
	heldCount  int
	settling   []lease // no longer in held, but perhaps still the member's
	// stale means that the session which is being opened claims records that the client has since let go.
	stale bool
}

// NewPuller begins to join a queue, as a session of a share consumer. It creates no group and binds no topic. The caller must
// Close or Abandon it.
func (h *Hub) NewPuller(group, shareMember string) *Puller {
	const suffixLength = 8
	suffix := "." + strings.ToLower(rand.Text()[:suffixLength])
	id := shareMember + suffix
	if names.CheckMember(id) != nil {
		id = "share" + suffix
	}
	p := &Puller{
		hub: h, group: group, id: id, shareMember: shareMember,
		stopped: make(chan struct{}), changed: make(chan struct{}, 1), held: map[Partition]map[int64]lease{},
	}
	p.ctx, p.end = context.WithCancelCause(context.Background())
	p.unpulled = time.AfterFunc(unpulledTimeout, p.returnUnpulled)
	go p.stayJoined()
	return p
}

// Err returns why the Puller has ended, or nil.
func (p *Puller) Err() error { return context.Cause(p.ctx) }

// Lease returns how long the client may hold a record. It is 0 until the Puller has joined.
func (p *Puller) Lease() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.leaseTime
}

// stayJoined runs one session after another, until the member leaves or is refused for good.
func (p *Puller) stayJoined() {
	defer close(p.stopped)
	defer p.unpulled.Stop()
	for p.ctx.Err() == nil {
		joined, err := p.runSession()
		switch {
		case err == nil:
			p.end(errLeft)
		case errors.Is(err, errs.Draining) || !errs.Retryable(err):
			p.end(err)
		case !joined:
			_ = ctxtime.Sleep(p.ctx, rejoinDelay) // The loop looks at the context.
		}
	}
}

// runSession joins the group, and returns once that session has ended.
func (p *Puller) runSession() (joined bool, err error) {
	join := &arusv1.Join{
		Group: p.group, MemberId: p.id, Mode: arusv1.GroupMode_GROUP_MODE_QUEUE, Holding: p.holding(), AttemptTimeUs: time.Now().UnixMicro(),
	}
	caller := Caller{Access: checkedElsewhere{}, Memory: pulledMemory{p}, shareMember: p.shareMember}
	s, err := p.hub.Open(p.ctx, caller, &arusv1.Open{Role: &arusv1.Open_Join{Join: join}})
	if err != nil {
		return false, err
	}
	var leaseTime time.Duration
	return true, s.Run(func(event *arusv1.Event, _ bool) error {
		switch kind := event.GetKind().(type) {
		case *arusv1.Event_Opened:
			leaseTime = kind.Opened.GetProgressTimeout().AsDuration()
		case *arusv1.Event_Assigned:
			p.adopt(s, leaseTime, kind.Assigned.GetHeld())
		}
		return nil
	})
}

// holding lists the records that the member may have from its last session.
func (p *Puller) holding() *arusv1.Holding {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stale = false
	holding := new(arusv1.Holding)
	byEpoch := map[consumergroup.Epoch]*arusv1.Offsets{}
	add := func(l lease) {
		if byEpoch[l.epoch] == nil {
			byEpoch[l.epoch] = &arusv1.Offsets{Epoch: uint64(l.epoch)}
			holding.Records = append(holding.Records, byEpoch[l.epoch])
		}
		byEpoch[l.epoch].Offsets = append(byEpoch[l.epoch].Offsets, l.offset)
	}
	for _, leases := range p.held {
		for _, l := range leases {
			add(l)
		}
	}
	for _, l := range p.settling[:min(len(p.settling), MaxPulled-p.heldCount)] {
		add(l)
	}
	return holding
}

// adopt makes s the Puller's session, and forgets the records that the member has not kept.
func (p *Puller) adopt(s *Session, leaseTime time.Duration, kept []*arusv1.Offsets) {
	isKept := map[lease]bool{}
	for _, records := range kept {
		for _, offset := range records.GetOffsets() {
			isKept[lease{epoch: consumergroup.Epoch(records.GetEpoch()), offset: offset}] = true
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for partition, leases := range p.held {
		for offset, l := range leases {
			if !isKept[lease{epoch: l.epoch, offset: l.offset}] {
				p.forget(partition, offset)
			}
		}
	}
	p.session, p.leaseTime = s, leaseTime
	if p.stale {
		s.end(errStaleHolding)
	}
	p.signal()
}

// resync has the member join again, which frees the records that it holds and its client does not.
func (p *Puller) resync() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stale = true
	if p.session != nil {
		p.session.end(errStaleHolding)
	}
}

// forget removes a record that is in held. The lock is held.
func (p *Puller) forget(partition Partition, offset int64) {
	delete(p.held[partition], offset)
	if len(p.held[partition]) == 0 {
		delete(p.held, partition)
	}
	p.heldCount--
}

func (p *Puller) signal() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// current returns the Puller's session, or nil if it has none that is open.
func (p *Puller) current() *Session {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.session == nil || p.session.ctx.Err() != nil {
		return nil
	}
	return p.session
}

// awaitSession returns an open session. It returns nil if ctx or the Puller ends first.
func (p *Puller) awaitSession(ctx context.Context) *Session {
	for {
		if s := p.current(); s != nil {
			return s
		}
		select {
		case <-p.changed:
		case <-p.ctx.Done():
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// AwaitJoin waits until the Puller has joined or ctx ends. It fails only if the Puller has ended.
func (p *Puller) AwaitJoin(ctx context.Context) error {
	p.awaitSession(ctx)
	return p.Err()
}

// Close leaves the group. The records that the member holds go back to the queue at once, and use no attempt.
func (p *Puller) Close(ctx context.Context) {
	if s := p.awaitSession(ctx); s != nil {
		left := make(chan struct{})
		s.do(&arusv1.Command{Kind: &arusv1.Command_Leave{Leave: new(arusv1.Leave)}}, func(error) { close(left) })
		select {
		case <-left:
		case <-ctx.Done():
		}
	}
	p.end(errs.Unavailable.New("the session was closed")) // If the member could not leave, its records are not to blame.
	<-p.stopped
}

// Abandon ends the Puller of a client that has gone without closing it. As with any lost member, its records wait for the
// session timeout. They then become suspects, if the client is at fault and not a broker.
func (p *Puller) Abandon(clientAtFault bool) {
	p.returnUnpulled()
	if clientAtFault {
		p.end(errClientGone)
	} else {
		p.end(errs.Unavailable.New("the broker has ended the client's connection"))
	}
	<-p.stopped
}

// returnUnpulled gives back the records that the client has not been given, unless a Pull is under way.
func (p *Puller) returnUnpulled() {
	if !p.pulling.TryLock() {
		return
	}
	defer p.pulling.Unlock()
	s := p.current()
	if s == nil {
		return
	}
	for g, ok := s.takeUpTo(MaxPulled); ok; g, ok = s.takeUpTo(MaxPulled) {
		s.member.sendOwnCommand(consumergroup.Return{Records: grantedRecords(g)})
	}
}

// checkedElsewhere is the Access of a Puller's sessions.
type checkedElsewhere struct{}

func (checkedElsewhere) Reads(string) (filter.Any, error) { return nil, nil }
func (checkedElsewhere) ReadsAll(string) error            { return nil }

// pulledMemory is the Memory of a Puller's sessions. It never has room, so a session reads no record by itself. A Pull reads
// them instead, with memory that its Receiver has reserved.
type pulledMemory struct{ puller *Puller }

// Reserve is called when the session has a grant.
func (m pulledMemory) Reserve(int64) bool {
	m.puller.signal()
	m.puller.unpulled.Reset(unpulledTimeout)
	return false
}

func (pulledMemory) Granted() <-chan struct{} { return nil }
func (pulledMemory) Tight() bool              { return false }
func (pulledMemory) Hold(int64)               {}
func (pulledMemory) Queue(int64)              {}
