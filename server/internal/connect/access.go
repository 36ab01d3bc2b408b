package connect

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/auth"
)

var refusals = connecthttp.NewErrorWriter()

// refuse answers a request that no handler will see, in the form that its protocol has.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	if errors.Is(err, errs.Unauthenticated) || errors.Is(err, errs.TokenExpired) {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if errors.Is(err, errs.TokenExpired) && r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		w.Header().Set("Connection", "close") // Only a new connection can present a renewed certificate.
	}
	if r.ProtoMajor == 2 {
		_ = r.Body.Close() // Discard the rest of the body instead of buffering it.
	}
	_ = refusals.Write(w, r, errs.ToConnect(err)) // The client may have gone.
}

// refuseAndCount refuses a request, and counts it.
func (p *Parts) refuseAndCount(w http.ResponseWriter, r *http.Request, err error) {
	p.Logger.Debug("a request is refused", "from", r.RemoteAddr, "error", err)
	p.Meter.CallFailed(errs.From(err).Reason)
	refuse(w, r, err)
}

// unauthenticatedTimeout is how long a request may take unless its caller has some grant.
const unauthenticatedTimeout = 20 * time.Second

func setDeadline(w http.ResponseWriter, deadline time.Time) {
	c := http.NewResponseController(w)
	_, _ = c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline) // They fail only if the connection is gone.
}

// withUnauthenticatedTimeout sets a deadline on every request, which authenticate lifts. Without it, an
// unauthenticated caller could hold a request open by not sending its body or not reading the reply.
func withUnauthenticatedTimeout(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setDeadline(w, time.Now().Add(unauthenticatedTimeout))
		// Close the body as refuse does, because the reply may be stuck after its handler has returned.
		if r.ProtoMajor == 2 {
			defer r.Body.Close()
			if r.Method != http.MethodPost {
				_ = r.Body.Close()
			}
		}
		next.ServeHTTP(w, r)
	})
}

// authenticate identifies a request's caller. If that or check fails, it refuses the request without reading its body.
func (p *Parts) authenticate(check func(*auth.Caller) error, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := p.Access.Authenticate(r)
		if err == nil {
			err = check(caller)
		}
		if err != nil {
			p.refuseAndCount(w, r, err)
			return
		}
		setDeadline(w, time.Time{})
		next.ServeHTTP(w, r.WithContext(auth.With(r.Context(), caller)))
	})
}

// endOnExpiry ends a stream or a Fetch when its caller's credentials expire. Any other call runs to its end once its
// request has arrived, so that its outcome is known.
func endOnExpiry(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		guarded := guardedStream{ServerStream: stream, caller: auth.CallerOf(ctx)}
		valid, release := guarded.caller.While(ctx)
		defer release()
		stop := context.AfterFunc(valid, func() {
			if credentialsExpired(valid) {
				exchangeOf(ctx).stopReceiving()
			}
		})
		defer stop()
		if spec.StreamType != connect.StreamTypeBidi {
			guarded.received = func() {
				if !stop() {
					exchangeOf(ctx).closeConnectionAfterReply()
				}
			}
		}
		if spec.StreamType == connect.StreamTypeUnary && spec.Procedure != arusv1connect.BrokerServiceFetchProcedure {
			return next(ctx, spec, guarded)
		}
		err := next(valid, spec, guarded)
		if err != nil && credentialsExpired(valid) {
			return context.Cause(valid)
		}
		return err
	}
}

func credentialsExpired(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), errs.TokenExpired)
}

// A guardedStream fails a Receive once its caller's credentials have expired.
type guardedStream struct {
	connect.ServerStream
	caller   *auth.Caller
	received func() // if set, is called once the only message is in
}

func (s guardedStream) Receive(request any) error {
	err := s.ServerStream.Receive(request)
	if s.received != nil {
		s.received()
	}
	// Check the credentials again, because a message may arrive long after the headers.
	return cmp.Or(s.caller.Check(), err)
}
