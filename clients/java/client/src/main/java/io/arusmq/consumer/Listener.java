package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import io.arusmq.v1.Open;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A member of a group that calls a {@link Handler} for each record, at least once.
 *
 * <p>Partitions are handled in parallel, and each in order. The listener reconnects for as long as
 * it takes, and keeps the JVM alive until it is closed. It is safe for concurrent use.
 */
public final class Listener implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Listener.class);
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(30);

  /** How long interrupted handlers have to return. */
  private static final Duration GRACE = Duration.ofMillis(500);

  private final Brokers brokers;
  private final Session session;
  private final Workers<?, ?> workers;
  private final CompletableFuture<Void> termination = new CompletableFuture<>();
  private boolean abandoned; // A close has stopped waiting. The session's lock guards it.

  private Listener(Brokers brokers, Session session, Workers<?, ?> workers) {
    this.brokers = brokers;
    this.session = session;
    this.workers = workers;
  }

  /** Returns a builder of listeners whose keys and values these deserializers read. */
  public static <K, V> Builder<K, V> builder(Deserializer<K> keys, Deserializer<V> values) {
    return new Builder<>(new Deserializers<>(keys, values));
  }

  /**
   * The settings of a listener.
   *
   * @param <K> the type of keys
   * @param <V> the type of values
   */
  public static final class Builder<K, V> extends MemberBuilder<Builder<K, V>> {
    private final Deserializers<K, V> deserializers;
    private List<String> topics = List.of();
    private int concurrency = 16;
    private RebalanceListener rebalances = Callbacks.IGNORE_REBALANCES;

    private Builder(Deserializers<K, V> deserializers) {
      this.deserializers = deserializers;
    }

    @Override
    protected Builder<K, V> self() {
      return this;
    }

    /** Sets the topics. None means all those that the group is already bound to. */
    public Builder<K, V> topics(String... names) {
      topics = List.of(names);
      return this;
    }

    /** Sets how many partitions are handled at once. The default is 16. */
    public Builder<K, V> concurrency(int threads) {
      if (threads < 1) {
        throw new IllegalArgumentException("the concurrency must be at least 1, not " + threads);
      }
      concurrency = threads;
      return this;
    }

    /** Sets who is told of partitions. What it throws is logged. */
    public Builder<K, V> rebalanceListener(RebalanceListener listener) {
      rebalances = requireNonNull(listener);
      return this;
    }

    /** Takes settings under Kafka's names, and warns of those that mean nothing to a listener. */
    public Builder<K, V> properties(Properties properties) {
      var settings = new KafkaProperties(properties);
      take(settings);
      settings.finish();
      return this;
    }

    /**
     * Joins the group and starts to handle records.
     *
     * @throws ArusException if no broker answers, or one refuses, as for an unknown topic
     */
    public Listener start(Handler<K, V> handler) {
      requireNonNull(handler, "the handler");
      var session = new Session(Open.newBuilder().setJoin(join().toBuilder().addAllTopics(topics)));
      Brokers brokers = brokers();
      var pool = Threads.pool(brokers.threadName("handler"), concurrency);
      var callbacks = new Callbacks(rebalances, onGap);
      var workers = new Workers<>(session, pool, deserializers, handler, callbacks);
      session.watch(workers::schedule);
      var listener = new Listener(brokers, session, workers);
      try {
        Connector.start(brokers, session, /* daemon= */ false, listener::terminate);
      } catch (RuntimeException e) {
        brokers.close();
        throw e;
      }
      return listener;
    }
  }

  /**
   * Returns a future that completes when the listener has stopped: normally after a clean close,
   * and otherwise with the reason, such as another process taking its member id.
   */
  public CompletableFuture<Void> termination() {
    return termination.copy();
  }

  /** Closes the listener as {@link #close(Duration)} does, with 30 s to do it in. */
  @Override
  public void close() {
    close(CLOSE_TIMEOUT);
  }

  /**
   * Finishes the records in hand, commits, and leaves the group. Handlers still running at the
   * timeout are interrupted and get half a second more; what they then throw uses no attempt.
   * Called from a handler, it begins the close and returns at once.
   *
   * @throws ArusException if a handler would not stop, or no broker confirmed the last commits
   */
  public void close(Duration timeout) {
    boolean endedBefore = session.ended();
    session.beginClosing();
    if (workers.isCurrentThread()) {
      return;
    }
    try {
      if (!session.await(this::quiet, Session.after(timeout))) {
        workers.cancel();
        session.await(this::quiet, Session.after(GRACE));
      }
    } finally {
      synchronized (session) {
        abandoned = true;
        workers.cancel();
        session.giveUp();
        session.notifyAll();
      }
    }
    termination.exceptionally(failure -> null).join();
    ArusException failure = session.failure();
    if (failure != null && !endedBefore) {
      throw failure;
    }
  }

  private boolean quiet() {
    return abandoned || (session.ended() && session.partitions.isEmpty());
  }

  /** Runs when the session has ended. */
  private void terminate() {
    brokers.close();
    ArusException failure = session.failure();
    if (failure != null) {
      LOG.error("the listener has stopped: {}", failure.getMessage());
    }
    try {
      session.await(this::quiet, Session.after(Duration.ofSeconds(Long.MAX_VALUE)));
    } finally {
      workers.shutDown();
      if (failure == null) {
        termination.complete(null);
      } else {
        termination.completeExceptionally(failure);
      }
    }
  }
}
