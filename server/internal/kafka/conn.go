package kafka

import (
	"bufio"
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
)

const (
	// idleTimeout closes a connection that sends no request for this long, as Kafka does.
	idleTimeout = 10 * time.Minute
	// frameTimeout is how long the rest of a request, or each batch of a Produce, may take to arrive.
	frameTimeout = 30 * time.Second
	// maxUnanswered bounds a connection's requests that have been read and not yet answered.
	maxUnanswered = 64
	// decodedSizeRatio is about the most that a decoded request takes, over its size on the wire.
	decodedSizeRatio = 32
	// requestHeaderBytes is the fixed part of a request's header: its key, its version and its correlation id.
	requestHeaderBytes = 8
)

// A conn is one client's connection. One goroutine reads its requests, and another sends the responses in the same order.
//
// Produce requests are pipelined: the reader starts each one's writes and goes on to the next. Any other request runs in
// the writer, after all before it, and the reader waits for it. So the two never use the connection's state at once,
// except for the producer's, which is only the reader's.
type conn struct {
	server *Server
	socket net.Conn
	source *bufio.Reader
	claim  *budget.Claim // its part of the memory for responses

	// ctx ends when no more requests will be read.
	ctx    context.Context
	cancel context.CancelCauseFunc

	deadlineMu sync.Mutex // orders changes of the read deadline with stopReading

	pending chan *response // from the reader to the writer

	identity identity
	producer producer
	// clientID is the name that the client gave itself in the request that is being served.
	clientID string
	// afterResponse has what the handler that is running wants done once its response is encoded.
	afterResponse []func()
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{server: s, socket: socket, source: bufio.NewReader(socket), pending: make(chan *response, maxUnanswered)}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

func (c *conn) serve() {
	_, c.claim = c.server.Replies.Claim(c.ctx, c.evict)
	defer c.claim.Close()
	c.beginIdentity()
	defer c.identity.end()

	var writing sync.WaitGroup
	writing.Go(c.writeResponses)
	err := c.readRequests()
	c.noteEnd(err)
	c.cancel(errs.Unavailable.New("the connection has ended"))
	close(c.pending)
	// A client that has closed only its own side still gets the responses that it is owed, if it reads them.
	giveUp := time.AfterFunc(frameTimeout, func() { c.close(err) })
	defer giveUp.Stop()
	writing.Wait()
}

// evict closes a connection whose client is not reading, when others need the memory.
func (c *conn) evict(again bool) {
	if !again {
		c.server.Meter.CallFailed(errs.Overloaded)
		c.server.Logger.Warn("a Kafka client is not reading, and others need the memory; closing its connection", "from", c.socket.RemoteAddr().String())
	}
	c.close(net.ErrClosed)
}

// noteEnd logs and counts the error that ends a connection, if it is the broker's refusal. The client cannot be told.
func (c *conn) noteEnd(err error) {
	if refusal, ok := errors.AsType[*errs.Error](err); ok && c.ctx.Err() == nil {
		c.server.Meter.CallFailed(refusal.Reason)
		c.server.refusals.note(c.socket.RemoteAddr(), refusal)
	}
}

// close ends the connection at once. It does not wait, as closing with TLS could.
func (c *conn) close(cause error) {
	c.cancel(cause)
	_ = budget.Socket(c.socket).Close() // It may be closed already.
}

// stopReading ends the requests. The responses that are owed are still sent.
func (c *conn) stopReading() {
	c.deadlineMu.Lock()
	defer c.deadlineMu.Unlock()
	c.cancel(errs.Unavailable.New("the connection is ending"))
	_ = c.socket.SetReadDeadline(time.Now()) // It fails only if the connection is gone.
}

// allowReading lets reads go on for a while, or without end for 0. A caller with no grant has one deadline for all.
func (c *conn) allowReading(timeout time.Duration) {
	deadline := c.identity.deadline()
	if deadline.IsZero() && timeout > 0 {
		deadline = time.Now().Add(timeout)
	}
	c.deadlineMu.Lock()
	defer c.deadlineMu.Unlock()
	if c.ctx.Err() == nil {
		_ = c.socket.SetReadDeadline(deadline) // As in stopReading.
	}
}

func (c *conn) readRequests() error {
	var running *response // the latest request, unless it was a Produce
	for c.ctx.Err() == nil {
		if err := c.awaitRequest(running); err != nil {
			return err
		}
		var err error
		running, err = c.readRequest()
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitRequest returns once the next request has begun to arrive, and the one that is running has been answered. It
// reads meanwhile, so that a long poll ends when its client goes.
func (c *conn) awaitRequest(running *response) error {
	if running == nil {
		c.allowReading(idleTimeout)
	}
	// Otherwise the writer sets the deadline, once it has the response.
	if _, err := c.source.Peek(1); err != nil {
		return err
	}
	if running != nil {
		<-running.sent
	}
	c.allowReading(frameTimeout)
	return nil
}

// readRequest reads one request, and queues its response. It returns the response if the request runs in the writer.
func (c *conn) readRequest() (running *response, err error) {
	r := &frameReader{source: c.source, left: 4}
	r.left = int(r.int32())
	if r.err == nil && c.identity.expectsBareToken() {
		return c.readBareToken(r)
	}
	if r.err == nil && (r.left < requestHeaderBytes || r.left > produceRequest) {
		return nil, malformed("a request has %d bytes; the limit is %d", r.left, produceRequest)
	}
	key, version := r.int16(), r.int16()
	res := &response{correlationID: r.int32()}
	if r.err != nil {
		return nil, r.err
	}
	a, err := c.admit(key, version, r.left)
	if err != nil {
		return nil, err
	}
	if version > a.maxVersion {
		r.skip(r.left)
		res.finish = func() (kmsg.Response, error) { return tooNewAPIVersions(a), nil }
		return c.run(res), r.err
	}
	req := kmsg.RequestForKey(key)
	req.SetVersion(version)
	c.clientID = r.string(math.MaxInt16) // It never has a flexible version's length.
	r.flexible = req.IsFlexible()
	r.skipTags()
	if a.key == kmsg.Produce {
		return nil, c.readProduce(r, version, res)
	}
	return c.readBody(r, a, req, res)
}

// admit returns the api of a request that the caller may make, and that is small enough.
func (c *conn) admit(key, version int16, size int) (api, error) {
	a, known := c.server.apis[key]
	switch {
	case !known:
		return a, malformed("the request %s (key %d) is not supported", kmsg.NameForKey(key), key)
	case version < a.minVersion || version > a.maxVersion && a.key != kmsg.ApiVersions:
		return a, malformed("%s has the versions %d to %d here, not %d", a.key.Name(), a.minVersion, a.maxVersion, version)
	case size > a.maxBytes:
		return a, errs.LimitExceeded.New("a %s request has at most %d bytes, not %d", a.key.Name(), a.maxBytes, size)
	case a.public:
		return a, nil
	}
	if err := c.refreshIdentity(); err != nil {
		return a, err
	}
	return a, c.server.Broker.AdmitKafka(c.identity.ctx)
}

// readBody reads and decodes the rest of a request, and has the writer run it.
func (c *conn) readBody(r *frameReader, a api, req kmsg.Request, res *response) (running *response, err error) {
	requests := c.server.Requests
	body := r.payload(r.left, requests)
	size := len(body.bytes)
	// The cost is capped, so that an idle broker takes any request.
	if r.err == nil && size > unchargedBytes && body.charge(min(size*decodedSizeRatio, int(requests.Limit/2))) > requests.Limit {
		r.err = requests.Refusal()
	}
	if r.err == nil {
		// A handler may keep the request's bytes, so they must not be in a pooled buffer.
		if err := req.ReadFrom(append([]byte(nil), body.bytes...)); err != nil {
			r.err = malformed("the %s request of version %d cannot be decoded: %v", a.key.Name(), req.GetVersion(), err)
		}
	}
	// Only decoding is charged in full. A request that waits, such as a long poll, counts among the responses instead.
	body.free()
	if r.err != nil {
		return nil, r.err
	}
	res.cost = int64(size) * decodedSizeRatio / 4
	res.finish = func() (kmsg.Response, error) { return a.serve(c, c.identity.ctx, req) }
	return c.run(res), nil
}

// run has the writer run a request. The reader must not use the connection's state until the response is sent.
func (c *conn) run(res *response) *response {
	c.allowReading(0)
	res.sent = make(chan struct{})
	c.enqueue(res)
	return res
}

func (c *conn) enqueue(res *response) {
	c.claim.Queue(res.cost)
	c.pending <- res
}
