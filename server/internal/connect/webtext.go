package connect

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"strings"

	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
)

const (
	grpcWebType     = "application/grpc-web"
	grpcWebTextType = "application/grpc-web-text"
	// base64Quantum is how many characters of base64 decode on their own.
	base64Quantum = 4
	// textChunkBytes is how much of a request is decoded at a time.
	textChunkBytes = 4 << 10
)

var bidirectionalCalls = map[string]bool{
	arusv1connect.BrokerServiceProduceProcedure:      true,
	arusv1connect.BrokerServiceConsumeProcedure:      true,
	arusv1connect.BrokerServiceRequestReplyProcedure: true,
}

// withGRPCWebText serves the text form of gRPC-Web, which Connect lacks and Google's grpc-web
// library uses by default. It is the binary form in base64, so next sees only the binary form.
// It has no bidirectional calls.
func withGRPCWebText(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		subtype, isText := strings.CutPrefix(strings.ToLower(r.Header.Get("Content-Type")), grpcWebTextType)
		if !isText || bidirectionalCalls[r.URL.Path] {
			next.ServeHTTP(w, r)
			return
		}
		binary := r.Clone(r.Context())
		binary.Header.Set("Content-Type", grpcWebType+subtype)
		binary.Header.Del("Content-Length")
		binary.ContentLength = -1
		binary.Body = &base64Body{ReadCloser: r.Body}

		writer := &base64Writer{ResponseWriter: w}
		defer writer.endChunk()
		next.ServeHTTP(writer, binary)
	})
}

var errNotBase64 = errs.InvalidRequest.New("the body of a request of type %s must be base64, with padding", grpcWebTextType)

// A base64Body decodes a request's body. Unlike base64.NewDecoder it takes
// padding in the middle, because a client may encode each frame by itself.
type base64Body struct {
	io.ReadCloser
	chunk   [textChunkBytes]byte
	text    []byte // read but not decoded: less than a quantum, between reads
	decoded bytes.Buffer
	err     error // to return once decoded is empty
}

func (b *base64Body) Read(p []byte) (int, error) {
	for b.decoded.Len() == 0 {
		if b.err != nil {
			return 0, b.err
		}
		b.err = b.decodeChunk()
	}
	return b.decoded.Read(p)
}

func (b *base64Body) decodeChunk() error {
	n, readErr := b.ReadCloser.Read(b.chunk[:])
	for _, c := range b.chunk[:n] {
		if c != '\r' && c != '\n' {
			b.text = append(b.text, c)
		}
	}
	rest := b.text
	for len(rest) >= base64Quantum {
		end := len(rest) - len(rest)%base64Quantum
		if padding := bytes.IndexByte(rest[:end], '='); padding >= 0 {
			end = padding - padding%base64Quantum + base64Quantum
		}
		decoded, err := base64.StdEncoding.AppendDecode(b.decoded.AvailableBuffer(), rest[:end])
		if err != nil {
			return errNotBase64
		}
		b.decoded.Write(decoded)
		rest = rest[end:]
	}
	b.text = append(b.text[:0], rest...)
	if readErr == io.EOF && len(b.text) > 0 {
		return errNotBase64
	}
	return readErr
}

// A base64Writer encodes a gRPC-Web reply. Any other, such as a 404 page, passes unchanged.
type base64Writer struct {
	http.ResponseWriter
	begun   bool
	encoder io.WriteCloser // nil unless the reply is gRPC-Web
}

// begin looks at the reply's header, just before it is sent.
func (w *base64Writer) begin() {
	if w.begun {
		return
	}
	w.begun = true
	subtype, isGRPCWeb := strings.CutPrefix(w.Header().Get("Content-Type"), grpcWebType)
	if isGRPCWeb {
		w.Header().Set("Content-Type", grpcWebTextType+subtype)
		w.encoder = base64.NewEncoder(base64.StdEncoding, w.ResponseWriter)
	}
}

func (w *base64Writer) WriteHeader(status int) {
	w.begin()
	w.ResponseWriter.WriteHeader(status)
}

func (w *base64Writer) Write(p []byte) (int, error) {
	w.begin()
	if w.encoder == nil {
		return w.ResponseWriter.Write(p)
	}
	return w.encoder.Write(p)
}

// endChunk writes, with padding, the last bytes that the encoder holds back.
func (w *base64Writer) endChunk() {
	w.begin()
	if w.encoder != nil {
		_ = w.encoder.Close() // The next Write meets any error.
		w.encoder = base64.NewEncoder(base64.StdEncoding, w.ResponseWriter)
	}
}

// Flush sends all that has been written, so that the client can decode a whole message.
func (w *base64Writer) Flush() {
	w.endChunk()
	_ = http.NewResponseController(w.ResponseWriter).Flush() // As in endChunk.
}

func (w *base64Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
