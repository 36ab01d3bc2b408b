package io.arusmq.consumer;

import io.arusmq.internal.Tracing;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanBuilder;
import io.opentelemetry.context.Scope;
import java.time.Instant;
import java.util.HashSet;
import java.util.Set;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Puts spans around handlers and polls, if tracing is on. A reader's group is empty. */
record Spans(@Nullable Tracing tracing, String group) {

  /** Returns a handler that runs this one in a span of the record's own trace. */
  @SuppressWarnings("try") // A scope is only ever closed.
  <K, V> Handler<K, V> around(Handler<K, V> handler) {
    if (tracing == null) {
      return handler;
    }
    return record -> {
      Span span =
          Tracing.link(tracing.process(record.topic()), record.headers())
              .setParent(record.traceContext())
              .setAttribute(Tracing.GROUP, group)
              .setAttribute(Tracing.PARTITION, Integer.toString(record.partition()))
              .setAttribute(Tracing.OFFSET, record.offset())
              .startSpan();
      try (Scope unused = span.makeCurrent()) {
        handler.handle(record);
      } catch (Throwable why) {
        Tracing.end(span, why);
        throw why;
      }
      span.end();
    };
  }

  /** Runs a poll. One that returns records gets a span, which links to each one's. */
  <K, V> ConsumerRecords<K, V> poll(Supplier<ConsumerRecords<K, V>> poll) {
    if (tracing == null) {
      return poll.get();
    }
    Instant began = Instant.now();
    ConsumerRecords<K, V> records = poll.get();
    if (!records.isEmpty()) {
      Set<String> topics = new HashSet<>();
      records.forEach(record -> topics.add(record.topic()));
      SpanBuilder span =
          tracing
              .poll(topics.size() == 1 ? topics.iterator().next() : "")
              .setStartTimestamp(began)
              .setAttribute("messaging.batch.message_count", records.count());
      if (!group.isEmpty()) {
        span.setAttribute(Tracing.GROUP, group);
      }
      records.forEach(record -> Tracing.link(span, record.headers()));
      span.startSpan().end();
    }
    return records;
  }
}
