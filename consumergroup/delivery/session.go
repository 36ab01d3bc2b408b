package delivery

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/filter"
)

// HeartbeatInterval is the longest that a stream stays silent.
const HeartbeatInterval = 2 * time.Second

const (
	// MaxCommands bounds the commands in one request, and those of a session that are under way.
	MaxCommands = 4096
	// endOffsetsTimeout is how long partitions that have no leader may keep the stream silent.
	endOffsetsTimeout = 5 * time.Second
	lingerTimeout     = 2 * time.Second
)

// errLeft is how a session ends when its client asks it to.
var errLeft = errors.New("the client left")

// A Session is one client's stream of records from many partitions. Only Run's goroutine reads the log and sends.
// Commands and the coordinator's events change the state under the lock, and never wait for that goroutine. So a
// client that does not read holds up nobody.
type Session struct {
	hub    *Hub
	id     string
	caller Caller
	memory Memory
	raw    bool
	ctx    context.Context
	end    context.CancelCauseFunc

	// Set while the session opens. It has either a reader or a member, and in a queue group a queueMember too.
	reader      *reader
	member      *member
	queueMember *queueMember

	commands chan struct{} // holds a token for each command that is under way

	mu        sync.Mutex // guards the parts below, and what changes in the reader and the members
	outbox    outbox
	cursors   cursorSet
	positions positionReporter
}

func newSession(ctx context.Context, h *Hub, caller Caller, id string, open *arusv1.Open) *Session {
	s := &Session{
		hub:      h,
		id:       id,
		caller:   caller,
		memory:   caller.Memory,
		raw:      open.GetRaw(),
		commands: make(chan struct{}, MaxCommands),
	}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.outbox = newOutbox(s.memory, s.end)
	s.cursors = newCursorSet(&s.mu, &s.outbox, open.GetWindowBytes(), open.GetPartitionWindowBytes())
	s.positions = positionReporter{mu: &s.mu, outbox: &s.outbox}
	return s
}

// Context ends when the session does.
func (s *Session) Context() context.Context { return s.ctx }

// End ends the session with an error for its client.
func (s *Session) End(cause error) { s.end(cause) }

// Run sends the session's events until it ends, and returns the cause, or nil if the client left. An event is valid
// only while it is being sent. more is true if another event follows at once, so that this one need not be flushed.
func (s *Session) Run(send func(event *arusv1.Event, more bool) error) error {
	var watching sync.WaitGroup
	if s.member != nil {
		watching.Go(s.member.watchdog)
	} else {
		watching.Go(s.reader.watchTopics)
	}
	s.end(s.sendLoop(send))
	watching.Wait()
	s.release()
	if cause := context.Cause(s.ctx); !errors.Is(cause, errLeft) {
		return cause
	}
	return nil
}

func (s *Session) sendLoop(send func(event *arusv1.Event, more bool) error) error {
	sendNow := func(event *arusv1.Event) error { return send(event, false) }
	heartbeat := time.NewTimer(HeartbeatInterval)
	defer heartbeat.Stop()
	for {
		ended := s.ctx.Err() != nil // Events that were queued before the end are still sent.
		events, serve := s.next(s.reserve())
		// Look up the end offsets before sending anything. That can be slow, and a client tolerates a longer silence
		// before its stream has opened than after.
		for _, event := range events {
			s.addEndOffsets(event.GetAssigned())
		}
		for i, event := range events {
			if err := send(event, i < len(events)-1); err != nil {
				return err
			}
		}
		s.memory.Queue(-eventCost * int64(len(events)))
		if ended {
			return nil
		}
		sent := len(events)
		if serve != nil {
			n, err := serve(sendNow)
			sent += n
			if err != nil {
				return err
			}
		}
		if sent > 0 {
			heartbeat.Reset(HeartbeatInterval)
		}
		if serve != nil {
			// There might be more to read. Go through the select anyway, so that turns that send nothing cannot starve
			// the heartbeat.
			s.outbox.wakeSender()
		}
		select {
		case <-s.outbox.wake:
		case <-s.memory.Granted():
		case <-s.ctx.Done():
		case <-heartbeat.C:
			s.mu.Lock()
			s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Heartbeat{Heartbeat: new(arusv1.Heartbeat)}})
			s.mu.Unlock()
		}
	}
}

// A serveFunc reads some records and sends them. It returns how many events that took.
type serveFunc func(send func(*arusv1.Event) error) (int, error)

