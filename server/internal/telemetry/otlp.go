package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

const complaintInterval = 5 * time.Minute

// otlpSetting returns the environment variable OTEL_EXPORTER_OTLP_METRICS_<name>, or else OTEL_EXPORTER_OTLP_<name>.
func otlpSetting(name string) string {
	return cmp.Or(variable("OTEL_EXPORTER_OTLP_METRICS_"+name), variable("OTEL_EXPORTER_OTLP_"+name))
}

func variable(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// otlpWanted reports whether the environment explicitly asks for OTLP. That departs from OpenTelemetry's default, which
// is to export to localhost without being asked.
func otlpWanted() bool {
	exporters := strings.ToLower(variable("OTEL_METRICS_EXPORTER"))
	return !strings.EqualFold(variable("OTEL_SDK_DISABLED"), "true") &&
		(strings.Contains(exporters, "otlp") || exporters == "" && otlpSetting("ENDPOINT") != "")
}

// newOTLP chooses an exporter, which reads the other variables itself.
func newOTLP(logger *slog.Logger) (exporter sdk.Exporter, err error) {
	if endpoint := otlpSetting("ENDPOINT"); endpoint != "" { // Given a bad endpoint, the exporter would fall back to localhost.
		if u, err := url.Parse(endpoint); err != nil || u.Host == "" && u.Scheme != "unix" {
			return nil, errors.New("OTEL_EXPORTER_OTLP_ENDPOINT, or its form for metrics, must be a URL such as http://collector:4318")
		}
	}
	switch protocol := strings.ToLower(otlpSetting("PROTOCOL")); protocol {
	case "", "http/protobuf":
		exporter, err = otlpmetrichttp.New(context.Background())
	case "grpc":
		exporter, err = otlpmetricgrpc.New(context.Background())
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL, or its form for metrics, must be http/protobuf or grpc, not %.40q", protocol)
	}
	if err != nil {
		return nil, fmt.Errorf("setting up OTLP from the OTEL_* variables: %s", redact(err))
	}
	return &loggingExporter{Exporter: exporter, logger: logger}, nil
}

// A loggingExporter logs its failures instead of returning them, because the SDK would pass them to the program's
// global error handler.
type loggingExporter struct {
	sdk.Exporter
	logger *slog.Logger

	mu         sync.Mutex
	complained time.Time
}

func (e *loggingExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	err := e.Exporter.Export(ctx, metrics)
	if err == nil || errors.Is(ctx.Err(), context.Canceled) { // Stop cancels a running export before it makes the last one.
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.complained) > complaintInterval {
		e.complained = time.Now()
		e.logger.Warn("metrics cannot be exported through OTLP", "error", redact(err))
	}
	return nil
}

var userInfo = regexp.MustCompile(`//[^/\s]*@`)

// redact returns the start of an error's text without credentials. Credentials might be in the endpoint, or in the
// receiver's answer, which may quote a header.
func redact(err error) string {
	text := userInfo.ReplaceAllString(err.Error(), "//")
	for header := range strings.SplitSeq(otlpSetting("HEADERS"), ",") {
		_, escaped, _ := strings.Cut(header, "=")
		value, _ := url.PathUnescape(escaped) // A malformed header is not sent, so no answer can quote it.
		for word := range strings.FieldsSeq(value) {
			text = strings.ReplaceAll(text, word, "…")
		}
	}
	return fmt.Sprintf("%.500s", text)
}
