package arus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
)

const (
	dialTimeout = 3 * time.Second
	// silenceLimit is how long a broker can send nothing before its stream counts as dead. It is four of the heartbeat
	// intervals of an idle stream.
	silenceLimit = 8 * time.Second
	// briefSilenceLimit replaces silenceLimit when the client has another address to turn to. One missed heartbeat
	// exceeds it, which is acceptable because a false alarm then costs only a reconnection.
	briefSilenceLimit = 3 * time.Second
)

// newTransport returns an HTTP/2 transport. It names no proxy, so the environment's is not used.
func (c *Client) newTransport() *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{
		Protocols:          &protocols,
		DisableCompression: true,
		IdleConnTimeout:    time.Minute,
		HTTP2: &http.HTTP2Config{
			MaxReadFrameSize:              1 << 20,
			MaxReceiveBufferPerStream:     8 << 20,
			MaxReceiveBufferPerConnection: 1 << 30, // So large that only the streams' windows limit anything.
			SendPingTimeout:               silenceLimit / 2,
			PingTimeout:                   silenceLimit / 2,
		},
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return c.connect(ctx, addr) },
		DialTLSContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			conn, err := c.connect(ctx, addr)
			if err != nil {
				return nil, err
			}
			return handshake(ctx, conn, addr, c.tls)
		},
	}
}

// connect opens a TCP connection, which is closed when the client is closed.
func (c *Client) connect(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, dialError{err}
	}
	return ownedConn{conn, context.AfterFunc(c.ctx, func() { _ = conn.Close() })}, nil
}

func (c *Client) scheme() string {
	if c.tls != nil {
		return "https"
	}
	return "http"
}

// A dialError means that the request never left.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

// An ownedConn is closed with its client, unless it is closed first.
type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}

// A caller is an HTTP client that gets a token for each request, and follows no redirects.
type caller struct {
	via         http.RoundTripper
	credentials *credentials
}

func (c caller) Do(req *http.Request) (*http.Response, error) {
	token, failure := c.credentials.token(req.Context())
	if failure != nil {
		_ = req.Body.Close()
		return nil, tokenError{failure}
	}
	return c.credentials.send(c.via, req, token)
}

// A tokenError means that the request was never sent, because there was no token. It does not unwrap, so that no layer
// mistakes the token source's error for an error of the call.
type tokenError struct{ failure *Error }

func (e tokenError) Error() string { return e.failure.Message }

func (c *Client) newRPCClient(via connecthttp.HTTPClient, addr string) *connect.Client {
	return connect.NewClient(connecthttp.NewTransport(via, baseURL(c.scheme(), addr),
		connecthttp.WithCodecs(wire.Binary()),
		connecthttp.WithCompressors(),
		connecthttp.WithReadMaxBytes(wire.MaxMessageBytes)))
}

// explain converts the error of a call to s, and reports whether the broker itself gave it.
func (s *server) explain(err error) (_ *Error, answered bool) {
	if e, ok := errs.FromConnect(err); ok {
		s.client.reached.Store(true)
		return s.client.classify(convert(e)), true
	}
	if failure := s.explainUnsent(err); failure != nil {
		failure.unsent = true
		return failure, false
	}
	if errors.Is(err, io.EOF) {
		return ErrUnavailable.errorf("the broker at %s ended the stream", s.addr), false
	}
	return ErrUnavailable.errorf("no answer from a broker at %s: %v", s.addr, err).causedBy(err), false
}

// explainUnsent converts an error that kept the request from being sent. It returns nil for any other error.
func (s *server) explainUnsent(err error) *Error {
	if e, ok := errors.AsType[tokenError](err); ok {
		return s.client.classify(e.failure)
	}
	if e, ok := errors.AsType[handshakeError](err); ok {
		return s.explainHandshake(e.error)
	}
	if e, ok := errors.AsType[dialError](err); ok {
		return ErrUnavailable.errorf("cannot reach a broker at %s (%v); check the address and that it is running", s.addr, e).causedBy(e.error)
	}
	return nil
}

// classify prepares for the next attempt after an authentication failure, and makes the failure permanent if there
// should be no further attempt.
func (c *Client) classify(failure *Error) *Error {
	if failure.Reason == ErrTokenExpired && c.credentials.source == nil {
		c.transport.CloseIdleConnections() // Only a new connection can present a renewed certificate.
	}
	return c.credentials.classify(failure)
}

