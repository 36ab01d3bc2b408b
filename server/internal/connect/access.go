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
		w.Header().Set("Connection", "close") // Only a new one can bring a renewed certificate.
	}
	if r.ProtoMajor == 2 {
		_ = r.Body.Close() // What else comes is dropped, and not kept for a reader.
	}
	_ = refusals.Write(w, r, errs.ToConnect(err)) // The client may have gone.
}

// unauthenticatedTimeout is how long a request may take unless its caller has some grant.
const unauthenticatedTimeout = 20 * time.Second

func setDeadline(w http.ResponseWriter, deadline time.Time) {
	c := http.NewResponseController(w)
	_, _ = c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline) // They fail only if the connection is gone.
}

// withUnauthenticatedTimeout keeps a stranger from holding a request open, by not sending its body or not taking the reply.
func withUnauthenticatedTimeout(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setDeadline(w, time.Now().Add(unauthenticatedTimeout))
		if r.ProtoMajor == 2 { // As in refuse. The reply may be stuck after its handler has returned.
			defer r.Body.Close()
			if r.Method != http.MethodPost {
				_ = r.Body.Close()
			}
		}
		next.ServeHTTP(w, r)
	})
}

// authenticate names a request's caller, and turns it away unread if check fails.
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

// authorize holds each message of a call to its rule, and ends a call that could last when its
// caller's credentials do. Any other finishes once its request is in, so that its outcome is known.
func authorize(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		guarded := guardedStream{ServerStream: stream, caller: auth.CallerOf(ctx), rule: rules[spec.Procedure]}
		if guarded.rule == nil {
			return errs.Forbidden.New("no rule says who may call %s", spec.Procedure)
		}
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

type guardedStream struct {
	connect.ServerStream
	caller   *auth.Caller
	rule     rule
	received func() // if set, is called once the only message is in
}

func (s guardedStream) Receive(request any) error {
	err := s.ServerStream.Receive(request)
	if s.received != nil {
		s.received()
	}
	if err = cmp.Or(s.caller.Check(), err); err != nil { // A message may come long after the headers that were judged.
		return err
	}
	return s.rule(s.caller, request)
}