// next takes the waiting events. If mayRead is set, it also returns a function that serves the grant or the cursor
// whose turn it is, or nil if there is none.
func (s *Session) next(mayRead bool) (events []*arusv1.Event, serve serveFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.positions.due {
		s.positions.report()
	}
	events = s.outbox.take()
	if !mayRead {
		return events, nil
	}
	if q := s.queueMember; q != nil && len(q.grants) > 0 {
		g := q.takeGrant()
		return events, func(send func(*arusv1.Event) error) (int, error) { return q.serveGrant(g, send) }
	}
	if c := s.cursors.next(); c != nil {
		return events, func(send func(*arusv1.Event) error) (int, error) { return s.serve(c, send) }
	}
	s.memory.Hold(0)
	return events, nil
}

// addEndOffsets sets the end offset of each partition in an Assigned. That asks each partition for its bounds.
func (s *Session) addEndOffsets(assigned *arusv1.Assigned) {
	if assigned == nil {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, endOffsetsTimeout)
	defer cancel()
	_ = cluster.ForEach(ctx, len(assigned.Assignments), func(ctx context.Context, i int) error {
		a := assigned.Assignments[i]
		if p, err := s.hub.node.Partition(ctx, a.GetTopicId(), a.GetPartition()); err == nil {
			if bounds, err := p.Bounds(ctx); err == nil { // If this fails, a Stalled event will tell the client why.
				a.EndOffset = &bounds.End
			}
		}
		return nil
	})
}

// queueOpened queues the Opened event, ahead of any event that may have come first.
func (s *Session) queueOpened(opened *arusv1.Opened) {
	s.mu.Lock()
	defer s.mu.Unlock()
	opened.SessionId = s.id
	s.outbox.putFirst(&arusv1.Event{Kind: &arusv1.Event_Opened{Opened: opened}})
}

func (s *Session) drain(timeout time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cursors.draining = true
	s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Draining{Draining: &arusv1.Draining{Timeout: durationpb.New(timeout)}}})
	s.endIfDrained()
}

// endIfDrained ends a draining session that has nothing left to commit, settle or answer. The lock is held.
func (s *Session) endIfDrained() {
	if !s.cursors.draining || len(s.commands) > 0 || s.queueMember != nil && !s.queueMember.retired {
		return
	}
	for _, c := range s.cursors.byEpoch {
		if c.uncommitted() {
			return
		}
	}
	s.end(ErrDraining)
}

// Linger is how long Run may wait for the coordinator to learn that the session has ended. A client that was refused
// for its credentials joins again at once, perhaps through another broker. If that join arrived first, the coordinator
// would take the member to have crashed, and treat the records that it held as possible causes.
func (s *Session) Linger() time.Duration {
	if cause := context.Cause(s.ctx); s.member != nil && (denied(cause) || errors.Is(cause, errs.TokenExpired)) {
		return lingerTimeout
	}
	return 0
}

// release frees what an ended session holds.
func (s *Session) release() {
	if s.member != nil && s.member.conn != nil {
		switch cause := context.Cause(s.ctx); {
		case denied(cause): // The member leaves, so that its partitions do not wait for it.
			s.leave(func(error) {})
		case !errors.Is(cause, errs.Unavailable) && !errors.Is(cause, errs.TokenExpired):
			// A record cannot have caused either of those errors, so they are not reported as a lost client.
			s.member.reportClientLost(false)
		}
		s.member.conn.Disconnect(s.Linger())
	}
	s.mu.Lock()
	s.positions.stop()
	for _, c := range s.cursors.byEpoch {
		s.cursors.drop(c)
	}
	if s.queueMember != nil {
		for _, unwatch := range s.queueMember.watches {
			unwatch()
		}
	}
	s.mu.Unlock()
	s.hub.remove(s)
}

// begin starts epochs and queues their Assigned event. The event is never split, however large, because a client
// assumes that it has lost every partition which the first Assigned does not list. The lock is held.
func (s *Session) begin(assignments []consumergroup.Assignment) {
	event, filters := new(arusv1.Assigned), map[string]filter.Any{}
	for _, a := range assignments {
		if _, known := filters[a.TopicID]; !known {
			var err error
			filters[a.TopicID], err = s.filterFor(a)
			if err != nil {
				s.end(err)
				return
			}
		}
		s.cursors.add(a, filters[a.TopicID])
		event.Assignments = append(event.Assignments, &arusv1.Assignment{
			Epoch: uint64(a.Epoch), Topic: a.Topic, TopicId: a.TopicID, Partition: a.Partition, Offset: a.Offset, Failures: a.Failures,
		})
	}
	s.outbox.put(&arusv1.Event{Kind: &arusv1.Event_Assigned{Assigned: event}})
}
