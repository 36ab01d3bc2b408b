package connect

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
)

// withClaim gives a call its claim on the memory for replies. An evicted call is logged, because a client that is not
// reading cannot be told the reason.
func (p *Parts) withClaim(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, claim := p.Replies.Claim(r.Context(), func(again bool) {
			// Ending the stream did not work, so close the connection.
			if again {
				_ = budget.ConnOf(r.Context()).Close()
				return
			}
			p.Meter.CallFailed(errs.Overloaded)
			p.Logger.Warn("a client is not reading, and others need the memory; ending its call", "from", r.RemoteAddr, "call", r.URL.Path)
			exchangeOf(r.Context()).stopSending()
		})
		defer claim.Close()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// A pacedWriter writes a message in pieces, to distinguish a slow client from a stuck one. That costs some speed, so
// it does so only when replies may be stuck.
type pacedWriter struct {
	http.ResponseWriter
	replies  *budget.Replies
	claim    *budget.Claim
	exchange *exchange
}

func (p *Parts) withPacing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(pacedWriter{w, p.Replies, budget.ClaimOf(r.Context()), exchangeOf(r.Context())}, r)
	})
}

func (w pacedWriter) Write(p []byte) (written int, err error) {
	for len(p)-written > budget.PieceBytes && w.replies.Crowded() {
		w.claim.Advance(budget.PieceBytes)
		n, err := w.ResponseWriter.Write(p[written : written+budget.PieceBytes])
		written += n
		if err != nil {
			return written, err
		}
	}
	if written > 0 {
		w.claim.Advance(int64(len(p) - written))
	}
	n, err := w.ResponseWriter.Write(p[written:])
	return written + n, err
}

// Flush is what Connect needs of a stream's writer. The next Write meets any error.
func (w pacedWriter) Flush() {
	if !w.exchange.skipFlush {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
	}
}

func (w pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// A smallBufferCodec keeps a small reply out of a large buffer. Connect has one pool for messages
// of every size, so a client that is not reading could hold megabytes with a heartbeat.
// That costs the pool a buffer, so it is done only when replies may be stuck.
type smallBufferCodec struct {
	connect.Codec
	replies *budget.Replies
}

func (c smallBufferCodec) MarshalWrite(ctx context.Context, dst io.Writer, m any) error {
	buffer, ok := dst.(*bytes.Buffer)
	if ok && buffer.Cap() > smallMessageBytes && c.replies.Crowded() && int64(buffer.Cap()) > sizeOf(m)*5/4 {
		*buffer = bytes.Buffer{}
	}
	return c.Codec.MarshalWrite(ctx, dst, m)
}

func sizeOf(m any) int64 {
	message, _ := m.(proto.Message)
	return int64(proto.Size(message))
}
