package arus

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// DefaultServer is where a broker listens unless it is told otherwise.
const DefaultServer = "127.0.0.1:7450"

// defaultCallWait is how long a constructor or an admin call keeps retrying if the client has reached a broker before.
// It lets the call survive a broker's restart.
const defaultCallWait = 10 * time.Second

// Config sets up a Client. The zero value is ready for a broker on this machine.
type Config struct {
	// Servers are brokers' addresses as host:port or https://host[:port], tried in turn. Any
	// broker serves any call, so one is enough. The default is DefaultServer.
	Servers []string
	// ServersOnly restricts the client to the addresses in Servers. Otherwise it also uses the addresses that the
	// brokers advertise, where it can reach them: producers send straight to each partition's leader, and every call
	// has other brokers to turn to.
	ServersOnly bool
	// TLS sets certificate authorities other than the system's, a client certificate and so on. With it, or with any
	// https address, every connection uses TLS, including those to advertised addresses.
	TLS *tls.Config
	// Token says who the client is: [StaticToken], [TokenFile] or a function of your own.
	// When a token expires, the client asks for another and goes on where it was.
	Token TokenSource
	// AllowPlaintextTokens allows the token to be sent without TLS to addresses other than loopback. Otherwise
	// NewClient refuses such addresses in Servers, and the client ignores them when brokers advertise them.
	AllowPlaintextTokens bool
	// TracerProvider turns on a span for each record that is sent or handled, joined by W3C
	// trace context in the record's headers.
	TracerProvider trace.TracerProvider
	// Logger logs reconnections, gaps and failed records. The default is slog.Default().
	Logger *slog.Logger
}

// A Client holds the addresses of a cluster's brokers and the connections to them. It is safe for concurrent use.
type Client struct {
	log         *slog.Logger
	tracer      trace.Tracer // nil if tracing is off
	tls         *tls.Config  // nil for cleartext
	credentials credentials
	transport   *http.Transport
	addresses   addressBook
	reached     atomic.Bool // some broker has answered
	hasReplies  atomic.Bool // the cluster has listed the feature "request-reply"

	ctx    context.Context // ends at Close
	cancel context.CancelCauseFunc
}

