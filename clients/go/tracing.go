package arus

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"
)

const (
	traceparentHeader = "traceparent"
	offsetAttribute   = attribute.Key("messaging.arus.offset")
)

var (
	messagingSystem = semconv.MessagingSystemKey.String("arus")
	errPanicked     = errors.New("the handler panicked")
)

// newTracer returns nil if there is no provider, which turns tracing off.
func newTracer(provider trace.TracerProvider) trace.Tracer {
	if provider == nil {
		return nil
	}
	return provider.Tracer("github.com/arusmq/arus/clients/go", trace.WithSchemaURL(semconv.SchemaURL))
}

// sendTraced sends a copy of r that carries a new span, which ends when the record is stored or has failed. r itself
// must not escape, or every Send would allocate it, traced or not.
func (p *Producer) sendTraced(ctx context.Context, tx *Transaction, partition int32, r *Record, done Callback) error {
	topic, traced := cmp.Or(r.Topic, p.cfg.Topic), *r
	ctx, span := p.client.tracer.Start(ctx, "send "+topic, trace.WithSpanKind(trace.SpanKindProducer), linkTo(spanContextOf(&traced)),
		trace.WithAttributes(messagingSystem, semconv.MessagingOperationTypeSend, semconv.MessagingOperationName("send"),
			semconv.MessagingDestinationName(topic)))
	if carrier := (headerCarrier{&traced}); carrier.find(traceparentHeader) < 0 {
		traced.Headers = slices.Clone(r.Headers)
		propagation.TraceContext{}.Inject(ctx, carrier)
	}
	if !span.IsRecording() {
		defer span.End()
		return p.enqueue(ctx, tx, partition, &traced, recordInfo{done: done})
	}
	err := p.enqueue(ctx, tx, partition, &traced, recordInfo{traced: true, unreported: done == nil, done: func(receipt Receipt, err error) {
		if err == nil {
			span.SetAttributes(partitionAttribute(receipt.Partition), offsetAttribute.Int64(receipt.Offset))
		}
		endSpan(span, err)
		if done != nil {
			done(receipt, err)
		}
	}})
	if err != nil {
		endSpan(span, err)
	}
	return err
}

// requestTraced sends a copy of r that carries a new span, which ends with the reply or the error.
func (c *Client) requestTraced(ctx context.Context, r *Record) (*Record, error) {
	traced := *r
	ctx, span := c.tracer.Start(ctx, "request "+r.Topic, trace.WithSpanKind(trace.SpanKindClient), linkTo(spanContextOf(r)),
		trace.WithAttributes(messagingSystem, semconv.MessagingOperationTypeSend, semconv.MessagingOperationName("request"),
			semconv.MessagingDestinationName(r.Topic)))
	if carrier := (headerCarrier{&traced}); carrier.find(traceparentHeader) < 0 {
		traced.Headers = slices.Clone(r.Headers)
		propagation.TraceContext{}.Inject(ctx, carrier)
	}
	reply, err := c.request(ctx, &traced)
	endSpan(span, err)
	return reply, err
}

// traceHandler runs each call of handler in a span, which is a child of the span that sent the record.
func traceHandler(tracer trace.Tracer, group string, handler ExactlyOnceHandler) ExactlyOnceHandler {
	return func(ctx context.Context, r *Record, out *Output) error {
		sender := spanContextOf(r)
		ctx, span := tracer.Start(trace.ContextWithRemoteSpanContext(ctx, sender), "process "+r.Topic,
			trace.WithSpanKind(trace.SpanKindConsumer), linkTo(sender),
			trace.WithAttributes(messagingSystem, semconv.MessagingOperationTypeProcess, semconv.MessagingOperationName("process"),
				semconv.MessagingDestinationName(r.Topic), semconv.MessagingConsumerGroupName(group),
				partitionAttribute(r.Partition), offsetAttribute.Int64(r.Offset)))
		failure := errPanicked
		defer func() { endSpan(span, failure) }()
		err := handler(ctx, r, out)
		failure = err
		if err != nil && asHandlerError(err).stop {
			failure = asHandlerError(err).err
		}
		return err
	}
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		kind := semconv.ErrorTypeOther
		if e, ok := errors.AsType[*Error](err); ok {
			kind = semconv.ErrorTypeKey.String(string(e.Reason))
		}
		span.SetAttributes(kind)
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

func partitionAttribute(partition int32) attribute.KeyValue {
	return semconv.MessagingDestinationPartitionID(strconv.Itoa(int(partition)))
}

// spanContextOf returns the context in r's headers, which is not valid if they have none.
func spanContextOf(r *Record) trace.SpanContext {
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), headerCarrier{r}))
}

func linkTo(other trace.SpanContext) trace.SpanStartOption {
	if !other.IsValid() {
		return trace.WithLinks()
	}
	return trace.WithLinks(trace.Link{SpanContext: other})
}

// A headerCarrier shows a record's headers to a propagator.
type headerCarrier struct{ *Record }

func (c headerCarrier) find(name string) int {
	return slices.IndexFunc(c.Headers, func(h Header) bool { return h.Name == name })
}

func (c headerCarrier) Get(name string) string {
	if i := c.find(name); i >= 0 {
		return string(c.Headers[i].Value)
	}
	return ""
}

func (c headerCarrier) Set(name, value string) {
	if i := c.find(name); i >= 0 {
		c.Headers[i] = Header{Name: name, Value: []byte(value)}
	} else {
		c.Headers = append(c.Headers, Header{Name: name, Value: []byte(value)})
	}
}

func (c headerCarrier) Keys() (names []string) {
	for _, h := range c.Headers {
		names = append(names, h.Name)
	}
	return names
}
