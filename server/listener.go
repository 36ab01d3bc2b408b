package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/connect"
)

const (
	maxStreams        = 250 // on one connection
	streamBufferBytes = 2 << 20
	// closeTimeout is how long calls get to finish, and ended streams to be read, when the broker stops.
	closeTimeout   = 2 * time.Second
	maxHeaderBytes = 64 << 10
	idleTimeout    = 5 * time.Minute // for HTTP/1.1, which has no pings
)

// A listener serves HTTP/1.1 and HTTP/2 on one socket, with TLS or without.
type listener struct {
	socket net.Listener
	http   *http.Server
	// calls is read-locked by each call. Closing locks it, to wait for the last of them.
	calls  sync.RWMutex
	closed bool

	connections *connectionLimit
}

func newListener(socket net.Listener, connections *connectionLimit, logger *slog.Logger, handler http.Handler) *listener {
	l := &listener{socket: socket, connections: connections}
	l.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			l.calls.RLock()
			defer l.calls.RUnlock()
			if !l.closed {
				handler.ServeHTTP(w, r)
			}
		}),
		BaseContext:                  l.begin,
		ConnContext:                  l.admit,
		ConnState:                    l.follow,
		DisableGeneralOptionsHandler: true, // It would answer with no deadline.
		MaxHeaderBytes:               maxHeaderBytes,
		Protocols:                    new(http.Protocols),
		ReadHeaderTimeout:            30 * time.Second,
		ErrorLog:                     slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:      maxStreams,
			MaxReadFrameSize:          budget.FrameBytes,
			MaxReceiveBufferPerStream: streamBufferBytes,
			// With any less, streams that are not being read could stall the others of their connection.
			MaxReceiveBufferPerConnection: (maxStreams + 1) * streamBufferBytes,
			// A client that disappears without closing its connection is detected within the sum of these two.
			SendPingTimeout: 5 * time.Second,
			PingTimeout:     15 * time.Second,
		},
	}
	l.http.Protocols.SetHTTP1(true)
	l.http.Protocols.SetHTTP2(true)
	l.http.Protocols.SetUnencryptedHTTP2(true)
	return l
}

// begin sets the idle timeout after HTTP/2 has copied its settings, so that only HTTP/1.1 has one. net/http restarts
// the idle timer when an HTTP/2 connection dies during a call. The timer would keep that connection's buffers alive
// until it fired, outside every memory limit.
func (l *listener) begin(net.Listener) context.Context {
	l.http.IdleTimeout = idleTimeout
	return context.Background()
}

// admit counts a new connection. If it is over the limit, all its calls are refused and it is soon closed.
func (l *listener) admit(ctx context.Context, conn net.Conn) context.Context {
	ctx = budget.WithConn(ctx, conn)
	excess := l.connections.add()
	if excess <= 0 {
		return ctx
	}
	time.AfterFunc(graceOver(excess), func() { _ = conn.Close() })
	return connect.Refusing(ctx, l.connections.refusal())
}

func (l *listener) follow(_ net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		l.connections.remove()
	}
}

func (l *listener) serve() error { return l.http.Serve(l.socket) }

// close gives calls until ctx ends, and then ends their connections.
func (l *listener) close(ctx context.Context) {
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
