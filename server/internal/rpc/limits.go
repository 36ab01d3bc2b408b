package rpc

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync/atomic"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
)

// Limits bound what all clients together can have a broker hold. Past one, a call is refused at once.
type Limits struct {
	// Calls is how many may be under way, streams included.
	Calls int64
	// RequestBytes is the size of the messages that are being read or served.
	RequestBytes int64

	calls, requestBytes atomic.Int64
}

type refusalKey struct{}

// Refusing returns the context of a connection whose calls are all to fail with cause.
func Refusing(ctx context.Context, cause error) context.Context {
	return context.WithValue(ctx, refusalKey{}, cause)
}

// admit counts a request, and what is read of its body, against limits.
func (p *Parts) admit(l *Limits, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cause, refused := r.Context().Value(refusalKey{}).(error); refused {
			w.Header().Set("Connection", "close")
			p.turnAway(w, r, cause)
			return
		}
		defer l.calls.Add(-1)
		if l.calls.Add(1) > l.Calls {
			p.turnAway(w, r, errs.Overloaded.New("the broker has %d calls and streams open, which is its limit; try again, or raise --max-streams", l.Calls))
			return
		}
		body := &meteredBody{ReadCloser: r.Body, limits: l, compressed: isCompressed(r.Header)}
		defer body.settle(0)
		r = r.WithContext(context.WithValue(r.Context(), bodyKey{}, body))
		r.Body = body
		next.ServeHTTP(w, r)
	})
}

type bodyKey struct{}

// gzipRatio is about the most that gzip can shrink anything by.
const gzipRatio = 1 << 10

func isCompressed(h http.Header) bool {
	return slices.ContainsFunc([]string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"}, func(name string) bool {
		return h.Get(name) != "" && h.Get(name) != "identity"
	})
}

// A meteredBody charges the broker's budget with the message that is being read, until the next is asked for.
type meteredBody struct {
	io.ReadCloser
	limits     *Limits
	compressed bool // It is then charged for the worst, until its size is known.
	charged    atomic.Int64
	refused    atomic.Bool
}

func (b *meteredBody) Read(p []byte) (int, error) {
	if b.refused.Load() {
		return 0, b.refusal()
	}
	n, err := b.ReadCloser.Read(p)
	cost := int64(n)
	if b.compressed {
		cost = max(cost, min(cost*gzipRatio, wire.MaxMessageBytes-b.charged.Load()))
	}
	// A small message always passes, so that commits and acks go on while batches are refused.
	if own, all := b.charged.Add(cost), b.limits.requestBytes.Add(cost); all > b.limits.RequestBytes && own > smallMessageBytes {
		b.refused.Store(true)
		return 0, b.refusal()
	}
	return n, err
}

const smallMessageBytes = 32 << 10

func (b *meteredBody) refusal() error {
	return errs.Overloaded.New("the broker holds %d MiB of requests, which is its limit; try again, or raise --max-request-memory", b.limits.RequestBytes>>20)
}

// settle sets what the body is charged.
func (b *meteredBody) settle(size int) {
	b.limits.requestBytes.Add(int64(size) - b.charged.Swap(int64(size)))
}

// meter tells a call's body where each message begins.
func meter(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		return next(ctx, spec, &meteredStream{ServerStream: stream, body: ctx.Value(bodyKey{}).(*meteredBody), many: spec.StreamType == connect.StreamTypeBidi})
	}
}

type meteredStream struct {
	connect.ServerStream
	body *meteredBody
	many bool // of its requests; a call with one is done with it only at its end
}

func (s *meteredStream) Receive(request any) error {
	if s.many {
		s.body.settle(0)
	}
	err := s.ServerStream.Receive(request)
	if err != nil && s.body.refused.Load() { // Connect has made it an error of its own.
		return s.body.refusal()
	}
	if message, ok := request.(proto.Message); ok && s.body.compressed {
		s.body.settle(proto.Size(message))
	}
	return err
}
