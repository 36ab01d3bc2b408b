package arus

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
)

// callStreamIdle is how long a stream with no calls stays open.
const callStreamIdle = time.Minute

// A callPipeline sends requests or replies to one server over a RequestReply stream, which it opens when it needs one. Calls
// that come while a message is being sent share the next, so none waits for a timer.
type callPipeline struct {
	server *server

	mu      sync.Mutex
	current *callStream // the stream that takes new calls, or nil
}

// A callStream is one RequestReply call. Its pipeline's lock guards it.
type callStream struct {
	*callPipeline
	sendable signal
	unsent   []*pendingCall
	sent     map[uint64]*pendingCall // by id
	cancels  []uint64                // ids that the broker is yet to be told of
	lastID   uint64
	lastUsed time.Time
}

// A pendingCall is a call whose caller waits for its result.
type pendingCall struct {
	message  *arusv1.Call // its id is 0 until it is sent
	size     int
	deadline time.Time // a request's

	done     chan struct{} // closed once the fields below are set
	response *arusv1.RequestResponse
	failure  *Error
}

// fail ends the call with its own copy of an error, since its caller may change that.
func (c *pendingCall) fail(why *Error) {
	c.failure = new(*why)
	close(c.done)
}

// call makes one attempt at a call, and keeps its message. If the error's outcome is not unknown, the broker has
// refused the call or never got it.
func (p *callPipeline) call(ctx context.Context, message *arusv1.Call) (*arusv1.RequestResponse, *Error) {
	c := &pendingCall{message: message, size: proto.Size(message), done: make(chan struct{})}
	c.deadline, _ = ctx.Deadline()
	s := p.enqueue(c)
	select {
	case <-c.done:
	case <-ctx.Done():
		s.abandon(ctx, c)
	}
	return c.response, c.failure
}

func (p *callPipeline) enqueue(c *pendingCall) *callStream {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == nil {
		p.current = &callStream{callPipeline: p, sendable: newSignal(), sent: map[uint64]*pendingCall{}}
		go p.current.run()
	}
	s := p.current
	s.unsent, s.lastUsed = append(s.unsent, c), time.Now()
	s.sendable.raise()
	return s
}

// abandon ends a call whose context has ended, unless it has its result.
func (s *callStream) abandon(ctx context.Context, c *pendingCall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.unsent, c); i >= 0 {
		s.unsent = slices.Delete(s.unsent, i, i+1)
		failure := ErrUnavailable.errorf("the call ended before it could be sent to %s: %v", s.server.addr, ctx.Err()).causedBy(ctx.Err())
		failure.unsent = true
		c.fail(failure)
		return
	}
	id := c.message.GetId()
	if s.sent[id] == nil {
		return
	}
	delete(s.sent, id)
	c.fail(interrupted(ctx))
	if errors.Is(ctx.Err(), context.Canceled) { // The broker knows of the deadline itself.
		s.cancels = append(s.cancels, id)
		s.sendable.raise()
	}
}

// run opens the stream and serves it. When it ends, the calls that were sent and have no result are in doubt.
func (s *callStream) run() {
	l, failure := s.server.dial(s.server.client.ctx)
	if failure == nil {
		failure = s.serve(l)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retire(failure)
	for _, c := range s.sent {
		c.fail(failure.inDoubt())
	}
	clear(s.sent)
}

// serve sends and receives over l, and returns why it stopped.
func (s *callStream) serve(l *link) *Error {
	var writing sync.WaitGroup
	defer writing.Wait()
	defer l.close()
	l.watch()
	rpc, err := l.broker().RequestReply(context.Background())
	if err != nil {
		return l.explain(err)
	}
	_ = rpc.SendHeaders() // Receive tells why it failed.
	// Nothing is sent until the broker has accepted the stream, so that a refusal leaves no call in doubt.
	if _, err := rpc.Receive(); err != nil {
		return l.explain(err)
	}
	writing.Go(func() { s.write(l.ctx, rpc) })
	for {
		res, err := rpc.Receive()
		if err != nil {
			return l.explain(err)
		}
		if !s.receive(res) {
			return ErrUnavailable.errorf("the stream to %s is closed", s.server.addr)
		}
	}
}

func (s *callStream) write(ctx context.Context, rpc arusv1connect.BrokerServiceRequestReplyClientStream) {
	for {
		select {
		case <-s.sendable:
		case <-ctx.Done():
			return
		}
		for req := s.take(); req != nil; req = s.take() {
			if rpc.Send(req) != nil {
				return // Receive tells why it failed.
			}
		}
	}
}

// take marks the next calls as sent, and returns their message. It returns nil if there is nothing to send.
func (s *callStream) take() *arusv1.RequestReplyRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsent) == 0 && len(s.cancels) == 0 {
		return nil
	}
	req := &arusv1.RequestReplyRequest{Cancel: s.cancels}
	for size := 0; len(req.Calls) < min(len(s.unsent), requestSends) && size < requestBytes; {
		c := s.unsent[len(req.Calls)]
		s.lastID++
		c.message.Id, s.sent[s.lastID] = s.lastID, c
		if request := c.message.GetRequest(); request != nil {
			request.Timeout = durationpb.New(max(time.Until(c.deadline), time.Millisecond))
		}
		req.Calls, size = append(req.Calls, c.message), size+c.size
	}
	s.unsent, s.cancels = slices.Delete(s.unsent, 0, len(req.Calls)), nil
	return req
}

// receive applies a response, and reports whether the stream is still needed.
func (s *callStream) receive(res *arusv1.RequestReplyResponse) bool {
	var closed *Error
	if closing := res.GetClosing(); closing.GetError() != nil {
		closed = s.server.client.classify(fromProto(closing.GetError()))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, result := range res.GetResults() {
		if c := s.sent[result.GetId()]; c != nil {
			delete(s.sent, result.GetId())
			c.response, c.failure = result.GetResponse(), fromProto(result.GetError())
			close(c.done)
		}
	}
	if closed != nil {
		s.retire(closed)
		for id, c := range s.sent {
			if id > res.GetClosing().GetLastId() {
				delete(s.sent, id)
				c.fail(closed)
			}
		}
	}
	if s.current == s && len(s.sent)+len(s.unsent) == 0 && time.Since(s.lastUsed) > callStreamIdle {
		s.current = nil
	}
	return s.current == s || len(s.sent) > 0
}

// retire makes the stream take no more calls, and fails those that it has not sent.
func (s *callStream) retire(why *Error) {
	if s.current == s {
		s.current = nil
	}
	for _, c := range s.unsent {
		c.fail(why)
	}
	s.unsent = nil
}
