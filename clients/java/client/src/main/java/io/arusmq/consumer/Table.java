package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.ClientBuilder;
import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Errors;
import io.arusmq.v1.Topic;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Holds the latest value of each key of a compacted topic in memory, and follows the topic. It is
 * safe for concurrent use.
 *
 * <pre>{@code
 * try (var prices = Table.builder(keys, values).topic("prices").open()) {
 *   prices.caughtUp().join();
 *   System.out.println(prices.get("tea"));
 * }
 * }</pre>
 *
 * <p>It is empty until it has caught up. If it may have missed a tombstone, as when compaction or
 * retention overtakes it, or if a key is erased, it reloads: it reads the topic again, and keeps
 * its contents until the new ones are complete.
 *
 * @param <K> the type of keys, which need {@code equals} and {@code hashCode}
 * @param <V> the type of values
 */
public final class Table<K, V> implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Table.class);

  private final Brokers brokers;
  private final Topic topic;
  private final TableLimit limit;
  private final TableContents<K, V> contents;
  private final Thread thread;

  private final CompletableFuture<Void> caughtUp = new CompletableFuture<>();
  private final CompletableFuture<Void> termination = new CompletableFuture<>();
  private final CountDownLatch closing = new CountDownLatch(1);
  private volatile @Nullable TableScan currentScan;

  private Table(Builder<K, V> builder, Brokers brokers, Topic topic) {
    this.brokers = brokers;
    this.topic = topic;
    limit = new TableLimit(topic.getName(), builder.maxBytes);
    ChangeListener<K, V> listener = builder.onChange;
    contents =
        new TableContents<>(
            builder.deserializers,
            limit,
            (key, value) -> {
              if (!closed()) {
                listener.onChange(key, value);
              }
            });
    thread = new Thread(this::run, brokers.threadName("table"));
    thread.setDaemon(true);
  }

  /** Returns a builder of tables whose keys and values these deserializers read. */
  public static <K, V> Builder<K, V> builder(Deserializer<K> keys, Deserializer<V> values) {
    return new Builder<>(new Deserializers<>(keys, values));
  }

  /**
   * Is told of a table's changes.
   *
   * @param <K> the type of keys
   * @param <V> the type of values
   */
  @FunctionalInterface
  public interface ChangeListener<K, V> {
    /** Is called once the table shows the change. The value of a deleted key is null. */
    void onChange(K key, @Nullable V value);
  }

  /**
   * The settings of a table.
   *
   * @param <K> the type of keys
   * @param <V> the type of values
   */
  public static final class Builder<K, V> extends ClientBuilder<Builder<K, V>> {
    private final Deserializers<K, V> deserializers;
    private String topic = "";
    private long maxBytes = 256 << 20;
    private ChangeListener<K, V> onChange = (key, value) -> {};

    private Builder(Deserializers<K, V> deserializers) {
      this.deserializers = deserializers;
    }

    @Override
    protected Builder<K, V> self() {
      return this;
    }

    /** Sets the compacted topic, which is required. */
    public Builder<K, V> topic(String name) {
      topic = requireNonNull(name);
      return this;
    }

    /**
     * Bounds the serialized keys and values, with 128 bytes more for each key. A table that would
     * exceed it stops with {@link Reason#LIMIT_EXCEEDED}. While it reloads, it holds up to twice as
     * much. The default is 256 MiB.
     */
    public Builder<K, V> maxBytes(long bytes) {
      if (bytes <= 0) {
        throw new IllegalArgumentException("the table's limit must be positive, not " + bytes);
      }
      maxBytes = bytes;
      return this;
    }

    /**
     * Sets the callback for each key that the table first loads, and then for each change. It runs
     * on the table's thread, which reads no further meanwhile. If it throws, the table stops.
     */
    public Builder<K, V> onChange(ChangeListener<K, V> callback) {
      onChange = requireNonNull(callback);
      return this;
    }

    /**
     * Checks the topic, and begins to read it in the background.
     *
     * @throws ArusException if no broker answers, or the topic is unknown or not compacted
     */
    public Table<K, V> open() {
      if (topic.isEmpty()) {
        throw new IllegalStateException("the table has no topic; name one");
      }
      Brokers brokers = brokers();
      try {
        Topic described = TableScan.describe(brokers, topic).getTopic();
        if (!described.getConfig().getCompact()) {
          throw new ArusException(
              Reason.INVALID_REQUEST,
              "a table needs a compacted topic, and \"%1$s\" is not; `arus topic update %1$s --compact` makes it so"
                  .formatted(topic));
        }
        var table = new Table<>(this, brokers, described);
        table.thread.start();
        return table;
      } catch (RuntimeException e) {
        brokers.close();
        throw e;
      }
    }
  }

  /**
   * Returns a future that completes when the table has every record that was stored before it was
   * opened, and the callback has been told of them. So it waits for any transaction that was open
   * then. It fails if the table stops before that.
   */
  public CompletableFuture<Void> caughtUp() {
    return caughtUp.copy();
  }

  /** Returns a key's value, or null if the table does not have the key. */
  public @Nullable V get(K key) {
    return contents.get(key);
  }

  /** Returns the number of keys. */
  public int size() {
    return contents.size();
  }

  /** Returns a copy of the table as it is now. */
  public Map<K, V> snapshot() {
    return contents.snapshot();
  }

  /**
   * Returns a future that completes when the table has stopped following its topic: normally after
   * a close, and otherwise with the reason. The table keeps its last contents.
   */
  public CompletableFuture<Void> termination() {
    return termination.copy();
  }

  /** Stops the table, and waits for a callback that is running, unless that is the caller. */
  @Override
  public void close() {
    closing.countDown();
    TableScan scan = currentScan;
    if (scan != null) {
      scan.close();
    }
    brokers.close();
    if (Thread.currentThread() != thread) {
      termination.exceptionally(failure -> null).join();
    }
  }

  private boolean closed() {
    return closing.getCount() == 0;
  }

  private void run() {
    Throwable failure = null;
    try {
      scanUntilClosed();
    } catch (Throwable e) { // The callback may throw anything.
      failure = closed() ? null : e;
    }
    brokers.close();
    if (failure == null) {
      caughtUp.completeExceptionally(Session.closed());
      termination.complete(null);
    } else {
      LOG.error("the table has stopped following the topic {}", topic.getName(), failure);
      caughtUp.completeExceptionally(failure);
      termination.completeExceptionally(failure);
    }
  }

  private void scanUntilClosed() {
    Backoff backoff = new Backoff();
    try {
      while (!closing.await(backoff.next().toNanos(), NANOSECONDS)) {
        long began = System.nanoTime();
        try {
          loadAndFollow();
        } catch (TableScan.Interruption e) {
          if (!closed()) {
            LOG.warn("the table of {} is reloading: {}", topic.getName(), e.getMessage());
          }
        }
        backoff.resetIfLasted(began);
      }
    } catch (InterruptedException e) {
      throw Errors.interrupted(e);
    }
  }

  /** Reads the topic from its beginning, replaces the contents, and then keeps them current. */
  private void loadAndFollow() throws TableScan.Interruption {
    try (TableScan scan = TableScan.open(brokers, topic)) {
      currentScan = scan;
      if (closed()) { // The close may have come too early to see this scan.
        return;
      }
      var load = new TableLoad(limit, scan.partitionCount());
      scan.readToEnds(load::add);
      contents.replace(load);
      if (!closed()) {
        caughtUp.complete(null);
      }
      scan.follow(contents::apply);
    }
  }
}
