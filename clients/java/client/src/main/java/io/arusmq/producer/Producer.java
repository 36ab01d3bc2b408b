package io.arusmq.producer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.ClientBuilder;
import io.arusmq.Header;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import io.arusmq.internal.TraceHeaders;
import io.arusmq.internal.Tracing;
import io.opentelemetry.api.trace.Span;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Stores records. It sends at once when a partition is idle, and batches what arrives meanwhile.
 * Its retries never store a record twice or out of order. It is safe for concurrent use, and one
 * producer serves any number of topics.
 *
 * <pre>{@code
 * try (var producer = Producer.builder(Serializer.string(), Serializer.string()).build()) {
 *   Receipt receipt = producer.send(new ProducerRecord<>("orders", "order-7", "paid")).join();
 * }
 * }</pre>
 *
 * <p>Futures complete in each partition's order, on one thread of the producer's. A stage that runs
 * there holds up the other futures, so it should be short. It may call {@link #send}, {@link
 * #flush} and {@link #close}, but must not wait for another of this producer's futures.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
public final class Producer<K, V> implements AutoCloseable {
  private final Serializer<K> keys;
  private final Serializer<V> values;
  private final Pipeline pipeline;
  private final @Nullable Tracing tracing;

  private Producer(
      Serializer<K> keys, Serializer<V> values, Pipeline pipeline, @Nullable Tracing tracing) {
    this.keys = keys;
    this.values = values;
    this.pipeline = pipeline;
    this.tracing = tracing;
  }

  /** Returns a builder of producers that use these serializers for keys and values. */
  public static <K, V> Builder<K, V> builder(Serializer<K> keys, Serializer<V> values) {
    return new Builder<>(keys, values);
  }

  /**
   * Returns a producer with settings under Kafka's names, which include {@code key.serializer} and
   * {@code value.serializer}. A name that is not known gets a warning in the log.
   *
   * @throws IllegalArgumentException if a setting is missing or wrong, or cannot be honoured
   * @throws ArusException if no broker answers
   */
  public static <K, V> Producer<K, V> create(Properties properties) {
    KafkaProperties settings = new KafkaProperties(properties);
    Serializer<K> keys = serializer(settings, "key.serializer");
    Serializer<V> values = serializer(settings, "value.serializer");
    return builder(keys, values).apply(settings).build();
  }

  /** Does as {@link #create(Properties)}, with these serializers in place of any that are named. */
  public static <K, V> Producer<K, V> create(
      Properties properties, Serializer<K> keys, Serializer<V> values) {
    KafkaProperties settings = new KafkaProperties(properties);
    settings.string("key.serializer");
    settings.string("value.serializer");
    return builder(keys, values).apply(settings).build();
  }

  private static <T> Serializer<T> serializer(KafkaProperties settings, String name) {
    return settings
        .<T>serializer(name)
        .orElseThrow(
            () -> new IllegalArgumentException(name + " is not set; set it or pass serializers"));
  }

  /**
   * Copies a record into the buffer, and returns a future that completes when it is durable.
   *
   * <p>Every failure comes through the future, as an {@link ArusException}. The record is then not
   * stored, unless {@link ArusException#outcomeUnknown} says that it may be. Cancelling the future
   * does not withdraw the record.
   *
   * <p>The call blocks, for at most {@link Builder#maxBlock}, while the buffer is full and the
   * first time that it sees a topic. On the thread that completes futures it never waits for room:
   * it may fill the buffer twice over, and then fails at once.
   */
  public CompletableFuture<Receipt> send(ProducerRecord<K, V> record) {
    return tracing == null ? submit(record, record.headers()) : traced(tracing, record);
  }

  /** The span lasts until the record is durable or has failed. */
  private CompletableFuture<Receipt> traced(Tracing spans, ProducerRecord<K, V> record) {
    Span span = Tracing.link(spans.send(record.topic()), record.headers()).startSpan();
    var future = submit(record, TraceHeaders.inject(span, record.headers()));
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

  private CompletableFuture<Receipt> submit(ProducerRecord<K, V> record, List<Header> headers) {
    try {
      String topic = record.topic();
      RawRecord raw =
          new RawRecord(
              serialize(keys, topic, record.key(), "key"),
              serialize(values, topic, record.value(), "value"),
              headers,
              record.producerTime(),
              record.route());
      return pipeline.send(topic, record.partition(), raw);
    } catch (ArusException e) {
      return CompletableFuture.failedFuture(e);
    }
  }

  private static <T> byte @Nullable [] serialize(
      Serializer<T> serializer, String topic, @Nullable T data, String what) {
    try {
      return data == null ? null : serializer.serialize(topic, data);
    } catch (Exception e) { // Other languages of the JVM throw checked ones undeclared.
      throw new ArusException(
          Reason.SERIALIZATION, "the " + what + "'s serializer failed: " + e, false, false, e);
    }
  }

  /**
   * Waits until the future of every record sent so far has completed; the futures tell of any
   * failures. On the thread that completes them, it waits until each record is stored or has
   * failed.
   *
   * @throws ArusException if the thread is interrupted
   */
  public void flush() {
    pipeline.flush(Long.MAX_VALUE);
  }

  /**
   * Refuses new records, flushes and stops the producer. With no broker, that takes as long as the
   * delivery timeout. It also lets the brokers free what they remember of the producer, for which
   * it waits a quarter of a second at most. Closing again does nothing.
   *
   * @throws ArusException if the thread is interrupted; the producer stops all the same
   */
  @Override
  public void close() {
    pipeline.close(Long.MAX_VALUE);
  }

  /**
   * Does as {@link #close()}, but flushes for no longer than the timeout. The records that are left
   * fail with {@link Reason#CLOSED}, and their futures' stages get up to two seconds more to run.
   */
  public void close(Duration timeout) {
    pipeline.close(NANOSECONDS.convert(timeout));
  }

  /**
   * Sets up a {@link Producer}. A value out of range is an {@link IllegalArgumentException}.
   *
   * @param <K> the type of keys
   * @param <V> the type of values
   */
  public static final class Builder<K, V> extends ClientBuilder<Builder<K, V>> {
    private final Serializer<K> keys;
    private final Serializer<V> values;
    private Compression compression = Compression.NONE;
    private boolean mandatory;
    private long bufferBytes = 32 << 20;
    private Duration maxBlock = Duration.ofMinutes(1);
    private Duration deliveryTimeout = Duration.ofMinutes(2);

    private Builder(Serializer<K> keys, Serializer<V> values) {
      this.keys = requireNonNull(keys, "the key serializer");
      this.values = requireNonNull(values, "the value serializer");
    }

    @Override
    protected Builder<K, V> self() {
      return this;
    }

    /** Sets how batches are compressed. By default they are not. */
    public Builder<K, V> compression(Compression compression) {
      this.compression = requireNonNull(compression, "the compression");
      return this;
    }

    /**
     * Sets whether a record that matches no group's binding fails, with {@link Reason#UNROUTABLE},
     * in place of being stored. It fails alone, and the others keep their order. It is off by
     * default.
     */
    public Builder<K, V> mandatory(boolean on) {
      mandatory = on;
      return this;
    }

    /**
     * Bounds the heap of the records that are not confirmed yet, with 128 bytes for each one's
     * future. The last record or batch may exceed it. The default is 32 MiB.
     */
    public Builder<K, V> bufferBytes(long bytes) {
      if (bytes <= 0) {
        throw new IllegalArgumentException("the buffer's size must be positive, not " + bytes);
      }
      bufferBytes = bytes;
      return this;
    }

    /** Sets how long {@link Producer#send} may block, which may be zero. The default is 60 s. */
    public Builder<K, V> maxBlock(Duration limit) {
      if (limit.isNegative()) {
        throw new IllegalArgumentException("maxBlock must be zero or more, not " + limit);
      }
      maxBlock = limit;
      return this;
    }

    /**
     * Sets how long a record is retried: 2 minutes by default, and 15 at most. When that passes,
     * the records that wait behind it in its partition fail too.
     */
    public Builder<K, V> deliveryTimeout(Duration timeout) {
      if (timeout.isNegative()
          || timeout.isZero()
          || timeout.compareTo(Dispatcher.MAX_DELIVERY_TIMEOUT) > 0) {
        throw new IllegalArgumentException(
            "the delivery timeout is %s; use a positive one of up to 15 minutes, which is how long a broker knows a repeat"
                .formatted(timeout));
      }
      deliveryTimeout = timeout;
      return this;
    }

    private Builder<K, V> apply(KafkaProperties settings) {
      settings.applyTo(this);
      var codecs =
          Map.of("none", Compression.NONE, "zstd", Compression.ZSTD, "lz4", Compression.LZ4);
      settings.choice("compression.type", codecs).ifPresent(this::compression);
      settings.flag("mandatory").ifPresent(this::mandatory);
      settings.number("buffer.memory", 1, Long.MAX_VALUE).ifPresent(this::bufferBytes);
      settings.millis("max.block.ms").ifPresent(this::maxBlock);
      settings
          .number("delivery.timeout.ms", 1, Dispatcher.MAX_DELIVERY_TIMEOUT.toMillis())
          .map(Duration::ofMillis)
          .ifPresent(this::deliveryTimeout);
      // These two are accepted and ignored: records are always durable, and retries always safe.
      settings.choice("acks", Map.of("all", true, "-1", true, "1", true, "0", true));
      settings.flag("enable.idempotence");
      settings.finish();
      return this;
    }

    /**
     * Returns the producer, once a broker has answered.
     *
     * @throws ArusException if none does; each address is tried once
     */
    public Producer<K, V> build() {
      Brokers brokers = brokers();
      try {
        brokers.verifyConnection();
      } catch (RuntimeException e) {
        brokers.close();
        throw e;
      }
      var options = new SendOptions(compression, mandatory);
      var pipeline = new Pipeline(brokers, options, bufferBytes, maxBlock, deliveryTimeout);
      return new Producer<>(keys, values, pipeline, brokers.tracing());
    }
  }
}