// A link is a connection that carries only one stream. That way a stalled stream holds up no other. Closing the link
// also ends its stream at once in both directions, without the half-close that the broker would take for leaving the
// group.
type link struct {
	server *server
	conn   *http.ClientConn
	token  string          // for the stream
	ctx    context.Context // ends at close
	cancel context.CancelFunc

	watchdog *time.Timer // runs while the stream waits for the broker
	beating  atomic.Bool // the broker should be sending heartbeats by now
	silent   atomic.Bool // the watchdog closed the link
}

// dial opens a link to s. For an advertised address, it also checks that the expected broker answers on the connection.
func (s *server) dial(ctx context.Context) (*link, *Error) {
	token, failure := s.client.credentials.token(ctx)
	if failure != nil {
		return nil, s.client.classify(failure)
	}
	conn, err := s.client.transport.NewClientConn(ctx, s.client.scheme(), s.addr)
	if err != nil {
		failure, _ := s.explain(err)
		return nil, failure
	}
	l := &link{server: s, conn: conn, token: token}
	l.ctx, l.cancel = context.WithCancel(s.client.ctx)
	l.watchdog = time.AfterFunc(silenceLimit, func() {
		l.silent.Store(true)
		_ = conn.Close()
	})
	if failure := s.verify(ctx, l.unary()); failure != nil {
		l.close()
		return nil, failure
	}
	return l, nil
}

// expectHeartbeats records that the stream is set up, so that the broker should send heartbeats from now on.
func (l *link) expectHeartbeats() { l.beating.Store(true) }

func (l *link) silenceLimit() time.Duration {
	if l.beating.Load() && l.server.client.addresses.hasAlternative.Load() {
		return briefSilenceLimit
	}
	return silenceLimit
}

// watch starts the watchdog, which closes the link unless the broker sends something within the silence limit.
func (l *link) watch() { l.watchdog.Reset(l.silenceLimit()) }

// unary returns a client for unary calls over the link's connection. The watchdog does not time those calls.
func (l *link) unary() arusv1connect.BrokerServiceClient {
	c := l.server.client
	return arusv1connect.NewBrokerServiceClient(c.newRPCClient(caller{l.conn, &c.credentials}, l.server.addr))
}

func (l *link) broker() arusv1connect.BrokerServiceClient {
	return arusv1connect.NewBrokerServiceClient(l.server.client.newRPCClient(l, l.server.addr))
}

// Do starts the link's stream.
func (l *link) Do(req *http.Request) (*http.Response, error) {
	req.Body = wire.JoinPrefixes(req.Body)
	res, err := l.server.client.credentials.send(l.conn, req, l.token)
	if err == nil {
		res.Body = watchedBody{res.Body, l}
	}
	return res, err
}

// close closes the link. It is safe to call at any time, and more than once.
func (l *link) close() {
	l.cancel()
	l.watchdog.Stop()
	_ = l.conn.Close()
}

// explain converts the error that ended the link's stream. If the broker did not answer, is draining or is overloaded,
// its address becomes the last to be tried. After any other error the same broker is tried first.
func (l *link) explain(err error) *Error {
	if l.silent.Load() {
		err = fmt.Errorf("it was silent for %v", l.silenceLimit())
	}
	failure, answered := l.server.explain(err)
	if !answered && l.ctx.Err() == nil || failure.Reason == errDraining || failure.Reason == ErrOverloaded {
		l.server.avoid()
	}
	return failure
}

// shuttingDown handles the broker's notice that it is draining. It makes the broker's address the last to be tried, and
// returns the error to end the stream with.
func (l *link) shuttingDown() *Error {
	l.server.avoid()
	return ErrUnavailable.errorf("the broker at %s is shutting down", l.server.addr).causedBy(errDrainNotice)
}

// A watchedBody runs the link's watchdog during each Read. It times the waits for bytes rather than for whole messages,
// so that a large message on a slow network is not mistaken for silence.
type watchedBody struct {
	io.ReadCloser
	link *link
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.link.watch()
	defer b.link.watchdog.Stop()
	return b.ReadCloser.Read(p)
}
