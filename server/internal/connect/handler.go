// Package connect serves the broker's API over Connect, gRPC and gRPC-Web. It owns the HTTP middleware: who the caller
// is, and the bounds on calls and their memory. A handler decodes its request, calls one operation of package broker,
// which checks the caller's grants, and encodes the result.
package connect

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net/http"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect/v2"

	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/telemetry"
)

// Parts are the components that the handlers call.
type Parts struct {
	Broker  *broker.Broker
	Access  *auth.Authority
	Limits  *Limits
	Replies *budget.Replies
	Meter   *telemetry.Meter
	// Metrics and Profiles serve /metrics and /debug/pprof/, and Console serves / and /console/. Each may be nil.
	Metrics, Profiles, Console http.Handler
	Logger                     *slog.Logger
}

// brokerService serves BrokerService.
type brokerService struct {
	broker *broker.Broker
	meter  *telemetry.Meter
}

// NewHandler returns the handler of every call, health and reflection included.
// Only health checks and the console's own files are open to all.
func NewHandler(parts Parts) http.Handler {
	server := connect.NewServer(parts.translateErrors, endOnExpiry, meter)
	arusv1connect.RegisterBrokerServiceHandler(server, brokerService{parts.Broker, parts.Meter})
	arusv1connect.RegisterAdminServiceHandler(server, adminService{parts.Broker})
	services := []string{arusv1connect.BrokerServiceName, arusv1connect.AdminServiceName, grpchealth.HealthV1ServiceName}
	grpcreflect.Register(server, grpcreflect.WithNamer(grpcreflect.NamerFunc(func() []string { return services })))

	calls := http.NewServeMux()
	connecthttp.Mount(calls, server,
		connecthttp.WithCodecs(smallBufferCodec{borrowingCodec{wire.BinaryRequests()}, parts.Replies}, smallBufferCodec{wire.JSON(), parts.Replies}),
		connecthttp.WithReadMaxBytes(wire.MaxMessageBytes),
		// Gzip is accepted, but never used for replies: it would cost most of the speed.
		connecthttp.WithCompressMinBytes(math.MaxInt),
	)
	mux := http.NewServeMux()
	equipped := withExchange(parts.withClaim(withSendfile(parts.withPacing(calls))))
	mux.Handle("/", parts.authenticate((*auth.Caller).OnAnything, parts.admit(parts.Limits, equipped)))
	parts.mountHealth(mux, services)
	parts.mountPages(mux)
	return mux
}

func (p *Parts) mountPages(mux *http.ServeMux) {
	onCluster := func(actions auth.Actions, page http.Handler) http.Handler {
		return p.authenticate(func(c *auth.Caller) error { return c.OnCluster(actions) }, page)
	}
	if p.Metrics != nil {
		mux.Handle("GET /metrics", onCluster(auth.Any, p.Metrics))
	}
	if p.Profiles != nil {
		mux.Handle("/debug/pprof/", onCluster(auth.Admin, p.Profiles))
	}
	if p.Console != nil {
		mux.Handle("GET /{$}", p.Console)
		mux.Handle("GET /console/", p.Console)
	}
}

// translateErrors converts a call's error to a Connect error with a reason from the error catalogue. An unknown error
// is logged and reported as Internal.
func (p *Parts) translateErrors(next connect.ServerFunc) connect.ServerFunc {
	return func(ctx context.Context, spec connect.Spec, stream connect.ServerStream) error {
		err := next(ctx, spec, stream)
		if ours, ok := errors.AsType[*errs.Error](err); ok {
			p.Meter.CallFailed(ours.Reason)
			return errs.ToConnect(err)
		}
		if _, transport := errors.AsType[*connect.Error](err); err == nil || transport || ctx.Err() != nil {
			return err
		}
		p.Meter.CallFailed(errs.Internal)
		p.Logger.Error("a call failed", "call", spec.Procedure, "error", err)
		return errs.ToConnect(errs.Internal.New("the broker failed to serve the call; its log has the cause"))
	}
}
