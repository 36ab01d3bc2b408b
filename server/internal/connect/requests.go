package connect

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"sync/atomic"

	"connectrpc.com/connect/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/budget"
)

const (
	tinyMessageBytes  = 4 << 10
	smallMessageBytes = budget.SmallMessageBytes
	// gzipRatio is about the most that gzip can shrink anything by.
	gzipRatio = 1 << 10
	// elementCost is about what decoding adds to each send or text record, which may be a few bytes on the wire.
	elementCost = 256
)

type bodyKey struct{}

// A meteredBody charges the broker's budget with the message that is being read, until the next is asked for.
type meteredBody struct {
	io.Closer
	conn     *budget.Conn
	source   *budget.Body
	buffered *bufio.Reader // of source
	limits   *Limits
	// A compressed message is charged for the worst ratio until its real size is known.
	compressed bool
	charged    atomic.Int64
	refused    atomic.Bool
	loan       wire.Loan // of a Produce stream's latest request
}

func newMeteredBody(r *http.Request, limits *Limits) *meteredBody {
	conn := budget.ConnOf(r.Context())
	source := conn.Follow(r.Body)
	return &meteredBody{Closer: r.Body, conn: conn, source: source, buffered: bufio.NewReader(source), limits: limits, compressed: isCompressed(r.Header)}
}

func isCompressed(h http.Header) bool {
	return slices.ContainsFunc([]string{"Content-Encoding", "Connect-Content-Encoding", "Grpc-Encoding"}, func(name string) bool {
		return h.Get(name) != "" && h.Get(name) != "identity"
	})
}

func (b *meteredBody) finish() {
	b.source.Finish()
	b.settle(0)
}

// discard throws away the rest of the body as it arrives, until it ends or is closed.
func (b *meteredBody) discard() { _, _ = io.Copy(io.Discard, b.source) }

func (b *meteredBody) Read(p []byte) (int, error) {
	if b.refused.Load() {
		return 0, b.limits.Requests.Refusal()
	}
	n, err := b.buffered.Read(p)
	cost := int64(n)
	if b.compressed {
		cost *= gzipRatio
	}
	if !b.charge(cost) {
		return 0, b.limits.Requests.Refusal()
	}
	return n, err
}

// charge adds to the cost of the current message, and reports whether it fits the broker's limit. The cost is capped
// at the largest message size. Otherwise even an idle broker could refuse a message, and tell its client to retry.
//
// A connection's first messages have extra room. The client libraries reconnect after a refusal, so a low-volume
// producer gets through a flood.
func (b *meteredBody) charge(cost int64) bool {
	cost = max(0, min(cost, wire.MaxMessageBytes-b.charged.Load()))
	own, all, asked := b.charged.Add(cost), b.limits.Requests.Add(cost), b.conn.Asked.Add(cost)
	if own <= tinyMessageBytes || cost == 0 { // The limit on calls bounds the tiny ones.
		return true
	}
	if all > b.limits.Requests.Ceiling(own, asked) {
		b.conn.Asked.Add(budget.NewConnectionBytes)
		b.refused.Store(true)
		return false
	}
	return true
}

// settle sets what the body is charged.
func (b *meteredBody) settle(size int64) {
	b.limits.Requests.Add(size - b.charged.Swap(size))
}

// A borrowingCodec decodes a Produce stream's requests without copying them. That is safe because the handler finishes
// with each request before it receives the next.
type borrowingCodec struct{ connect.Codec }

func (c borrowingCodec) UnmarshalRead(ctx context.Context, src io.Reader, m any) error {
	if _, ok := m.(*arusv1.ProduceRequest); ok {
		src = ctx.Value(bodyKey{}).(*meteredBody).loan.Take(src)
	}
	return c.Codec.UnmarshalRead(ctx, src, m)
}

// meter tells a call's body where each message begins, and counts each reply until the client has it.
func meter(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		return next(ctx, spec, &meteredStream{
			ServerStream: stream, body: ctx.Value(bodyKey{}).(*meteredBody), claim: budget.ClaimOf(ctx), many: spec.StreamType == connect.StreamTypeBidi,
		})
	}
}

type meteredStream struct {
	connect.ServerStream
	body  *meteredBody
	claim *budget.Claim
	many  bool // the call has many requests; a single request stays charged until the call ends
}

func (s *meteredStream) Receive(request any) error {
	body := s.body
	if s.many {
		body.settle(0)
		body.loan.End()
		// Wait for the first byte here. Connect takes a pooled buffer before it waits, so an idle stream would keep a
		// large one.
		_, _ = body.buffered.Peek(1) // Receive meets the same error.
	}
	err := s.ServerStream.Receive(request)
	if err == nil {
		if body.compressed {
			body.settle(sizeOf(request))
		}
		body.charge(elementCost * elementsOf(request))
	}
	// Return the refusal itself, because Connect replaces it with an error of its own.
	if body.refused.Load() {
		return body.limits.Requests.Refusal()
	}
	return err
}

func elementsOf(request any) int64 {
	switch r := request.(type) {
	case *arusv1.ProduceRequest:
		return int64(len(r.GetSends()))
	case *arusv1.PublishRequest:
		return int64(len(r.GetRecords()))
	case recordMessage:
		return int64(len(r.GetRecord().GetHeaders()) + len(r.GetText().GetHeaders()))
	case *arusv1.RequestReplyRequest:
		count := int64(len(r.GetCalls()))
		for _, call := range r.GetCalls() {
			count += elementsOf(call.GetRequest()) + elementsOf(call.GetReply())
		}
		return count
	}
	return 0
}

func (s *meteredStream) Send(reply any) error {
	return s.claim.Send(sizeOf(reply), func() error { return s.ServerStream.Send(reply) })
}
