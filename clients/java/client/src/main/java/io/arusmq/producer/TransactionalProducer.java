package io.arusmq.producer;

import static java.util.Objects.requireNonNull;

import com.google.protobuf.ByteString;
import io.arusmq.ArusException;
import io.arusmq.CommitUnknownException;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import io.arusmq.internal.NamedProducer;
import java.time.Duration;
import java.util.Optional;
import java.util.Properties;
import org.jspecify.annotations.Nullable;

/**
 * Stores records in transactions, one transaction at a time. Readers get all of a transaction's
 * records or none, whatever their topics and partitions.
 *
 * <pre>{@code
 * try (var producer = TransactionalProducer.builder(keys, values).name("billing").build();
 *     var transaction = producer.begin()) {
 *   transaction.send(new ProducerRecord<>("debits", "ayu", "10"));
 *   transaction.send(new ProducerRecord<>("credits", "budi", "10"));
 *   transaction.commit();
 * }
 * }</pre>
 *
 * <p>It is safe for concurrent use. A call that begins or ends a transaction waits for any other
 * such call, so none may be made from a stage of a send's future.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
public final class TransactionalProducer<K, V> implements AutoCloseable {
  private final RecordSender<K, V> sender;
  private final Duration requestTimeout;

  /** Its monitor is held to begin or end a transaction, and guards the fields below. */
  private final NamedProducer named;

  private boolean closed;
  private volatile @Nullable Transaction<K, V> last;

  private TransactionalProducer(
      RecordSender<K, V> sender, NamedProducer named, Duration requestTimeout) {
    this.sender = sender;
    this.named = named;
    this.requestTimeout = requestTimeout;
  }

  /** Returns a builder of producers that use these serializers for keys and values. */
  public static <K, V> Builder<K, V> builder(Serializer<K> keys, Serializer<V> values) {
    return new Builder<>(keys, values);
  }

  /**
   * Returns a producer with the settings of {@link Producer#create(Properties)}, and with {@code
   * transactional.id} and {@code transaction.timeout.ms}.
   */
  public static <K, V> TransactionalProducer<K, V> create(Properties properties) {
    KafkaProperties settings = new KafkaProperties(properties);
    Serializer<K> keys = Producer.serializer(settings, "key.serializer");
    Serializer<V> values = Producer.serializer(settings, "value.serializer");
    return builder(keys, values).take(settings).build();
  }

  /** Does as {@link #create(Properties)}, with these serializers in place of any that are named. */
  public static <K, V> TransactionalProducer<K, V> create(
      Properties properties, Serializer<K> keys, Serializer<V> values) {
    KafkaProperties settings = new KafkaProperties(properties);
    settings.string("key.serializer");
    settings.string("value.serializer");
    return builder(keys, values).take(settings).build();
  }

  /**
   * Returns the checkpoint that was last committed under the name, by this producer or an earlier
   * one.
   *
   * @throws IllegalStateException if the last commit's outcome is unknown: see {@link #settle}
   */
  public Optional<byte[]> checkpoint() {
    checkNotInStage(sender.pipeline());
    synchronized (named) {
      checkSettled();
      ByteString checkpoint = named.checkpoint();
      return checkpoint.isEmpty() ? Optional.empty() : Optional.of(checkpoint.toByteArray());
    }
  }

  /**
   * Begins a transaction. Its timeout runs from when its first record reaches a broker.
   *
   * @throws IllegalStateException if the last one is open, or its commit's outcome is unknown
   * @throws ArusException if the producer is closed or has lost its name, or if no broker confirms
   *     the last transaction's abort
   */
  public Transaction<K, V> begin() {
    checkNotInStage(sender.pipeline());
    synchronized (named) {
      checkNotClosed();
      checkSettled();
      checkNoneOpen();
      var transaction = new Transaction<>(sender, named, named.begin(), requestTimeout);
      last = transaction;
      return transaction;
    }
  }

  /**
   * Returns whether the last transaction committed. Call it after a {@link CommitUnknownException}:
   * it aborts the transaction unless that has committed, so the answer is final.
   *
   * @throws CommitUnknownException if no broker says within the request timeout; call it again
   * @throws IllegalStateException if no transaction was begun, or the last one is open
   */
  public boolean settle() {
    checkNotInStage(sender.pipeline());
    synchronized (named) {
      checkNotClosed();
      checkNoneOpen();
      Transaction<K, V> transaction = last;
      if (transaction == null) {
        throw new IllegalStateException("the producer has begun no transaction");
      }
      return transaction.settle();
    }
  }

  private void checkNotClosed() {
    if (closed) {
      throw new ArusException(Reason.CLOSED, "the producer is closed");
    }
  }

  private void checkSettled() {
    if (named.inDoubt()) {
      throw new IllegalStateException(
          "the last transaction may or may not be committed; call settle() to learn which");
    }
  }

  private void checkNoneOpen() {
    Transaction<K, V> transaction = last;
    if (transaction != null && transaction.isOpen()) {
      throw new IllegalStateException(
          "the producer has a transaction open; commit or abort it first, or use another producer");
    }
  }

  /** A commit waits for the thread that completes futures, so that thread must not wait for one. */
  static void checkNotInStage(Pipeline pipeline) {
    if (pipeline.onCompleter()) {
      throw new IllegalStateException(
          "a stage of a send's future may only send; use an Async stage for other calls");
    }
  }

  /**
   * Aborts the open transaction, if there is one, and stops the producer. It waits for a commit
   * that has been sent, and otherwise for 2 s at most. Closing again does nothing.
   */
  @Override
  public void close() {
    checkNotInStage(sender.pipeline());
    Transaction<K, V> transaction = last;
    if (transaction != null) {
      transaction.doom(new ArusException(Reason.CLOSED, "the producer is closed"));
    }
    synchronized (named) {
      if (!closed) {
        closed = true;
        close(named, sender.pipeline());
      }
    }
  }

  /** Closes a name and its pipeline, even if the thread has been interrupted. */
  static void close(NamedProducer named, Pipeline pipeline) {
    boolean interrupted = Thread.interrupted();
    try {
      pipeline.switchTo(null);
      named.close();
      pipeline.close(Duration.ofMillis(250).toNanos());
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /**
   * Sets up a {@link TransactionalProducer}.
   *
   * @param <K> the type of keys
   * @param <V> the type of values
   */
  public static final class Builder<K, V> extends ProducerBuilder<Builder<K, V>> {
    private final Serializer<K> keys;
    private final Serializer<V> values;
    private String name = "";
    private Duration timeout = Duration.ofMinutes(1);

    private Builder(Serializer<K> keys, Serializer<V> values) {
      this.keys = requireNonNull(keys, "the key serializer");
      this.values = requireNonNull(values, "the value serializer");
    }

    @Override
    protected Builder<K, V> self() {
      return this;
    }

    /**
     * Sets the producer's name, under which its checkpoint is kept. Only one producer holds a name
     * at a time. By default the broker makes one up, which can have no checkpoint.
     */
    public Builder<K, V> name(String name) {
      this.name = requireNonNull(name, "the name");
      return this;
    }

    /**
     * Sets how long a transaction may stay open before the broker aborts it: 100 ms to 15 minutes,
     * 60 s by default. Readers of its partitions wait for it meanwhile.
     */
    public Builder<K, V> transactionTimeout(Duration timeout) {
      this.timeout = NamedProducer.checkTimeout(timeout);
      return this;
    }

    private Builder<K, V> take(KafkaProperties settings) {
      settings.string("transactional.id").ifPresent(this::name);
      settings.millis("transaction.timeout.ms").ifPresent(this::transactionTimeout);
      return apply(settings);
    }

    /**
     * Takes over the name, and returns the producer. The name's earlier holder is fenced, and the
     * transaction that it left open is aborted.
     *
     * @throws ArusException if no broker answers or one refuses, as with {@link
     *     Reason#UPGRADE_REQUIRED} if the cluster has no transactions
     */
    public TransactionalProducer<K, V> build() {
      Brokers brokers = brokers();
      try {
        var named = new NamedProducer(brokers, name, timeout, /* usesCheckpoints= */ true);
        var sender = new RecordSender<>(keys, values, pipeline(brokers));
        return new TransactionalProducer<>(sender, named, brokers.requestTimeout());
      } catch (RuntimeException e) {
        brokers.close();
        throw e;
      }
    }
  }
}
