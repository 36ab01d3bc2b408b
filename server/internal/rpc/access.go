package rpc

import (
	"context"
	"errors"
	"net/http"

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
	_ = refusals.Write(w, r, errs.ToConnect(err)) // The client may have gone.
}

// authenticate names a request's caller, and turns it away unread if check fails.
func (p *Parts) authenticate(check func(*auth.Caller) error, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := p.Access.Authenticate(r)
		if err == nil {
			err = check(caller)
		}
		if err != nil {
			p.Logger.Debug("a request is refused", "from", r.RemoteAddr, "error", err)
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(auth.With(r.Context(), caller)))
	})
}

// authorize holds each message of a call to its rule, and ends a call that could
// last when its caller's credentials do. Others finish, so that their outcome is known.
func authorize(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		guarded := guardedStream{stream, auth.CallerOf(ctx), rules[spec.Procedure]}
		switch {
		case guarded.rule == nil:
			return errs.Forbidden.New("no rule says who may call %s", spec.Procedure)
		case spec.StreamType == connect.StreamTypeUnary && spec.Procedure != arusv1connect.BrokerServiceFetchProcedure:
			return next(ctx, spec, guarded)
		}
		valid, release := guarded.caller.While(ctx)
		defer release()
		defer context.AfterFunc(valid, func() {
			if lapsed(valid) {
				exchangeOf(ctx).stopReceiving()
			}
		})()
		err := next(valid, spec, guarded)
		if err != nil && lapsed(valid) {
			return context.Cause(valid)
		}
		return err
	}
}

func lapsed(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errs.TokenExpired) }

type guardedStream struct {
	connect.ServerStream
	caller *auth.Caller
	rule   rule
}

func (s guardedStream) Receive(request any) error {
	if err := s.ServerStream.Receive(request); err != nil {
		return err
	}
	return s.rule(s.caller, request)
}
