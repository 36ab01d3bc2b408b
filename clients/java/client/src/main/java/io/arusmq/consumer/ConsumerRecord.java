package io.arusmq.consumer;

import io.arusmq.Header;
import io.arusmq.TopicPartition;
import io.arusmq.internal.TraceHeaders;
import io.opentelemetry.context.Context;
import java.time.Instant;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A record that was received.
 *
 * @param <K> the type of its key
 * @param <V> the type of its value
 */
public final class ConsumerRecord<K, V> {
  /** What the records of one batch share. Those of a queue group have no Epoch. */
  record Origin(@Nullable Epoch epoch, io.arusmq.v1.Delivery delivery, Instant time) {}

  private final Origin origin;
  private final long cursor;
  private final @Nullable K key;
  private final @Nullable V value;
  private final List<Header> headers;
  private final String route;
  private final @Nullable Instant producerTime;

  ConsumerRecord(
      Origin origin,
      long cursor,
      @Nullable K key,
      @Nullable V value,
      List<Header> headers,
      String route,
      @Nullable Instant producerTime) {
    this.origin = origin;
    this.cursor = cursor;
    this.key = key;
    this.value = value;
    this.headers = headers;
    this.route = route;
    this.producerTime = producerTime;
  }

  /** Returns the topic. For a redriven record, it is the one that the record was first sent to. */
  public String topic() {
    return origin.delivery().getTopic();
  }

  /** Returns the partition of that topic. */
  public int partition() {
    return origin.delivery().getPartition();
  }

  /** Returns the offset in that partition. */
  public long offset() {
    return redriven() ? origin.delivery().getSourceOffset() : cursor;
  }

  /** Returns the key, or null if the record has none. */
  public @Nullable K key() {
    return key;
  }

  /** Returns the value, or null if the record has none. */
  public @Nullable V value() {
    return value;
  }

  /** Returns the headers, in order and with any repeats. */
  public List<Header> headers() {
    return headers;
  }

  /** Returns the route, or "" if the record has none. */
  public String route() {
    return route;
  }

  /** Returns the event time that the producer gave, or null if it gave none. */
  public @Nullable Instant producerTime() {
    return producerTime;
  }

  /** Returns when the broker appended the record. */
  public Instant time() {
    return origin.time();
  }

  /** Returns which attempt this is, from 1, counting reported failures. For a reader it is 0. */
  public int attempt() {
    Epoch epoch = origin.epoch();
    return epoch == null ? origin.delivery().getFailures() + 1 : epoch.attempt(cursor);
  }

  /** Returns whether the record comes back from the dead letters. */
  public boolean redriven() {
    return origin.delivery().hasSourceOffset();
  }

  /**
   * Returns the trace context that the record's headers carry, or the root context if they have
   * none. Spans that are started under it join the sender's trace.
   */
  public Context traceContext() {
    return TraceHeaders.extract(headers);
  }

  /** Returns the record's location, without its contents. */
  @Override
  public String toString() {
    return topic() + "-" + partition() + "@" + offset();
  }

  TopicPartition topicPartition() {
    return new TopicPartition(topic(), partition());
  }

  Epoch epoch() {
    if (origin.epoch() == null) {
      throw new IllegalArgumentException(this + " is from a queue group, and was not polled");
    }
    return origin.epoch();
  }

  /** Returns the epoch that a member's commands use. */
  long epochId() {
    return origin.delivery().getEpoch();
  }

  /** Returns the offset that commands use. For a redriven record, it is in the retry topic. */
  long cursor() {
    return cursor;
  }

  /** Returns a copy that is smaller to keep: it has no headers, route or producer's time. */
  ConsumerRecord<K, V> withOnlyKeyAndValue() {
    return new ConsumerRecord<>(origin, cursor, key, value, List.of(), "", null);
  }

  /** Returns a copy that has only what commands need. */
  ConsumerRecord<K, V> withoutContents() {
    return new ConsumerRecord<>(origin, cursor, null, null, List.of(), "", null);
  }

  <A, B> ConsumerRecord<A, B> with(@Nullable A newKey, @Nullable B newValue) {
    return new ConsumerRecord<>(origin, cursor, newKey, newValue, headers, route, producerTime);
  }
}
