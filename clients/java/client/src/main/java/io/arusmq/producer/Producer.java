package io.arusmq.producer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;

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
  private final RecordSender<K, V> sender;
  private final Pipeline pipeline;

  private Producer(RecordSender<K, V> sender) {
    this.sender = sender;
    this.pipeline = sender.pipeline();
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

  static <T> Serializer<T> serializer(KafkaProperties settings, String name) {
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
   * <p>The call blocks, for at most {@link ProducerBuilder#maxBlock}, while the buffer is full and
   * the first time that it sees a topic. On the thread that completes futures it never waits for
   * room: it may fill the buffer twice over, and then fails at once.
   */
  public CompletableFuture<Receipt> send(ProducerRecord<K, V> record) {
    return sender.send(record, /* transaction= */ null);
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
  public static final class Builder<K, V> extends ProducerBuilder<Builder<K, V>> {
    private final Serializer<K> keys;
    private final Serializer<V> values;

    private Builder(Serializer<K> keys, Serializer<V> values) {
      this.keys = requireNonNull(keys, "the key serializer");
      this.values = requireNonNull(values, "the value serializer");
    }

    @Override
    protected Builder<K, V> self() {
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
      return new Producer<>(new RecordSender<>(keys, values, pipeline(brokers)));
    }
  }
}
