// Package telemetry owns a broker's metrics, and exports them to Prometheus and OTLP receivers. It reads from cluster
// and the group coordinator, and changes nothing in them. It sets none of OpenTelemetry's globals, so a program may
// have several brokers, and telemetry of its own.
package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/runtime"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/arusmq/arus/internal/version"
)

const (
	flushTimeout = 3 * time.Second
	maxScrapes   = 16 // at one time
)

// Metrics are one broker's metrics. As an http.Handler they serve Prometheus scrapes.
type Metrics struct {
	http.Handler
	provider *sdk.MeterProvider
	detail   *detail
	observer atomic.Pointer[observer]
}

// Start enables detailed metrics on a meter, which must not be in use yet. It begins to export through OTLP if the
// standard variables ask for that.
func Start(meter *Meter, nodeID uint64, logger *slog.Logger) (*Metrics, error) {
	registry := prometheus.NewRegistry()
	scraped, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	options := []sdk.Option{
		sdk.WithReader(scraped),
		sdk.WithResource(identify(nodeID, logger)),
		sdk.WithExemplarFilter(exemplar.AlwaysOffFilter),
		// The SDK's limit on series is turned off, because past it a gauge would keep only the last value. figures.add
		// applies a limit instead.
		sdk.WithCardinalityLimit(0),
	}
	if otlpWanted() {
		exporter, err := newOTLP(logger)
		if err != nil {
			return nil, err
		}
		options = append(options, sdk.WithReader(sdk.NewPeriodicReader(exporter)))
	}
	m := &Metrics{provider: sdk.NewMeterProvider(options...)}
	m.Handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn), MaxRequestsInFlight: maxScrapes,
	})
	own := m.provider.Meter("github.com/arusmq/arus/server")
	m.detail, err = newDetail(own)
	if err = errors.Join(err, m.register(own), runtime.Start(runtime.WithMeterProvider(m.provider))); err != nil {
		m.Stop(context.Background())
		return nil, err
	}
	meter.detail = m.detail
	return m, nil
}

// identify returns the OpenTelemetry resource that names this broker. OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES
// override its attributes.
func identify(nodeID uint64, logger *slog.Logger) *resource.Resource {
	who, err := resource.New(context.Background(), resource.WithAttributes(
		semconv.ServiceName("arus"), semconv.ServiceVersion(version.String()), semconv.ServiceInstanceID(strconv.FormatUint(nodeID, 10)),
	), resource.WithFromEnv())
	if err != nil {
		logger.Warn("some of OTEL_RESOURCE_ATTRIBUTES is left out; write it as key=value,key=value")
	}
	return who
}

// register makes an instrument of each quantity, and has each collection read them.
func (m *Metrics) register(with metric.Meter) (err error) {
	instruments := map[*quantity]metric.Float64Observable{}
	var all []metric.Observable
	for _, q := range quantities {
		unit, help := metric.WithUnit(q.unit), metric.WithDescription(q.help)
		if q.kind == counter {
			instruments[q], err = with.Float64ObservableCounter(q.name, unit, help)
		} else {
			instruments[q], err = with.Float64ObservableGauge(q.name, unit, help)
		}
		if err != nil {
			return err
		}
		all = append(all, instruments[q])
	}
	_, err = with.RegisterCallback(func(ctx context.Context, to metric.Observer) error {
		o := m.observer.Load()
		if o == nil {
			return nil
		}
		for _, f := range []*figures{o.recentSurvey(ctx), o.local()} {
			for s, value := range f.values {
				to.ObserveFloat64(instruments[s.quantity], value, metric.WithAttributes(s.attributes()...))
			}
		}
		return nil
	}, all...)
	return err
}

// Observe makes every later collection read b's metrics. Call it once the broker has started.
func (m *Metrics) Observe(b Broker) { m.observer.Store(&observer{Broker: b, detail: m.detail}) }

// Stop makes a last export, if that can be done soon. The broker's node must still be open.
func (m *Metrics) Stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	_ = m.provider.Shutdown(ctx) // The exporter has logged its failure, or time ran out.
}
