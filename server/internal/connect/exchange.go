package connect

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// streamEndTimeout is how long a client that is not reading may hold up the end of its stream.
const streamEndTimeout = time.Second

// An exchange can interrupt a stream's Send and Receive, which take no context. Unlike the ResponseController that it
// wraps, it is safe to use after the handler has returned.
type exchange struct {
	mu         sync.Mutex
	controller *http.ResponseController // nil once the handler has returned
	http1      http.Header              // of the reply; nil on HTTP/2

	// skipFlush leaves the message being sent in the writer's buffer, so that a burst of
	// small ones shares a write to the socket. Only the handler's goroutine uses it.
	skipFlush bool
}

type exchangeKey struct{}

func withExchange(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{controller: http.NewResponseController(w)}
		if r.ProtoMajor == 1 {
			x.http1 = w.Header()
		}
		defer func() {
			x.mu.Lock()
			defer x.mu.Unlock()
			x.controller = nil
		}()
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x)))
	})
}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (x *exchange) with(f func(*http.ResponseController) error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.controller != nil {
		_ = f(x.controller) // It fails only if the connection is gone, which has the same effect.
	}
}

// stopReceiving fails the Receive that is under way, and any later one.
func (x *exchange) stopReceiving() {
	x.with(func(c *http.ResponseController) error { return c.SetReadDeadline(time.Now().Add(-time.Second)) })
}

// closeConnectionAfterReply must be called, before anything is sent, if stopReceiving may have run after the request
// ended. On HTTP/1.1 such a late read deadline cancels the connection's context, which would fail every later request
// on it.
func (x *exchange) closeConnectionAfterReply() {
	if x.http1 != nil {
		x.http1.Set("Connection", "close")
	}
}

// stopSending fails the Send that is under way, and any later one.
func (x *exchange) stopSending() {
	x.with(func(c *http.ResponseController) error { return c.SetWriteDeadline(time.Now().Add(-time.Second)) })
}

// finishSending makes Send fail once delay and streamEndTimeout have passed.
func (x *exchange) finishSending(delay time.Duration) {
	x.with(func(c *http.ResponseController) error {
		return c.SetWriteDeadline(time.Now().Add(delay + streamEndTimeout))
	})
}
