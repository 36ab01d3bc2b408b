package connect

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	"connectrpc.com/grpchealth"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
)

const (
	maxHealthWatches = 1_000
	maxHealthBytes   = 1 << 10
)

// mountHealth serves gRPC's health checks, for the services and the broker as a whole, and plain ones.
func (p *Parts) mountHealth(mux *http.ServeMux, services []string) {
	path, checks := grpchealth.NewHandler(healthChecker{p, grpchealth.NewStaticChecker(services...)})
	// Health checks need no credentials. So their requests must be small, and watches have a limit separate from that
	// of other calls.
	mux.Handle(path, readFirst(checks))
	watches := &Limits{Calls: maxHealthWatches, Requests: &budget.Requests{Limit: maxHealthWatches * maxHealthBytes}}
	mux.Handle(path+"Watch", p.admit(watches, readFirst(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setDeadline(w, time.Time{})
		checks.ServeHTTP(w, r)
	}))))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "alive\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if why := p.Broker.NotReady(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
}

// readFirst takes in a whole request before it is served, so that none of it can pile up unread.
func readFirst(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxHealthBytes))
		if err != nil {
			refuse(w, r, errs.InvalidRequest.New("a health check is one request of at most %d bytes: %v", maxHealthBytes, err))
			return
		}
		r = r.WithContext(r.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

type healthChecker struct {
	parts    *Parts
	services grpchealth.Checker // refuses names that it does not know
}

func (h healthChecker) Check(ctx context.Context, req *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	res, err := h.services.Check(ctx, req)
	if err == nil && h.parts.Broker.NotReady() != "" {
		res = &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}
	}
	return res, err
}

// Watch checks the status every second, and when draining begins. Only a change is sent.
func (h healthChecker) Watch(ctx context.Context, _ *grpchealth.CheckRequest, check func()) (stop func(), _ error) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for draining := h.parts.Broker.Serving().Done(); ; check() {
			select {
			case <-time.After(time.Second):
			case <-draining:
				draining = nil
			case <-ctx.Done():
				return
			}
		}
	}()
	return stop, nil
}