// NewClient checks cfg and returns a client. It connects when it is first used.
func NewClient(cfg Config) (*Client, error) {
	addrs, secure, err := cfg.parseServers()
	if err != nil {
		return nil, err
	}
	loopbackOnly := cfg.Token != nil && !secure && !cfg.AllowPlaintextTokens
	if loopbackOnly {
		if err := checkAllLoopback(addrs); err != nil {
			return nil, err
		}
	}
	c := &Client{log: cmp.Or(cfg.Logger, slog.Default()), tracer: newTracer(cfg.TracerProvider)}
	c.credentials.source = cfg.Token
	if secure {
		c.tls = c.tlsSettings(cfg)
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.transport = c.newTransport()
	var servers []*server
	for _, addr := range addrs {
		if !slices.ContainsFunc(servers, func(s *server) bool { return s.addr == addr }) {
			servers = append(servers, newServer(c, addr, nil))
		}
	}
	c.addresses.ignoreAdverts, c.addresses.adverts = cfg.ServersOnly, map[uint64]*advert{}
	c.addresses.loopbackOnly = loopbackOnly
	c.addresses.setOrder(servers)
	return c, nil
}

// Close drops the client's connections, and stops its producers, consumers, readers and tables at once. Close each of
// them first, so that it can finish its work.
func (c *Client) Close() error {
	c.cancel(ErrClosed.errorf("the client is closed"))
	return nil
}

// try runs attempt on each server in turn, until one can serve it. If none can and some broker has answered before, it
// keeps trying them all until wait has passed.
func (c *Client) try(ctx context.Context, wait time.Duration, attempt func(*server) *Error) error {
	var pause backoff
	for start := time.Now(); ; {
		var failures []*Error
		for _, s := range c.addresses.inOrder() {
			if err := cmp.Or(ctx.Err(), context.Cause(c.ctx)); err != nil {
				return err
			}
			err := s.attempt(ctx, attempt)
			if err == nil {
				c.reached.Store(true)
				return nil
			}
			if err.wantsCredentials() && err.Retryable { // Another broker would say the same.
				failures = []*Error{err}
				break
			}
			if err.OutcomeUnknown || err.Reason != ErrUnavailable && err.Reason != errDraining && err.Reason != ErrOverloaded {
				return err
			}
			s.avoid()
			failures = append(failures, err)
		}
		if !c.reached.Load() || time.Since(start) >= wait || !pause.wait(ctx) {
			return cmp.Or[error](context.Cause(c.ctx), joinFailures(failures, ctx.Err()))
		}
	}
}

// attempt runs one attempt. If the server hangs up quickly and no broker has ever answered, it checks whether TLS is
// the cause.
func (s *server) attempt(ctx context.Context, run func(*server) *Error) *Error {
	began := time.Now()
	err := run(s)
	if err != nil && err.Reason == ErrUnavailable && !err.unsent && !s.client.reached.Load() && time.Since(began) < dialTimeout {
		return cmp.Or(s.diagnose(ctx), err)
	}
	return err
}

// joinFailures combines the errors from one pass over the servers into one error. ended is the context's error, or nil.
func joinFailures(failures []*Error, ended error) *Error {
	sum, causes := ErrUnavailable.errorf(""), []error{ended}
	var messages []string
	for _, failure := range failures {
		causes = append(causes, failure)
		if !slices.Contains(messages, failure.Message) {
			messages = append(messages, failure.Message)
		}
		if failure.isRefusal() {
			sum.Reason = failure.Reason
		}
	}
	sum.Message = strings.Join(messages, "; ")
	return sum.causedBy(errors.Join(causes...))
}

// A callKind says how a unary call is retried after a failure.
type callKind struct {
	mutates bool          // the call must not be repeated if a broker might have received it
	wait    time.Duration // how long to keep retrying: see Client.try
}

var (
	query    = callKind{wait: defaultCallWait}
	mutation = callKind{wait: defaultCallWait, mutates: true}
)

// call makes a unary call through whichever server can serve it.
func call[Req proto.Message, Res any](ctx context.Context, c *Client, kind callKind, req Req,
	method func(*server, context.Context, Req) (*Res, error),
) (res *Res, err error) {
	if _, err := proto.Marshal(req); err != nil {
		return nil, ErrInvalidRequest.errorf("the request cannot be sent: %v", err)
	}
	err = c.try(ctx, kind.wait, func(s *server) *Error {
		if failure := s.verify(ctx, s.BrokerServiceClient); failure != nil {
			return failure
		}
		var rpcErr error
		if res, rpcErr = method(s, ctx, req); rpcErr == nil {
			s.refreshBrokersIfDue()
			return nil
		}
		failure, answered := s.explain(rpcErr)
		switch {
		case !kind.mutates:
			return failure.asRepeatable()
		case answered || failure.unsent:
			return failure
		case ctx.Err() != nil:
			return interrupted(ctx)
		}
		s.avoid()
		return failure.inDoubt()
	})
	return res, err
}

func (c *Client) metadata(ctx context.Context, kind callKind, topic string, forProduce bool) (*arusv1.MetadataResponse, error) {
	return call(ctx, c, kind, &arusv1.MetadataRequest{Topic: topic, ForProduce: forProduce},
		func(s *server, ctx context.Context, req *arusv1.MetadataRequest) (*arusv1.MetadataResponse, error) {
			res, err := s.Metadata(ctx, req)
			if err == nil {
				c.updateAddresses(res)
			}
			return res, err
		})
}

// logReconnect logs the end of a stream. A drain and an expired token are routine, so they are not warnings.
func logReconnect(log *slog.Logger, message string, why error) {
	if errors.Is(why, errDrainNotice) || errors.Is(why, errDraining) || errors.Is(why, ErrTokenExpired) {
		log.Info(message, "reason", why)
	} else {
		log.Warn(message, "error", why)
	}
}
