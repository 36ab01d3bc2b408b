package connect

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/arusmq/arus/server/internal/auth"
)

func TestOnlyUnauthenticatedCallersHaveADeadline(t *testing.T) {
	const deadline, testEnd = 20 * time.Second, time.Hour
	authority, err := auth.New("", false, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	callers := []struct {
		name  string
		route func(http.Handler) http.Handler
		want  time.Duration
	}{
		{"an unauthenticated caller", func(open http.Handler) http.Handler { return open }, deadline},
		{"a caller with a grant", func(call http.Handler) http.Handler {
			return (&Parts{Access: authority}).authenticate((*auth.Caller).OnAnything, call)
		}, testEnd},
	}
	for _, protocol := range []string{"HTTP1", "HTTP2"} {
		for _, d := range []dawdle{sendsNoBody, takesNoReply} {
			for _, caller := range callers {
				t.Run(protocol+"/"+caller.name+" "+d.name, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						if held := d.hold(t, protocol == "HTTP2", caller.route, testEnd); held != caller.want {
							t.Errorf("the request was held open for %v, want %v", held, caller.want)
						}
					})
				})
			}
		}
	}
}

// A dawdle is a way for a client to keep a handler waiting.
type dawdle struct {
	name    string
	hasBody bool
	serve   http.HandlerFunc // returns only on an error
}

var (
	sendsNoBody = dawdle{"sends no body", true, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	}}
	takesNoReply = dawdle{"takes no reply", false, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 1<<20)) // More than any buffer on the way.
	}}
)

// hold makes a request through the gate, and returns how long its handler ran before it or the limit ended.
func (d dawdle) hold(t *testing.T, http2 bool, route func(http.Handler) http.Handler, limit time.Duration) time.Duration {
	ended := make(chan struct{})
	client := serveInMemory(t, http2, Gate{}.Guard(route(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(ended)
		d.serve(w, r)
	})), true, true))

	var body io.Reader
	if d.hasBody {
		unsent, writer := io.Pipe()
		defer writer.Close()
		body = unsent
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost/", body)
	if err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	go func() {
		if response, err := client.Do(request); err == nil {
			<-t.Context().Done()
			response.Body.Close()
		}
	}()
	select {
	case <-ended:
	case <-time.After(limit):
	}
	return time.Since(began)
}

// serveInMemory returns a client with one connection to a handler. A real socket would stop the fake clock.
func serveInMemory(t *testing.T, http2 bool, handler http.Handler) *http.Client {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!http2)
	protocols.SetUnencryptedHTTP2(http2)
	near, far := net.Pipe()
	listener := make(pipeListener, 1)
	listener <- far
	server := &http.Server{Handler: handler, Protocols: protocols}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		near.Close()
		server.Close()
		time.Sleep(time.Second) // The server lingers over a connection with an unread body.
	})
	return &http.Client{Transport: &http.Transport{
		Protocols:   protocols,
		HTTP2:       &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil },
	}}
}

type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }
