package server

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// With net/http's default windows, one stream that its handler has stopped reading blocks its whole connection.
func TestStalledStreamsDoNotBlockTheirConnection(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	l := newListener(socket, &connectionLimit{max: 1}, slog.New(slog.DiscardHandler), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stall" {
			<-r.Context().Done()
		}
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	var tasks sync.WaitGroup
	tasks.Go(func() { _ = l.serve() })
	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer func() {
		cancel()
		l.close(ctx)
		tasks.Wait()
	}()
	post := func(path string, body io.Reader) error {
		req := must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+socket.Addr().String()+path, body))(t)
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}

	window := make([]byte, streamBufferBytes)
	for range 8 {
		body, feed := io.Pipe()
		defer feed.Close()
		tasks.Go(func() { _ = post("/stall", body) })
		context.AfterFunc(ctx, func() { body.CloseWithError(ctx.Err()) })
		// The last byte is taken from the pipe only once the whole window has been sent.
		must(feed.Write(window))(t)
		must(feed.Write([]byte{0}))(t)
	}
	if err := post("/", bytes.NewReader(window)); err != nil {
		t.Fatal(err)
	}
}

// pipes is a listener in memory, so that fake time can pass.
type pipes struct {
	net.Listener
	accepted chan net.Conn
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.accepted; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p.accepted); return nil }

// servePipe returns the client's end of a connection to a new listener, and a function that says whether the other is still in memory.
func servePipe(t *testing.T, handler http.HandlerFunc) (client net.Conn, kept func() bool) {
	socket := pipes{accepted: make(chan net.Conn)}
	l := newListener(socket, &connectionLimit{max: 1}, slog.New(slog.DiscardHandler), handler)
	go func() { _ = l.serve() }()
	t.Cleanup(func() { l.close(context.Background()) })
	client, server := net.Pipe()
	accepted := &struct{ net.Conn }{server}
	socket.accepted <- accepted
	watched := weak.Make(accepted)
	return client, func() bool {
		synctest.Wait()
		runtime.GC()
		runtime.GC() // Emptying a sync.Pool takes two collections.
		return watched.Value() != nil
	}
}

func TestAConnectionThatDiesInACallIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, kept := servePipe(t, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
		transport.Protocols.SetUnencryptedHTTP2(true)
		response, err := transport.RoundTrip(must(http.NewRequest(http.MethodPost, "http://127.0.0.1/", nil))(t))
		equal(t, "the call's error", err, nil)
		defer response.Body.Close()
		equal(t, "kept during the call", kept(), true)

		conn.Close()
		synctest.Wait()
		time.Sleep(time.Minute) // The runtime may keep a stopped timer, such as that of pings, until it was due.
		equal(t, "kept after it", kept(), false)
	})
}

func TestAnIdleHTTP1ConnectionIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := servePipe(t, func(http.ResponseWriter, *http.Request) {})
		began := time.Now()
		must(io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"))(t)
		must(io.ReadAll(conn))(t)
		equal(t, "time until the end", time.Since(began), 5*time.Minute)
	})
}
