package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Serializer;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import io.arusmq.internal.NamedProducer;
import io.arusmq.producer.OutputWriter;
import io.arusmq.v1.GroupMode;
import io.arusmq.v1.Join;
import io.arusmq.v1.Open;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A member of a group that calls a {@link Handler} for each record, at least once. With an {@link
 * ExactlyOnceHandler}, what the handler sends is committed together with its record.
 *
 * <p>In a stream group, partitions are handled in parallel, and each in order. In a queue group,
 * the same goes for keys. The listener reconnects for as long as it takes, and keeps the JVM alive
 * until it is closed. It is safe for concurrent use.
 */
public final class Listener implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Listener.class);
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(30);

  /** Handlers run outside transactions, so these are short. A crash holds readers up this long. */
  private static final Duration TRANSACTION_TIMEOUT = Duration.ofSeconds(10);

  /** How long interrupted handlers have to return. */
  private static final Duration GRACE = Duration.ofMillis(500);

  private final Brokers brokers;
  private final Session session;
  private final WorkerPool pool;
  private final @Nullable Committer committer; // for an exactly-once handler
  private final CompletableFuture<Void> termination = new CompletableFuture<>();
  private boolean abandoned; // A close has stopped waiting. The session's lock guards it.

  private Listener(
      Brokers brokers, Session session, WorkerPool pool, @Nullable Committer committer) {
    this.committer = committer;
    this.brokers = brokers;
    this.session = session;
    this.pool = pool;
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
    private GroupMode mode = GroupMode.GROUP_MODE_UNSPECIFIED;
    private int concurrency; // 0 if it is not set
    private int prefetch; // 0 if it is not set
    private RebalanceListener rebalances = Callbacks.IGNORE_REBALANCES;
    private String producerName = "";
    private Duration transactionTimeout = TRANSACTION_TIMEOUT;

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

    /**
     * Sets the mode that the group must have, or is created with. By default the listener takes the
     * group as it is, and a new one is a stream group.
     */
    public Builder<K, V> mode(Mode expected) {
      mode =
          switch (expected) {
            case STREAM -> GroupMode.GROUP_MODE_STREAM;
            case QUEUE -> GroupMode.GROUP_MODE_QUEUE;
          };
      return this;
    }

    /**
     * Sets how many handlers run at once, each on a thread: 1 to 10,000. The default is one for
     * each partition in a stream group, and 1 in a queue group.
     */
    public Builder<K, V> concurrency(int handlers) {
      concurrency = count("concurrency", handlers);
      return this;
    }

    /**
     * Sets how many unsettled records a queue's member may hold, those being handled included: 1 to
     * 10,000. By default the broker sizes it from the concurrency and the member's pace. A stream
     * group has no use for it.
     */
    public Builder<K, V> prefetch(int records) {
      prefetch = count("prefetch", records);
      return this;
    }

    private static int count(String setting, int value) {
      if (value < 1 || value > QueueSession.MAX_RECORDS) {
        throw new IllegalArgumentException(
            "the " + setting + " must be from 1 to 10,000, not " + value);
      }
      return value;
    }

    /** Sets the listener for partition changes. Exceptions that it throws are logged. */
    public Builder<K, V> rebalanceListener(RebalanceListener listener) {
      rebalances = requireNonNull(listener);
      return this;
    }

    /**
     * Sets the name of an exactly-once handler's transactional producer. A process that restarts
     * under it aborts at once what its predecessor left open. Each listener needs a name of its
     * own. By default the broker makes one up, which is just as safe.
     */
    public Builder<K, V> producerName(String name) {
      producerName = requireNonNull(name, "the producer's name");
      return this;
    }

    /**
     * Sets how long one of an exactly-once handler's transactions may take to store and commit its
     * records: 100 ms to 15 minutes, 10 s by default. The handler's own time does not count.
     */
    public Builder<K, V> transactionTimeout(Duration timeout) {
      transactionTimeout = NamedProducer.checkTimeout(timeout);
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
     * @throws ArusException if no broker answers, or one refuses, as for an unknown topic or a
     *     group of another mode
     */
    public Listener start(Handler<K, V> handler) {
      requireNonNull(handler, "the handler");
      return startWith(brokers -> handler);
    }

    /**
     * Joins the group, and starts to answer requests. The serializer is for the replies' values.
     *
     * <p>A record that was handled is committed even if its reply cannot be delivered, as when its
     * caller has gone or it is not a request. That is logged. A reply that is too large, or cannot
     * be serialized, dead-letters the request, so its caller learns why.
     *
     * @throws ArusException as {@link #start} does, or if the cluster has no request and reply
     */
    public <R> Listener startReplying(Serializer<R> replies, ReplyHandler<K, V, R> handler) {
      requireNonNull(replies, "the reply serializer");
      requireNonNull(handler, "the handler");
      return startWith(
          brokers -> {
            brokers.require("request-reply", "a replying listener");
            return new Replier<>(brokers, replies, handler);
          });
    }

    private Listener startWith(Function<Brokers, Handler<K, V>> handlerOf) {
      if (!producerName.isEmpty()) {
        throw new IllegalStateException(
            "a producer's name is set, which only startExactlyOnce uses");
      }
      Join.Builder join = fullJoin();
      Brokers brokers = brokers();
      try {
        Handler<K, V> handler = handlerOf.apply(brokers);
        var connector = new Connector(brokers, Open.newBuilder().setJoin(join));
        Handler<byte[], byte[]> raw =
            new Spans(brokers.tracing(), join.getGroup())
                .around(record -> handler.handle(deserializers.apply(record)));
        return launch(brokers, connector, sessionOf(connector), raw, /* committer= */ null);
      } catch (RuntimeException e) {
        brokers.close();
        throw e;
      }
    }

    /**
     * Joins the group, and starts to handle records so that each one's sends are committed together
     * with its offset or its ack. The serializers are for the records that the handler sends.
     *
     * @throws ArusException as {@link #start} does, or if the cluster has no transactions
     */
    public <A, B> Listener startExactlyOnce(
        Serializer<A> keys, Serializer<B> values, ExactlyOnceHandler<K, V, A, B> handler) {
      requireNonNull(keys, "the key serializer");
      requireNonNull(values, "the value serializer");
      requireNonNull(handler, "the handler");
      Join.Builder join = fullJoin();
      Brokers brokers = brokers();
      var writer = OutputWriter.open(brokers, producerName, transactionTimeout);
      try {
        var connector = new Connector(brokers, Open.newBuilder().setJoin(join));
        Session session = sessionOf(connector);
        var committer = new Committer(session, writer, brokers.threadName("committer"));
        var spans = new Spans(brokers.tracing(), join.getGroup());
        Handler<byte[], byte[]> raw =
            record -> {
              var output = new Output<>(writer, keys, values);
              Handler<byte[], byte[]> call = r -> output.collect(handler, deserializers.apply(r));
              spans.around(call).handle(record);
              committer.add(record, output);
            };
        return launch(brokers, connector, session, raw, committer);
      } catch (RuntimeException e) {
        writer.close();
        throw e;
      }
    }

    private Join.Builder fullJoin() {
      Join.Builder join = join().toBuilder().addAllTopics(topics).setMode(mode);
      return join.setConcurrency(Math.max(concurrency, 1))
          .setPrefetch(prefetch)
          .setCommitsEach(true);
    }

    private static Session sessionOf(Connector connector) {
      return connector.opened().getMode() == GroupMode.GROUP_MODE_QUEUE
          ? new QueueSession(connector.opened())
          : new StreamSession(/* member= */ true);
    }

    private Listener launch(
        Brokers brokers,
        Connector connector,
        Session session,
        Handler<byte[], byte[]> handler,
        @Nullable Committer committer) {
      String name = brokers.threadName("handler");
      WorkerPool pool =
          session instanceof QueueSession queue
              ? workOn(queue, name, handler)
              : workOn((StreamSession) session, name, handler);
      var listener = new Listener(brokers, session, pool, committer);
      if (committer != null) {
        committer.start();
      }
      connector.start(session, /* daemon= */ false, listener::terminate);
      return listener;
    }

    private WorkerPool workOn(StreamSession session, String name, Handler<byte[], byte[]> handler) {
      var pool =
          new WorkerPool(
              session, concurrency == 0 ? Threads.onDemand(name) : Threads.pool(name, concurrency));
      var workers = new StreamWorkers(session, pool, handler, new Callbacks(rebalances, onGap));
      session.watch(workers::schedule);
      return pool;
    }

    private WorkerPool workOn(QueueSession session, String name, Handler<byte[], byte[]> handler) {
      var pool = new WorkerPool(session, Threads.onDemand(name));
      var workers = new QueueWorkers(session, pool, Math.max(concurrency, 1), handler, onGap);
      session.watch(workers::schedule);
      return pool;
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
   * Lets the running handlers finish, commits or settles their records, and leaves the group.
   * Records that a queue had prefetched go back at once, with no attempt used. Handlers still
   * running at the timeout are interrupted and get half a second more; what they then throw uses no
   * attempt. Called from a handler, it begins the close and returns at once.
   *
   * @throws ArusException if a handler would not stop, or no broker confirmed the last commits
   */
  public void close(Duration timeout) {
    boolean endedBefore = session.ended();
    session.beginClosing();
    if (pool.isCurrentThread()) {
      return;
    }
    try {
      if (!session.await(this::userCodeDone, Session.after(timeout))) {
        pool.cancel();
        session.await(this::userCodeDone, Session.after(GRACE));
      }
    } finally {
      synchronized (session) {
        abandoned = true;
        pool.cancel();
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

  private boolean userCodeDone() {
    return abandoned || (session.ended() && session.userCodeDone());
  }

  /** Runs when the session has ended. */
  private void terminate() {
    if (committer != null) {
      committer.close();
    }
    brokers.close();
    ArusException failure = session.failure();
    if (failure != null) {
      LOG.error("the listener has stopped: {}", failure.getMessage());
    }
    try {
      session.await(this::userCodeDone, Session.after(Duration.ofSeconds(Long.MAX_VALUE)));
    } finally {
      pool.shutDown();
      if (failure == null) {
        termination.complete(null);
      } else {
        termination.completeExceptionally(failure);
      }
    }
  }
}
