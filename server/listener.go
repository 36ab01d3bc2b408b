package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	maxStreams        = 250 // on one connection
	streamBufferBytes = 2 << 20
	// closeTimeout is how long calls get to finish, and ended streams to be read, when the broker stops.
	closeTimeout = 2 * time.Second
)

// A listener serves HTTP/1.1 and cleartext HTTP/2 on one socket.
type listener struct {
	socket net.Listener
	http   *http.Server
	// calls is read-locked by each call. Closing locks it, to wait for the last of them.
	calls  sync.RWMutex
	closed bool
}

func newListener(socket net.Listener, logger *slog.Logger, handler http.Handler) *listener {
	l := &listener{socket: socket}
	l.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			l.calls.RLock()
			defer l.calls.RUnlock()
			if !l.closed {
				handler.ServeHTTP(w, r)
			}
		}),
		Protocols:         new(http.Protocols),
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:      maxStreams,
			MaxReadFrameSize:          1 << 20,
			MaxReceiveBufferPerStream: streamBufferBytes,
			// With any less, streams that are not being read could stall the others of their connection.
			MaxReceiveBufferPerConnection: (maxStreams + 1) * streamBufferBytes,
			// A peer that vanished without a word is found within these two.
			SendPingTimeout: 5 * time.Second,
			PingTimeout:     15 * time.Second,
		},
	}
	l.http.Protocols.SetHTTP1(true)
	l.http.Protocols.SetUnencryptedHTTP2(true)
	return l
}

func (l *listener) serve() error { return l.http.Serve(l.socket) }

// close gives calls a little time, and then ends their connections.
func (l *listener) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	// Shutdown waits for calls but never cancels them. Close does, and does not wait.
	_ = l.http.Shutdown(ctx)
	_ = l.http.Close()
}

// wait returns once no handler runs.
func (l *listener) wait() {
	l.calls.Lock()
	defer l.calls.Unlock()
	l.closed = true
}
