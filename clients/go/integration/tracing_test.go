package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
)

func tracedClient(t *testing.T) (*arus.Client, trace.Tracer, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	client := configuredClient(t, arus.Config{Servers: []string{arustest.Start(t).Addr()}, TracerProvider: provider})
	return client, provider.Tracer("test"), spans
}

func describeSpan(s sdktrace.ReadOnlySpan) string {
	attributes := attribute.NewSet(s.Attributes()...)
	return fmt.Sprint(s.Name(), " ", s.SpanKind(), " ", attributes.Encoded(attribute.DefaultEncoder()))
}

func TestOneTraceJoinsASendAndItsHandlers(t *testing.T) {
	t.Parallel()
	for _, mode := range []arus.Mode{arus.Stream, arus.Queue} {
		client, tracer, spans := tracedClient(t)
		ctx, root := tracer.Start(bounded(t), "checkout")
		headers := []arus.Header{{Name: "mine"}, {Name: "spare"}}
		_, err := newProducer(t, client, arus.ProducerConfig{Topic: "t"}).SendSync(ctx, &arus.Record{Headers: headers[:1]})
		check(t, err)
		wantEqual(t, []string{headers[1].Name}, "spare")

		inside, config := new(collector[trace.SpanID]), member()
		config.Mode = mode
		newConsumer(t, client, config, func(ctx context.Context, r *arus.Record) error {
			inside.add(trace.SpanContextFromContext(ctx).SpanID())
			if r.Attempt == 1 {
				return arus.RetryAfter(errors.New("not yet"), 0)
			}
			return nil
		})
		eventually(t, "three spans have ended", func() bool { return len(spans.Ended()) == 3 })
		send, failed, done := spans.Ended()[0], spans.Ended()[1], spans.Ended()[2]
		wantEqual(t, []string{describeSpan(send), describeSpan(done)},
			"send t producer messaging.arus.offset=0,messaging.destination.name=t,messaging.destination.partition.id=0,"+
				"messaging.operation.name=send,messaging.operation.type=send,messaging.system=arus",
			"process t consumer messaging.arus.offset=0,messaging.consumer.group.name=g,messaging.destination.name=t,messaging.destination.partition.id=0,"+
				"messaging.operation.name=process,messaging.operation.type=process,messaging.system=arus")
		sender := send.SpanContext().SpanID()
		wantEqual(t, []trace.SpanID{send.Parent().SpanID(), done.Parent().SpanID(), done.Links()[0].SpanContext.SpanID()}, root.SpanContext().SpanID(), sender, sender)
		wantEqual(t, []trace.TraceID{done.SpanContext().TraceID()}, root.SpanContext().TraceID())
		wantEqual(t, inside.all(), failed.SpanContext().SpanID(), done.SpanContext().SpanID())
		wantEqual(t, []sdktrace.Status{failed.Status(), done.Status()}, sdktrace.Status{Code: codes.Error, Description: "not yet"}, sdktrace.Status{})
	}
}

func TestARecordKeepsItsOwnTraceparent(t *testing.T) {
	t.Parallel()
	const own = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	client, _, spans := tracedClient(t)
	r := &arus.Record{Headers: []arus.Header{{Name: "traceparent", Value: []byte(own)}}}
	_, err := newProducer(t, client, arus.ProducerConfig{Topic: "t"}).SendSync(bounded(t), r)
	check(t, err)
	stored := readAll(t, client, "t")[0].Headers
	wantEqual(t, []string{fmt.Sprintf("%s", stored), spans.Ended()[0].Links()[0].SpanContext.SpanID().String()}, "[{traceparent "+own+"}]", "b7ad6b7169203331")
}

func TestFailedSendsEndTheirSpansAndAreStillReported(t *testing.T) {
	t.Parallel()
	client, _, spans := tracedClient(t)
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t", Mandatory: true})
	wantError(t, p.SendTo(ctx, 9, numbered(0), nil), arus.ErrPartitionNotFound, false)
	check(t, p.Send(ctx, numbered(1), nil))
	wantError(t, p.Flush(ctx), arus.ErrUnroutable, false)
	var kinds []string
	for _, s := range spans.Ended() {
		attributes := attribute.NewSet(s.Attributes()...)
		kind, _ := attributes.Value("error.type")
		kinds = append(kinds, kind.AsString())
	}
	wantEqual(t, kinds, "PARTITION_NOT_FOUND", "UNROUTABLE")
}
