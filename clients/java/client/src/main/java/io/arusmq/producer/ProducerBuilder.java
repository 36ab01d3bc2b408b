package io.arusmq.producer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ClientBuilder;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import java.time.Duration;
import java.util.Map;

/**
 * The settings that a {@link Producer} and a {@link TransactionalProducer} share. A value out of
 * range is an {@link IllegalArgumentException}.
 *
 * @param <B> the builder's own type
 */
public abstract class ProducerBuilder<B extends ProducerBuilder<B>> extends ClientBuilder<B> {
  private Compression compression = Compression.NONE;
  private boolean mandatory;
  private long bufferBytes = 32 << 20;
  private Duration maxBlock = Duration.ofMinutes(1);
  private Duration deliveryTimeout = Duration.ofMinutes(2);

  ProducerBuilder() {}

  /** Sets how batches are compressed. By default they are not. */
  public final B compression(Compression compression) {
    this.compression = requireNonNull(compression, "the compression");
    return self();
  }

  /**
   * Sets whether a record that matches no group's binding fails, with {@link Reason#UNROUTABLE}, in
   * place of being stored. It fails alone, and the others keep their order. It is off by default.
   */
  public final B mandatory(boolean on) {
    mandatory = on;
    return self();
  }

  /**
   * Bounds the heap of the records that are not confirmed yet, with 128 bytes for each one's
   * future. The last record or batch may exceed it. The default is 32 MiB.
   */
  public final B bufferBytes(long bytes) {
    if (bytes <= 0) {
      throw new IllegalArgumentException("the buffer's size must be positive, not " + bytes);
    }
    bufferBytes = bytes;
    return self();
  }

  /** Sets how long a send may block, which may be zero. The default is 60 s. */
  public final B maxBlock(Duration limit) {
    if (limit.isNegative()) {
      throw new IllegalArgumentException("maxBlock must be zero or more, not " + limit);
    }
    maxBlock = limit;
    return self();
  }

  /**
   * Sets how long a record is retried: 2 minutes by default, and 15 at most. When that passes, the
   * records that wait behind it in its partition fail too.
   */
  public final B deliveryTimeout(Duration timeout) {
    if (timeout.isNegative()
        || timeout.isZero()
        || timeout.compareTo(Dispatcher.MAX_DELIVERY_TIMEOUT) > 0) {
      throw new IllegalArgumentException(
          "the delivery timeout is %s; use a positive one of up to 15 minutes, which is how long a broker knows a repeat"
              .formatted(timeout));
    }
    deliveryTimeout = timeout;
    return self();
  }

  /** Takes the settings that every producer has, and warns of any that are left. */
  final B apply(KafkaProperties settings) {
    settings.applyTo(this);
    var codecs = Map.of("none", Compression.NONE, "zstd", Compression.ZSTD, "lz4", Compression.LZ4);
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
    return self();
  }

  /** Starts a pipeline with these settings, which takes over the connections. */
  final Pipeline pipeline(Brokers brokers) {
    var options = new SendOptions(compression, mandatory);
    return new Pipeline(brokers, options, bufferBytes, maxBlock, deliveryTimeout);
  }
}
