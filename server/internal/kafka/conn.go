package kafka

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/kafka/records"
)

const (
	// idleTimeout closes a connection that sends no request for this long, as Kafka does.
	idleTimeout = 10 * time.Minute
	// frameTimeout is how long the rest of a request, or each batch of a Produce, may take to arrive.
	frameTimeout = 30 * time.Second
	// maxUnanswered bounds a connection's requests that have been read and not yet answered.
	maxUnanswered = 64
	// lingerTimeout is how long a producer has to take its last responses, once they are written.
	lingerTimeout = 250 * time.Millisecond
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
	owed    atomic.Int64   // the cost of the Produce requests that are not yet answered
	asked   int64          // the total that the reader has charged

	identity identity
	producer producer
	// clientID is the name that the client gave itself in the request that is being served.
	clientID string
	// charged is what the request that is being served counts for, in the memory for requests.
	charged int64
	// sender numbers its requests about transactions.
	sender sender
	// fetched has the batches of the Fetch or ShareFetch that is being served.
	fetched records.Buffer
	// share is its share session, or nil.
	share *shareSession
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{server: s, socket: socket, source: bufio.NewReader(socket), pending: make(chan *response, maxUnanswered), sender: newSender()}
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
	err := c.contain(c.readRequests)
	c.noteEnd(err)
	c.cancel(errs.Unavailable.New("the connection has ended"))
	close(c.pending)
	// A client that has closed only its own side still gets the responses that it is owed, if it reads them.
	giveUp := time.AfterFunc(frameTimeout, func() { c.close(err) })
	defer giveUp.Stop()
	writing.Wait()
	c.abandonShareSession()
	if c.producer.stream != nil {
		c.linger()
	}
}

// contain runs a step of the connection. As in net/http, a panic ends only that connection.
func (c *conn) contain(step func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			c.server.Logger.Error("a Kafka request panicked", "from", c.socket.RemoteAddr().String(), "error", cause, "stack", string(debug.Stack()))
			err = errInternal
		}
	}()
	return step()
}

// linger discards what the client still sends, until it closes its side. Closing a socket that has unread bytes resets
// it, which drops the responses that are still on their way.
func (c *conn) linger() {
	socket := beneathTLS(c.socket)
	if half, ok := socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = socket.SetReadDeadline(time.Now().Add(lingerTimeout)) // If it fails, so does the read.
		_, _ = io.Copy(io.Discard, socket)
	}
}

func beneathTLS(socket net.Conn) net.Conn {
	if secure, ok := socket.(interface{ NetConn() net.Conn }); ok {
		return secure.NetConn()
	}
	return socket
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
		c.server.noteRefusal(c.socket, refusal)
	}
}

// close ends the connection at once. It does not wait, as closing with TLS could.
func (c *conn) close(cause error) {
	c.cancel(cause)
	_ = beneathTLS(c.socket).Close() // It may be closed already.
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
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return errs.LimitExceeded.New("the client stopped in the middle of a request")
		}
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
		if r.err != nil {
			return nil, r.err
		}
		res.finish = func() (kmsg.Response, error) { return tooNewAPIVersions(a), nil }
		return c.run(res), nil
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
	case a.key != kmsg.Produce && size > c.server.maxDecodedBytes():
		return a, errs.LimitExceeded.New("the broker has memory for a %s request of %d bytes, not %d; ask for less, or raise --max-memory",
			a.key.Name(), c.server.maxDecodedBytes(), size)
	}
	return a, c.admitCaller(a)
}

// admitCaller fails unless the caller may make a kind of request now.
func (c *conn) admitCaller(a api) error {
	err := c.refreshIdentity()
	switch {
	case a.public:
		return nil
	case err != nil:
		return err
	}
	err = c.server.Broker.AdmitKafka(c.identity.ctx)
	if errors.Is(err, errs.Unauthenticated) {
		return errs.Unauthenticated.New("%v; a Kafka client gives its token with SASL", err)
	}
	return err
}

// readBody reads and decodes the rest of a request, and has the writer run it.
func (c *conn) readBody(r *frameReader, a api, req kmsg.Request, res *response) (running *response, err error) {
	uncharged := unchargedBytes
	if a.public { // Callers with no grant must not be able to take the memory from the others.
		uncharged = smallRequest
	}
	body, refusal := c.readPayload(r, r.left, uncharged)
	defer body.free()
	if err := cmp.Or(r.err, refusal); err != nil {
		return nil, err
	}
	if err := c.decode(a, req, body, res); err != nil {
		res.charge.release()
		return nil, err
	}
	res.finish = func() (kmsg.Response, error) {
		c.charged = res.charge.bytes
		if c.charged > 0 {
			c.awaitRoomToReply(c.charged)
		}
		// The caller is checked again, because the request may have taken long to arrive or to get its turn.
		if err := c.admitCaller(a); err != nil {
			return nil, err
		}
		return a.serve(c, c.identity.ctx, req)
	}
	return c.run(res), nil
}

// run has the writer run a request. The reader must not use the connection's state until the response is sent.
func (c *conn) run(res *response) *response {
	c.allowReading(0)
	res.sent = make(chan struct{})
	c.pending <- res
	return res
}

// enqueue has the writer answer a Produce, and moves its cost to the memory for replies.
func (c *conn) enqueue(res *response) {
	if c.owed.Add(res.cost) > unchargedCost {
		c.awaitRoomToReply(res.cost)
	}
	c.claim.Queue(res.cost)
	res.charge.release()
	c.pending <- res
}
