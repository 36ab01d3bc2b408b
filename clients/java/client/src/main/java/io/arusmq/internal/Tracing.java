package io.arusmq.internal;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.grpc.ClientInterceptor;
import io.grpc.Metadata;
import io.grpc.stub.MetadataUtils;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanBuilder;
import io.opentelemetry.api.trace.SpanContext;
import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Context;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Makes a client's spans, by OpenTelemetry's conventions. A client with tracing off has none. */
public final class Tracing {
  /** The attribute for a record's partition, as text. */
  public static final String PARTITION = "messaging.destination.partition.id";

  /** The attribute for a record's offset. */
  public static final String OFFSET = "messaging.arus.offset";

  /** The attribute for a member's group. */
  public static final String GROUP = "messaging.consumer.group.name";

  private final Tracer tracer;
  private final String clientId;

  /** The client's id may be empty. */
  public Tracing(OpenTelemetry telemetry, String clientId) {
    this.tracer = telemetry.getTracer("io.arusmq");
    this.clientId = clientId;
  }

  /** Describes the span of a record's sending, as a child of the current context. */
  public SpanBuilder send(String topic) {
    return messaging("send", "send", topic).setSpanKind(SpanKind.PRODUCER);
  }

  /** Describes the span of a request, which lasts until its reply. */
  public SpanBuilder request(String topic) {
    return messaging("request", "send", topic).setSpanKind(SpanKind.CLIENT);
  }

  /** Describes the span of a poll. The topic is empty if its records are of several. */
  public SpanBuilder poll(String topic) {
    return messaging("poll", "receive", topic).setSpanKind(SpanKind.CLIENT);
  }

  /** Describes the span of a record's handling. */
  public SpanBuilder process(String topic) {
    return messaging("process", "process", topic).setSpanKind(SpanKind.CONSUMER);
  }

  private SpanBuilder messaging(String operation, String type, String topic) {
    SpanBuilder span =
        tracer
            .spanBuilder(topic.isEmpty() ? operation : operation + " " + topic)
            .setAttribute("messaging.system", "arus")
            .setAttribute("messaging.operation.name", operation)
            .setAttribute("messaging.operation.type", type);
    if (!topic.isEmpty()) {
      span.setAttribute("messaging.destination.name", topic);
    }
    return clientId.isEmpty() ? span : span.setAttribute("messaging.client.id", clientId);
  }

  /** Starts the span of a unary call, with all its retries. */
  Span call(String fullMethodName) {
    return tracer
        .spanBuilder(fullMethodName)
        .setSpanKind(SpanKind.CLIENT)
        .setAttribute("rpc.system.name", "grpc")
        .setAttribute("rpc.method", fullMethodName)
        .startSpan();
  }

  /** Returns an interceptor that sends this span's context to the broker. */
  static ClientInterceptor propagating(Span span) {
    Metadata headers = new Metadata();
    TraceHeaders.W3C.inject(
        Context.root().with(span),
        headers,
        (unused, name, text) ->
            headers.put(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER), text));
    return MetadataUtils.newAttachHeadersInterceptor(headers);
  }

  /** Links a span to the one in a record's headers, if there is one. */
  public static SpanBuilder link(SpanBuilder span, List<Header> headers) {
    SpanContext other = TraceHeaders.spanOf(headers);
    return other.isValid() ? span.addLink(other) : span;
  }

  /** Ends a span, as an error if there is a failure. */
  public static void end(Span span, @Nullable Throwable failure) {
    if (failure != null) {
      span.setStatus(StatusCode.ERROR, failure.toString());
      span.setAttribute(
          "error.type",
          failure instanceof ArusException e ? e.reason().name() : failure.getClass().getName());
    }
    span.end();
  }
}
