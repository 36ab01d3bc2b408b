package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.producer.OutputWriter;
import io.arusmq.producer.ProducerRecord;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Collects what an {@link ExactlyOnceHandler} sends for one record. Nothing leaves the process
 * until the handler has returned. It is safe for concurrent use until then.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
public final class Output<K, V> {
  private static final long MAX_BYTES = 32 << 20;

  private final OutputWriter writer;
  private final Serializer<K> keys;
  private final Serializer<V> values;

  private final List<OutputWriter.Prepared> sends = new ArrayList<>();
  private long cost;
  private @Nullable ArusException refusal; // of the first send that failed
  private boolean finished;

  Output(OutputWriter writer, Serializer<K> keys, Serializer<V> values) {
    this.writer = writer;
    this.keys = keys;
    this.values = values;
  }

  /**
   * Adds a record. The first time that the listener sees a topic, it waits to look that up.
   *
   * @throws ArusException if the record is known not to fit, as when it is too large or its topic
   *     does not exist, or if this call of the handler would send over 32 MiB. The handled record
   *     then fails, even if the handler catches this and returns.
   * @throws IllegalStateException if the handler has returned
   */
  public void send(ProducerRecord<K, V> record) {
    checkNotFinished();
    try {
      add(writer.prepare(record, keys, values));
    } catch (ArusException e) {
      refused(e);
      throw e;
    }
  }

  private synchronized void refused(ArusException why) {
    if (refusal == null) {
      refusal = why;
    }
  }

  private synchronized void add(OutputWriter.Prepared send) {
    checkNotFinished();
    if (cost + send.cost() > MAX_BYTES) {
      throw new ArusException(
          Reason.LIMIT_EXCEEDED,
          "a handler may send 32 MiB for one record, counting 256 bytes for each send and header");
    }
    sends.add(send);
    cost += send.cost();
  }

  private synchronized void checkNotFinished() {
    if (finished) {
      throw new IllegalStateException(
          "the handler has returned, so its output takes no more records");
    }
  }

  /** Calls a handler with this output, and throws if the handler did or one of its sends failed. */
  <A, B> void collect(ExactlyOnceHandler<A, B, K, V> handler, ConsumerRecord<A, B> record)
      throws Exception {
    ArusException failure;
    try {
      handler.handle(record, this);
    } finally {
      synchronized (this) {
        finished = true;
        failure = refusal;
      }
    }
    if (failure != null) {
      throw failure;
    }
  }

  synchronized List<OutputWriter.Prepared> sends() {
    return sends;
  }

  /** Returns the heap that the records take. */
  synchronized long cost() {
    return cost;
  }
}
