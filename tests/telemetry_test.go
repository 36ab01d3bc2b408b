package tests

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	commonv1 "go.opentelemetry.io/proto/otlp/common/v1"
	metricsv1 "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testtool"
)

// A receiver takes OTLP over HTTP. It keeps every span, and the latest metrics.
type receiver struct {
	url string

	mu      sync.Mutex
	spans   map[string]*tracev1.Span // by name
	metrics *metricsv1.MetricsData
}

func newReceiver(t *testing.T) *receiver {
	r, mux := &receiver{spans: map[string]*tracev1.Span{}}, http.NewServeMux()
	decode := func(req *http.Request, into proto.Message) { // These messages are the same on the wire as the requests.
		if body, err := io.ReadAll(req.Body); err == nil && proto.Unmarshal(body, into) != nil {
			t.Errorf("the body of %s is not OTLP", req.URL)
		}
	}
	mux.HandleFunc("POST /v1/metrics", func(_ http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.metrics = new(metricsv1.MetricsData)
		decode(req, r.metrics)
	})
	mux.HandleFunc("POST /v1/traces", func(_ http.ResponseWriter, req *http.Request) {
		traces := new(tracev1.TracesData)
		decode(req, traces)
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, source := range traces.GetResourceSpans() {
			for _, scope := range source.GetScopeSpans() {
				for _, span := range scope.GetSpans() {
					r.spans[span.GetName()] = span
				}
			}
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *receiver) span(t *testing.T, name string) (span *tracev1.Span) {
	t.Helper()
	eventually(t, "the receiver has the span "+name, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		span = r.spans[name]
		return span != nil
	})
	return span
}

// gauge returns the latest value for a group and a topic, or -1.
func (r *receiver) gauge(name, group, topic string) float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, source := range r.metrics.GetResourceMetrics() {
		for _, scope := range source.GetScopeMetrics() {
			for _, m := range scope.GetMetrics() {
				for _, point := range m.GetGauge().GetDataPoints() {
					if m.GetName() == name && attributeOf(point.GetAttributes(), "messaging.consumer.group.name") == group &&
						attributeOf(point.GetAttributes(), "messaging.destination.name") == topic {
						return point.GetAsDouble()
					}
				}
			}
		}
	}
	return -1
}

func attributeOf(attributes []*commonv1.KeyValue, key string) string {
	for _, a := range attributes {
		if a.GetKey() == key {
			return a.GetValue().GetStringValue()
		}
	}
	return ""
}

func TestTheLagMetricFollowsABacklog(t *testing.T) {
	t.Parallel()
	r, b := newReceiver(t), planBroker(t)
	b.Env = append(b.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+r.url, "OTEL_METRIC_EXPORT_INTERVAL=100")
	b.Start()
	age := func() float64 { return r.gauge("arus.group.lag.age", "billing", "orders") }
	awaitLag := func(want float64) {
		t.Helper()
		eventually(t, fmt.Sprint("the lag is ", want), func() bool { return r.gauge("arus.group.lag.records", "billing", "orders") == want })
	}
	b.run("topic", "create", "orders")
	member := b.stub().join("billing", "orders")
	awaitLag(0)

	b.produce(numbers(0, 100), "orders")
	awaitLag(100)
	eventually(t, "the oldest record has waited for a second", func() bool { return age() > 1 })
	b.produce(numbers(100, 250), "orders")
	awaitLag(250)
	equal(t, "whether the age is still that of the first records", age() > 1, true)

	_, epoch := member.receive(250)
	equal(t, "refusal", member.commit(epoch, 200), nil)
	awaitLag(50)
	equal(t, "refusal", member.commit(epoch, 250), nil)
	awaitLag(0)
	equal(t, "age with no lag", age(), 0)
}

func TestOneTraceJoinsAJavaProducerAndAGoConsumer(t *testing.T) {
	t.Parallel()
	testtool.Need(t, testtool.Java)
	r, b := newReceiver(t), newBroker(t)
	b.run("topic", "create", "orders")
	java := exec.Command("../bin/java-program", "trace-send", b.Addr, "orders", r.url)
	java.Env = testbroker.Environment(t, b.Addr)
	traceID := strings.TrimSpace(start(t, java).Succeeds())

	ctx := t.Context()
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(r.url+"/v1/traces"))
	check(t, err)
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	defer func() { check(t, provider.Shutdown(ctx)) }()
	client, err := arus.NewClient(arus.Config{Servers: []string{b.Addr}, TracerProvider: provider})
	check(t, err)
	defer client.Close()
	consumer, err := client.NewConsumer(ctx, arus.ConsumerConfig{Group: "billing", Topics: []string{"orders"}}, func(ctx context.Context, _ *arus.Record) error {
		_, span := provider.Tracer("test").Start(ctx, "charge")
		span.End()
		return nil
	})
	check(t, err)
	defer func() { check(t, consumer.Close(ctx)) }()

	var parent *tracev1.Span
	for _, name := range []string{"checkout", "send orders", "process orders", "charge"} { // The first two are Java's.
		span := r.span(t, name)
		equal(t, "trace of "+name, hex.EncodeToString(span.GetTraceId()), traceID)
		equal(t, "parent of "+name, hex.EncodeToString(span.GetParentSpanId()), hex.EncodeToString(parent.GetSpanId()))
		parent = span
	}
	send, process := r.span(t, "send orders"), r.span(t, "process orders")
	equal(t, "kind of the send", send.GetKind(), tracev1.Span_SPAN_KIND_PRODUCER)
	equal(t, "kind of the processing", process.GetKind(), tracev1.Span_SPAN_KIND_CONSUMER)
	equal(t, "links", len(process.GetLinks()), 1)
	equal(t, "link", hex.EncodeToString(process.GetLinks()[0].GetSpanId()), hex.EncodeToString(send.GetSpanId()))
	for _, span := range []*tracev1.Span{send, process} {
		equal(t, "system of "+span.GetName(), attributeOf(span.GetAttributes(), "messaging.system"), "arus")
	}
}
