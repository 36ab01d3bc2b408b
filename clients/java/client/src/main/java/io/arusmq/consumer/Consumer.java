package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.TopicPartition;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.KafkaProperties;
import io.arusmq.v1.GroupMode;
import io.arusmq.v1.Join;
import io.arusmq.v1.Open;
import io.grpc.Deadline;
import java.time.Duration;
import java.util.Collection;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/**
 * A member of a stream group that is polled, as Kafka's is. Records arrive at least once. A queue
 * group needs a {@link Listener}.
 *
 * <p>One thread at a time may use it, but for {@link #wakeup}. It sends heartbeats and reconnects
 * in the background. Calls that need a broker wait for up to the request timeout.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
public final class Consumer<K, V> implements AutoCloseable {
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(30);

  private final Join join;
  private final Deserializers<K, V> deserializers;
  private final java.util.function.Consumer<Gap> onGap;
  private final int maxPollRecords;
  private final boolean autoCommit;
  private final Brokers brokers;
  private final Spans spans;
  private final ExecutorService completer;
  private final AtomicBoolean woken = new AtomicBoolean();

  private volatile @Nullable Subscription<K, V> subscription;
  private @Nullable Deadline closeBy;
  private boolean closed;

  private Consumer(Builder<K, V> builder, Join join, Brokers brokers) {
    this.join = join;
    this.brokers = brokers;
    deserializers = builder.deserializers;
    onGap = builder.onGap;
    maxPollRecords = builder.maxPollRecords;
    autoCommit = builder.autoCommit;
    spans = new Spans(brokers.tracing(), join.getGroup());
    completer = Threads.pool(brokers.threadName("commit"), 1);
  }

  /** Returns a builder of consumers whose keys and values these deserializers read. */
  public static <K, V> Builder<K, V> builder(Deserializer<K> keys, Deserializer<V> values) {
    return new Builder<>(new Deserializers<>(keys, values));
  }

  /** Returns a consumer with settings under Kafka's names, the deserializers among them. */
  public static <K, V> Consumer<K, V> create(Properties properties) {
    var settings = new KafkaProperties(properties);
    Deserializer<K> keys = required(settings, "key.deserializer");
    Deserializer<V> values = required(settings, "value.deserializer");
    return builder(keys, values).build(settings);
  }

  /** Returns a consumer with settings under Kafka's names, and these deserializers. */
  public static <K, V> Consumer<K, V> create(
      Properties properties, Deserializer<K> keys, Deserializer<V> values) {
    return builder(keys, values).build(new KafkaProperties(properties));
  }

  private static <T> Deserializer<T> required(KafkaProperties settings, String name) {
    return settings
        .<T>deserializer(name)
        .orElseThrow(
            () ->
                new IllegalArgumentException(name + " is not set; set it, or pass deserializers"));
  }

  /**
   * The settings of a consumer.
   *
   * @param <K> the type of keys
   * @param <V> the type of values
   */
  public static final class Builder<K, V> extends MemberBuilder<Builder<K, V>> {
    private final Deserializers<K, V> deserializers;
    private int maxPollRecords = Poller.DEFAULT_MAX_RECORDS;
    private boolean autoCommit;

    private Builder(Deserializers<K, V> deserializers) {
      this.deserializers = deserializers;
    }

    @Override
    protected Builder<K, V> self() {
      return this;
    }

    /** Sets the most records that a poll returns. The default is 500. */
    public Builder<K, V> maxPollRecords(int count) {
      if (count < 1) {
        throw new IllegalArgumentException("a poll must return at least 1 record, not " + count);
      }
      maxPollRecords = count;
      return this;
    }

    /**
     * Sets whether each poll commits what earlier polls returned. It is off by default. Closing
     * never commits the last poll's records, since an exception may have cut their processing
     * short.
     */
    public Builder<K, V> autoCommit(boolean on) {
      autoCommit = on;
      return this;
    }

    /** Returns the consumer. It connects when it subscribes. */
    public Consumer<K, V> build() {
      return new Consumer<>(this, join(), brokers());
    }

    private Consumer<K, V> build(KafkaProperties settings) {
      take(settings);
      settings.flag("enable.auto.commit").ifPresent(this::autoCommit);
      settings
          .number("max.poll.records", 1, Integer.MAX_VALUE)
          .map(Long::intValue)
          .ifPresent(this::maxPollRecords);
      settings.finish();
      return build();
    }
  }

  /** Subscribes as {@link #subscribe(Collection, RebalanceListener)} does, with no listener. */
  public void subscribe(Collection<String> topics) {
    subscribe(topics, Callbacks.IGNORE_REBALANCES);
  }

  /**
   * Joins the group for these topics, after leaving it if there was an earlier subscription. No
   * topics means all those that the group is already bound to.
   *
   * @throws ArusException if no broker answers, or one refuses, as for an unknown topic or a queue
   *     group
   */
  public void subscribe(Collection<String> topics, RebalanceListener listener) {
    requireOpen();
    var callbacks = new Callbacks(requireNonNull(listener), onGap);
    var role = join.toBuilder().setMode(GroupMode.GROUP_MODE_STREAM).addAllTopics(topics);
    leave(deadline());
    var session = new StreamSession(/* member= */ true);
    var commits = new Commits(session, completer);
    session.watch(partition -> commits.settle());
    connect(role).start(session, /* daemon= */ true, () -> {});
    var poller = new Poller<>(session, deserializers, callbacks, maxPollRecords, commits);
    subscription = new Subscription<>(session, commits, poller);
  }

  private Connector connect(Join.Builder role) {
    try {
      return new Connector(brokers, Open.newBuilder().setJoin(role));
    } catch (ArusException e) {
      if (e.reason() != Reason.MODE_MISMATCH) {
        throw e;
      }
      String message = "a Consumer polls only stream groups, so use a Listener: " + e.getMessage();
      throw new ArusException(Reason.MODE_MISMATCH, message);
    }
  }

  /**
   * Returns the next records, waiting up to the timeout for some. The rebalance listener runs in
   * here. A redriven record is returned alone.
   *
   * @throws WakeupException if {@link #wakeup} was called
   * @throws DeserializationException each time that a record which cannot be deserialized is next,
   *     until it is passed to {@link #fail} or its partition is sought or paused
   * @throws ArusException once if a partition is damaged, and always if the consumer has ended
   */
  public ConsumerRecords<K, V> poll(Duration timeout) {
    Subscription<K, V> s = subscribed();
    if (autoCommit) {
      s.commits.commitQuietly();
    }
    return spans.poll(() -> s.poll(timeout, woken));
  }

  /**
   * Commits all that polls have returned, and waits until that is durable.
   *
   * @throws ArusException with {@link Reason#STALE_EPOCH} if some of it is from a partition that
   *     has since been lost or moved. The rest is committed, and polling may go on.
   */
  public void commitSync() {
    subscribed().commits.commitAll(deadline());
  }

  /** Commits a record and those before it in its partition, as {@link #commitSync()} does. */
  public void commitSync(ConsumerRecord<?, ?> record) {
    subscribed().commit(record, deadline());
  }

  /**
   * Commits the next offset to read in each partition, as {@link #commitSync()} does. An offset may
   * not pass what polls have returned. One behind the last commit does nothing: a seek goes back.
   */
  public void commitSync(Map<TopicPartition, Long> offsets) {
    subscribed().commit(offsets, deadline());
  }

  /**
   * Commits all that polls have returned. The future completes, on a thread of the consumer's, once
   * that is durable, or fails when a partition is lost or the consumer closes first.
   */
  public CompletableFuture<Void> commitAsync() {
    return subscribed().commits.commitAllAsync();
  }

  /**
   * Commits the records before this one in its partition, and uses one of its attempts: it comes
   * again after the group's backoff, or is dead-lettered. The cause may be a {@link
   * RejectException} or a {@link RetryAfterException}.
   *
   * <p>The partition's later records come again too, so skip those that were already polled.
   * Committing or failing them does nothing.
   */
  public void fail(ConsumerRecord<?, ?> record, Throwable cause) {
    subscribed().fail(record, requireNonNull(cause), deadline());
  }

  /** Moves to an offset, as {@link #seek(TopicPartition, Position)} does. */
  public void seek(TopicPartition partition, long offset) {
    seek(partition, Position.atOffset(offset));
  }

  /** Moves in an assigned partition. Unlike Kafka's seek, it moves the committed offset too. */
  public void seek(TopicPartition partition, Position to) {
    subscribed().seek(partition, to, deadline());
  }

  /** Makes polls return nothing of these partitions, until they are resumed or given up. */
  public void pause(Collection<TopicPartition> partitions) {
    subscribed().setPaused(partitions, true);
  }

  /** Undoes {@link #pause}. */
  public void resume(Collection<TopicPartition> partitions) {
    subscribed().setPaused(partitions, false);
  }

  /** Returns the partitions that are paused. */
  public Set<TopicPartition> paused() {
    Subscription<K, V> s = subscription;
    return s == null ? Set.of() : s.assignment(/* pausedOnly= */ true);
  }

  /** Returns the partitions held as of the last poll, the group's {@code _retry} one included. */
  public Set<TopicPartition> assignment() {
    Subscription<K, V> s = subscription;
    return s == null ? Set.of() : s.assignment(/* pausedOnly= */ false);
  }

  /** Returns the offset from which polls go on in an assigned partition. */
  public long position(TopicPartition partition) {
    return subscribed().position(partition, deadline());
  }

  /**
   * Makes the current poll, or else the next, throw {@link WakeupException}. Any thread may call
   * it.
   */
  public void wakeup() {
    woken.set(true);
    Subscription<K, V> s = subscription;
    if (s != null) {
      s.session.advance();
    }
  }

  /** Closes the consumer as {@link #close(Duration)} does, with 30 s to do it in. */
  @Override
  public void close() {
    close(CLOSE_TIMEOUT);
  }

  /**
   * Revokes the partitions, waits for the commits that were asked for, and leaves the group. It
   * commits nothing of its own accord.
   *
   * @throws ArusException if no broker confirmed those commits in time
   */
  public void close(Duration timeout) {
    if (closeBy != null) {
      return;
    }
    closeBy = Session.after(timeout);
    try {
      leave(closeBy);
    } finally {
      closed = true;
      completer.shutdown();
      brokers.close();
    }
  }

  private void leave(Deadline deadline) {
    Subscription<K, V> s = subscription;
    try {
      if (s != null) {
        s.leave(deadline);
      }
    } finally {
      subscription = null;
    }
  }

  private Deadline deadline() {
    Deadline usual = Session.after(brokers.requestTimeout());
    return closeBy == null ? usual : usual.minimum(closeBy);
  }

  private void requireOpen() {
    if (closed) {
      throw Session.closed();
    }
  }

  private Subscription<K, V> subscribed() {
    requireOpen();
    Subscription<K, V> s = subscription;
    if (s == null) {
      throw new IllegalStateException("the consumer has no topics; call subscribe first");
    }
    return s;
  }
}
