package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Serializer;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.NamedProducer;
import io.arusmq.v1.Transaction;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.Scope;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Stores what an exactly-once handler sends. It is public only because the listener is in another
 * package: applications must not use it, and it may change in any release.
 *
 * <p>Any thread may prepare records. One thread at a time may do the rest.
 */
public final class OutputWriter {
  /** It is far above what a listener puts in one transaction, so that a send does not wait. */
  private static final long BUFFER_BYTES = 128 << 20;

  /** The heap that a prepared record takes besides its bytes. */
  private static final int RECORD_COST = 256;

  /** A serialized record, the trace context that it was sent in, and the heap that it takes. */
  public record Prepared(ProducerRecord<byte[], byte[]> record, Context context, long cost) {}

  private final NamedProducer named;
  private final Pipeline pipeline;
  private final RecordSender<byte[], byte[]> sender;
  private @Nullable Transaction current;

  private OutputWriter(NamedProducer named, Pipeline pipeline) {
    this.named = named;
    this.pipeline = pipeline;
    this.sender = new RecordSender<>(Serializer.bytes(), Serializer.bytes(), pipeline);
  }

  /** Opens a name. It takes over the connections, and closes them if it fails. */
  public static OutputWriter open(Brokers brokers, String name, Duration timeout) {
    try {
      var named = new NamedProducer(brokers, name, timeout, /* usesCheckpoints= */ false);
      var options = new SendOptions(Compression.NONE, /* mandatory= */ false);
      return new OutputWriter(
          named, new Pipeline(brokers, options, BUFFER_BYTES, timeout, timeout));
    } catch (RuntimeException e) {
      brokers.close();
      throw e;
    }
  }

  /** Returns the name, which ends the transactions. */
  public NamedProducer named() {
    return named;
  }

  /**
   * Serializes and copies a record. It throws if the record is malformed, or if its topic is known
   * to refuse it.
   */
  public <K, V> Prepared prepare(
      ProducerRecord<K, V> record, Serializer<K> keys, Serializer<V> values) {
    byte[] key = copy(RecordSender.serialize(keys, record.topic(), record.key(), "key"));
    byte[] value = copy(RecordSender.serialize(values, record.topic(), record.value(), "value"));
    var raw = new RawRecord(key, value, record.headers(), record.producerTime(), record.route());
    try {
      pipeline.check(record.topic(), record.partition(), raw);
    } catch (ArusException e) {
      if (!e
          .retryable()) { // An outage is not the record's fault, and its transaction waits it out.
        throw e;
      }
    }
    List<Header> headers =
        record.headers().isEmpty()
            ? List.of()
            : record.headers().stream().map(OutputWriter::copy).toList();
    long cost = raw.size + RECORD_COST * (1L + record.headers().size());
    return new Prepared(record.with(key, value, headers), Context.current(), cost);
  }

  private static Header copy(Header header) {
    return header.isNull() ? header : new Header(header.name(), header.value().clone());
  }

  private static byte @Nullable [] copy(byte @Nullable [] bytes) {
    return bytes == null ? null : bytes.clone();
  }

  /** Begins a transaction. */
  public void begin() {
    current = named.begin();
    pipeline.switchTo(current);
  }

  /** Sends a record in the current transaction. Every failure comes through the future. */
  @SuppressWarnings("try") // A scope is only ever closed.
  public CompletableFuture<Receipt> send(Prepared prepared) {
    try (Scope unused = prepared.context().makeCurrent()) {
      return sender.send(prepared.record(), current);
    }
  }

  /** Waits until the future of every record has completed. */
  public void flush() {
    pipeline.flush(Long.MAX_VALUE);
  }

  /**
   * Fails the records that are not stored yet, and tries once to abort their transaction. Returns
   * whether a broker has confirmed that.
   */
  public boolean abort() {
    pipeline.switchTo(null);
    flush();
    return named.tryAbort(Duration.ZERO);
  }

  /** Aborts what is open, and closes the connections. */
  public void close() {
    TransactionalProducer.close(named, pipeline);
  }
}
