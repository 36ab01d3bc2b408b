package server

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"
)

// With net/http's default windows, one stream that its handler has stopped reading blocks its whole connection.
func TestStalledStreamsDoNotBlockTheirConnection(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	l := newListener(socket, 1, slog.New(slog.DiscardHandler), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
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
