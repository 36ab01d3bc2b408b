package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.internal.TraceHeaders;
import io.arusmq.internal.Tracing;
import io.opentelemetry.api.trace.Span;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Serializes records into a pipeline, with a span for each if tracing is on. */
record RecordSender<K, V>(Serializer<K> keys, Serializer<V> values, Pipeline pipeline) {

  /** Buffers a record. Every failure comes through the future. */
  CompletableFuture<Receipt> send(
      ProducerRecord<K, V> record, io.arusmq.v1.@Nullable Transaction transaction) {
    Tracing tracing = pipeline.tracing();
    if (tracing == null) {
      return submit(record, record.headers(), transaction);
    }
    // The span lasts until the record is durable or has failed.
    Span span = Tracing.link(tracing.send(record.topic()), record.headers()).startSpan();
    var future = submit(record, TraceHeaders.inject(span, record.headers()), transaction);
    var unused =
        future.whenComplete(
            (receipt, failure) -> {
              if (receipt != null) {
                span.setAttribute(Tracing.PARTITION, Integer.toString(receipt.partition()));
                span.setAttribute(Tracing.OFFSET, receipt.offset());
              }
              Tracing.end(span, failure);
            });
    return future;
  }

  private CompletableFuture<Receipt> submit(
      ProducerRecord<K, V> record,
      List<Header> headers,
      io.arusmq.v1.@Nullable Transaction transaction) {
    try {
      String topic = record.topic();
      RawRecord raw =
          new RawRecord(
              serialize(keys, topic, record.key(), "key"),
              serialize(values, topic, record.value(), "value"),
              headers,
              record.producerTime(),
              record.route());
      return pipeline.send(topic, record.partition(), raw, transaction);
    } catch (ArusException e) {
      return CompletableFuture.failedFuture(e);
    }
  }

  static <T> byte @Nullable [] serialize(
      Serializer<T> serializer, String topic, @Nullable T data, String what) {
    try {
      return data == null ? null : serializer.serialize(topic, data);
    } catch (Exception e) { // Other languages of the JVM throw checked ones undeclared.
      throw new ArusException(
          Reason.SERIALIZATION, "the " + what + "'s serializer failed: " + e, false, false, e);
    }
  }
}
