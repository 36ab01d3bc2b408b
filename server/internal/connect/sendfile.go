package connect

import (
	"bytes"
	"context"
	"net/http"
	"runtime"
	"strconv"

	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/partitions"
)

// A sendfileWriter appends a span of a segment to the reply that Connect writes. A span is a valid FetchResponse that
// holds only batches, and two concatenated protobuf messages decode as one. So the call takes the ordinary path until
// its last bytes.
type sendfileWriter struct {
	http.ResponseWriter
	span   *partitions.Span
	head   bytes.Buffer // the rest of the reply, held back until the length is known
	failed bool
}

type sendfileKey struct{}

// withSendfile gives Fetch a sendfileWriter for binary Connect over cleartext HTTP/1.1. Only that transport puts the
// bare message on the socket: gRPC, HTTP/2 and TLS all add framing.
func withSendfile(next http.Handler) http.Handler {
	// A span keeps its segment open for as long as the client takes to read it, and Windows cannot
	// rename a folder that has an open file. A slow client would block the deletion of the partition.
	if runtime.GOOS == "windows" {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != arusv1connect.BrokerServiceFetchProcedure || r.ProtoMajor != 1 || r.TLS != nil ||
			r.Header.Get("Content-Type") != "application/proto" {
			next.ServeHTTP(w, r)
			return
		}
		sw := &sendfileWriter{ResponseWriter: w}
		next.ServeHTTP(sw, r.WithContext(context.WithValue(r.Context(), sendfileKey{}, sw)))
		if sw.span != nil {
			sw.finish()
		}
	})
}

func (w *sendfileWriter) WriteHeader(status int) {
	w.failed = status != http.StatusOK
	if w.failed || w.span == nil {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *sendfileWriter) Write(p []byte) (int, error) {
	if w.failed || w.span == nil {
		return w.ResponseWriter.Write(p)
	}
	return w.head.Write(p)
}

func (w *sendfileWriter) finish() {
	defer w.span.Close()
	if w.failed {
		return
	}
	w.Header().Set("Content-Length", strconv.FormatInt(int64(w.head.Len())+w.span.Size, 10))
	// If either fails the body is short of its length, so net/http drops the connection.
	if _, err := w.head.WriteTo(w.ResponseWriter); err == nil {
		_, _ = w.span.WriteTo(w.ResponseWriter)
	}
}
