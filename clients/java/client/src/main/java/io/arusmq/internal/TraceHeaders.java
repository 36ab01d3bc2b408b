package io.arusmq.internal;

import io.arusmq.Header;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanContext;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.propagation.TextMapGetter;
import io.opentelemetry.context.propagation.TextMapPropagator;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A trace's context as a record's headers. It is always W3C's, whatever propagators the application
 * has, since a record's readers may be in any language.
 */
public final class TraceHeaders {
  static final TextMapPropagator W3C = W3CTraceContextPropagator.getInstance();

  private static final TextMapGetter<List<Header>> GETTER =
      (headers, name) -> headers == null ? null : first(headers, name);

  private TraceHeaders() {}

  /** Returns the context that the headers carry, or the root if they have no valid one. */
  public static Context extract(List<Header> headers) {
    return W3C.extract(Context.root(), headers, GETTER);
  }

  static SpanContext spanOf(List<Header> headers) {
    return Span.fromContext(extract(headers)).getSpanContext();
  }

  /** Returns the headers with the span's context, unless they have a traceparent already. */
  public static List<Header> inject(Span span, List<Header> headers) {
    if (!span.getSpanContext().isValid() || first(headers, "traceparent") != null) {
      return headers;
    }
    List<Header> more = new ArrayList<>(headers);
    more.removeIf(header -> header.name().equals("tracestate")); // It is some other trace's.
    W3C.inject(
        Context.root().with(span), more, (unused, name, text) -> more.add(new Header(name, text)));
    return more;
  }

  private static @Nullable String first(List<Header> headers, String name) {
    for (Header header : headers) {
      if (header.name().equals(name)) {
        return header.text();
      }
    }
    return null;
  }
}
