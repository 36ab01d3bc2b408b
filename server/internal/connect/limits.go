package connect

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
)

// Limits bound the calls and request bytes of all clients together. A call that would exceed one is refused at once.
type Limits struct {
	// Calls is how many may be under way, streams included.
	Calls    int64
	Requests *budget.Requests

	calls atomic.Int64
}

type refusalKey struct{}

// Refusing returns the context of a connection whose calls are all to fail with cause.
func Refusing(ctx context.Context, cause error) context.Context {
	return context.WithValue(ctx, refusalKey{}, cause)
}

// admit counts a request, and what is read of its body, against limits.
func (p *Parts) admit(l *Limits, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if cause, refused := r.Context().Value(refusalKey{}).(error); refused {
			w.Header().Set("Connection", "close")
			p.refuseAndCount(w, r, cause)
			return
		}
		defer l.calls.Add(-1)
		if l.calls.Add(1) > l.Calls {
			p.refuseAndCount(w, r, errs.Overloaded.New("the broker has %d calls and streams open, which is its limit; try again, or raise --max-streams", l.Calls))
			return
		}
		body := newMeteredBody(r, l)
		defer body.finish()
		r = r.WithContext(context.WithValue(r.Context(), bodyKey{}, body))
		r.Body = body
		next.ServeHTTP(w, r)
	})
}
