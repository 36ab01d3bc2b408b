package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.ClientBuilder;
import io.arusmq.Deserializer;
import io.arusmq.Filter;
import io.arusmq.Position;
import io.arusmq.internal.Brokers;
import io.arusmq.v1.Open;
import io.arusmq.v1.Read;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Reads topics with no group, and so commits nothing. Each partition's records come in order, with
 * none missed or repeated when it reconnects.
 *
 * <p>One thread at a time may poll it. Any may wake it up or close it.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
public final class Reader<K, V> implements AutoCloseable {
  private final Brokers brokers;
  private final StreamSession session;
  private final Poller<K, V> poller;
  private final Spans spans;
  private final AtomicBoolean woken = new AtomicBoolean();

  private Reader(Brokers brokers, StreamSession session, Poller<K, V> poller) {
    this.brokers = brokers;
    this.session = session;
    this.poller = poller;
    this.spans = new Spans(brokers.tracing(), "");
  }

  /** Returns a builder of readers whose keys and values these deserializers read. */
  public static <K, V> Builder<K, V> builder(Deserializer<K> keys, Deserializer<V> values) {
    return new Builder<>(new Deserializers<>(keys, values));
  }

  /**
   * The settings of a reader.
   *
   * @param <K> the type of keys
   * @param <V> the type of values
   */
  public static final class Builder<K, V> extends ClientBuilder<Builder<K, V>> {
    private final Deserializers<K, V> deserializers;
    private List<String> topics = List.of();
    private List<Integer> partitions = List.of();
    private List<Filter> filters = List.of();
    private Position from = Position.earliest();
    private java.util.function.Consumer<Gap> onGap = Session::logGap;

    private Builder(Deserializers<K, V> deserializers) {
      this.deserializers = deserializers;
    }

    @Override
    protected Builder<K, V> self() {
      return this;
    }

    /** Sets the topics, of which at least one is required. */
    public Builder<K, V> topics(String... names) {
      topics = List.of(names);
      return this;
    }

    /** Sets the partitions to read in each topic. None means all, and those added later. */
    public Builder<K, V> partitions(int... numbers) {
      partitions = Arrays.stream(numbers).boxed().toList();
      return this;
    }

    /** Reads only records that match one of these filters, at most 100. None means all records. */
    public Builder<K, V> filters(Filter... anyOf) {
      filters = List.of(anyOf);
      return this;
    }

    /** Sets where to start in each partition. The default is the earliest record. */
    public Builder<K, V> from(Position start) {
      from = requireNonNull(start);
      return this;
    }

    /**
     * Sets the callback, run inside poll, for records that were removed unread. The default logs.
     */
    public Builder<K, V> onGap(java.util.function.Consumer<Gap> callback) {
      onGap = requireNonNull(callback);
      return this;
    }

    /**
     * Opens the reader.
     *
     * @throws ArusException if no broker answers, or one refuses, as for an unknown topic
     */
    public Reader<K, V> open() {
      if (topics.isEmpty()) {
        throw new IllegalStateException("the reader has no topics; name at least one");
      }
      Read.Builder read = Read.newBuilder();
      for (String topic : topics) {
        read.addSourcesBuilder()
            .setTopic(topic)
            .addAllPartitions(partitions)
            .addAllFilters(filters.stream().map(Filter::toProto).toList())
            .setStart(from.toProto());
      }
      var session = new StreamSession(/* member= */ false);
      Brokers brokers = brokers();
      try {
        new Connector(brokers, Open.newBuilder().setRead(read))
            .start(session, /* daemon= */ true, () -> {});
      } catch (RuntimeException e) {
        brokers.close();
        throw e;
      }
      var callbacks = new Callbacks(Callbacks.IGNORE_REBALANCES, onGap);
      var poller =
          new Poller<>(session, deserializers, callbacks, Poller.DEFAULT_MAX_RECORDS, null);
      return new Reader<>(brokers, session, poller);
    }
  }

  /**
   * Returns the next records, at most 500, waiting up to the timeout for some.
   *
   * @throws WakeupException if {@link #wakeup} was called
   * @throws DeserializationException with a record that cannot be deserialized; the next poll goes
   *     on after it
   * @throws ArusException if the reader has ended, as when its topic is deleted or damaged
   */
  public ConsumerRecords<K, V> poll(Duration timeout) {
    return spans.poll(() -> poller.poll(timeout, woken));
  }

  /** Makes the poll under way, or else the next, throw {@link WakeupException}. */
  public void wakeup() {
    woken.set(true);
    session.advance();
  }

  /** Ends the reader, and any poll under way. */
  @Override
  public void close() {
    session.end(null);
    brokers.close();
  }
}
