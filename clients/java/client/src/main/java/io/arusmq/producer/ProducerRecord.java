package io.arusmq.producer;

import static java.util.Objects.requireNonNull;

import io.arusmq.Header;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A record to send. It is immutable: each {@code with} method returns a copy. A null key or value
 * is absent, which differs from empty.
 *
 * @param <K> the key's type
 * @param <V> the value's type
 */
public final class ProducerRecord<K, V> {
  private final String topic;
  private final @Nullable Integer partition;
  private final @Nullable K key;
  private final @Nullable V value;
  private final List<Header> headers;
  private final String route;
  private final @Nullable Instant producerTime;

  /** Makes a record with no key. Such records go to each partition in turn, a batch at a time. */
  public ProducerRecord(String topic, @Nullable V value) {
    this(topic, null, null, value);
  }

  /** Makes a record whose key decides its partition, and so its order. */
  public ProducerRecord(String topic, @Nullable K key, @Nullable V value) {
    this(topic, null, key, value);
  }

  /** Makes a record for this partition, whatever its key; with a null one, the key decides. */
  public ProducerRecord(
      String topic, @Nullable Integer partition, @Nullable K key, @Nullable V value) {
    this(topic, partition, key, value, List.of(), "", null);
  }

  private ProducerRecord(
      String topic,
      @Nullable Integer partition,
      @Nullable K key,
      @Nullable V value,
      List<Header> headers,
      String route,
      @Nullable Instant producerTime) {
    this.topic = requireNonNull(topic, "a record's topic");
    this.partition = partition;
    this.key = key;
    this.value = value;
    this.headers = headers;
    this.route = requireNonNull(route, "a record's route");
    this.producerTime = producerTime;
  }

  /** Returns a copy with this header after the others. A record may have 1,024. */
  public ProducerRecord<K, V> withHeader(Header header) {
    List<Header> more = new ArrayList<>(headers);
    more.add(header);
    return withHeaders(more);
  }

  /** Returns a copy with these headers in place of any others. */
  public ProducerRecord<K, V> withHeaders(List<Header> headers) {
    return new ProducerRecord<>(
        topic, partition, key, value, List.copyOf(headers), route, producerTime);
  }

  /**
   * Returns a copy with a time to live, of up to 3650 days. Once that has passed since its append,
   * groups dead-letter the record instead of delivering it. It is the header arus-ttl-ms, so a
   * later {@link #withHeaders} removes it.
   */
  public ProducerRecord<K, V> withTtl(Duration ttl) {
    List<Header> changed = new ArrayList<>(headers);
    changed.removeIf(header -> header.name().equals(TimeToLive.HEADER));
    changed.add(TimeToLive.header(ttl));
    return withHeaders(changed);
  }

  /** Returns a copy with a route: dot-separated words such as "orders.eu", of up to 255 bytes. */
  public ProducerRecord<K, V> withRoute(String route) {
    return new ProducerRecord<>(topic, partition, key, value, headers, route, producerTime);
  }

  /** Returns a copy that says when it happened. The broker only stores that, to the millisecond. */
  public ProducerRecord<K, V> withProducerTime(Instant time) {
    return new ProducerRecord<>(topic, partition, key, value, headers, route, time);
  }

  /**
   * Returns a copy that the broker keeps, and appends after a delay of up to 366 days. It is a
   * header, so a later {@link #withHeaders} removes it.
   */
  public ProducerRecord<K, V> withDelay(Duration delay) {
    return withHeaders(Schedule.after(headers, delay));
  }

  /** Is {@link #withDelay} for a time, in place of any delay. A time in the past means now. */
  public ProducerRecord<K, V> withDeliverAt(Instant time) {
    return withHeaders(Schedule.at(headers, time));
  }

  /** Returns a copy for this partition, whatever its key. */
  public ProducerRecord<K, V> withPartition(int partition) {
    return new ProducerRecord<>(topic, partition, key, value, headers, route, producerTime);
  }

  <A, B> ProducerRecord<A, B> with(
      @Nullable A newKey, @Nullable B newValue, List<Header> newHeaders) {
    return new ProducerRecord<>(
        topic, partition, newKey, newValue, newHeaders, route, producerTime);
  }

  /** Returns the topic's name. */
  public String topic() {
    return topic;
  }

  /** Returns the partition, or null if the producer chooses it. */
  public @Nullable Integer partition() {
    return partition;
  }

  /** Returns the key, or null if it is absent. */
  public @Nullable K key() {
    return key;
  }

  /** Returns the value, or null if it is absent. */
  public @Nullable V value() {
    return value;
  }

  /** Returns the headers in order, as a list that cannot be changed. */
  public List<Header> headers() {
    return headers;
  }

  /** Returns the route, which is empty if there is none. */
  public String route() {
    return route;
  }

  /** Returns when it happened, or null if the record does not say. */
  public @Nullable Instant producerTime() {
    return producerTime;
  }
}
