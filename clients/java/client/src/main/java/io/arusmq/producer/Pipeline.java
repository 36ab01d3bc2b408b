package io.arusmq.producer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Tracing;
import io.arusmq.v1.Transaction;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/** The untyped core of a producer: it owns the parts, and does the waiting on callers' threads. */
final class Pipeline {
  /** Bounds the lookup that checks whether a topic's settings have changed to allow a record. */
  private static final long RECHECK_NANOS = Duration.ofSeconds(1).toNanos();

  /** Bounds the wait for each thread to end, since a caller's stage can hold one up for ever. */
  private static final Duration GRACE = Duration.ofSeconds(2);

  private final Brokers brokers;
  private final long maxBlockNanos;
  private final ProducerLock lock;
  private final Buffer buffer;
  private final Topics topics;
  private final Dispatcher dispatcher;
  private final Senders senders;

  /** How far a record got. */
  private enum Offer {
    TAKEN,
    UNKNOWN_TOPIC,
    REFUSED
  }

  Pipeline(
      Brokers brokers,
      SendOptions options,
      long bufferBytes,
      Duration maxBlock,
      Duration deliveryTimeout) {
    this.brokers = brokers;
    this.maxBlockNanos = NANOSECONDS.convert(maxBlock);
    this.lock = new ProducerLock(brokers.threadName("producer-timers"));
    this.buffer = new Buffer(lock, bufferBytes, brokers.threadName("producer-futures"));
    this.senders = new Senders(lock, brokers, options, this::stop);
    this.topics = new Topics(lock, buffer, brokers, senders, deliveryTimeout);
    this.dispatcher = topics.dispatcher;
    buffer.completer.start();
  }

  @Nullable Tracing tracing() {
    return brokers.tracing();
  }

  /** Returns whether the caller is a stage of one of the futures. */
  boolean onCompleter() {
    return buffer.onCompleter();
  }

  /**
   * Makes later batches part of a transaction, or of none. It fails the records that are left from
   * the last one, so a batch never changes its transaction.
   */
  void switchTo(@Nullable Transaction transaction) {
    lock.run(
        () -> {
          dispatcher.abandonAll(transactionEnded());
          topics.repartitionAllIfReady();
          dispatcher.transaction = transaction;
        });
  }

  private static ArusException transactionEnded() {
    return new ArusException(Reason.TRANSACTION_ENDED, "the record's transaction is aborted");
  }

  /** Lets the open batches go without waiting to fill. */
  void seal() {
    lock.run(dispatcher::sealAll);
  }

  /** Buffers a record and returns its future, or throws if it is surely not stored. */
  CompletableFuture<Receipt> send(
      String name,
      @Nullable Integer partition,
      RawRecord record,
      @Nullable Transaction transaction) {
    long start = System.nanoTime();
    var future = new CompletableFuture<Receipt>();
    admit(
        name,
        partition,
        record,
        start,
        topic -> {
          if (!Objects.equals(transaction, dispatcher.transaction)) {
            throw transactionEnded(); // It was aborted while this send waited.
          }
          if (buffer.hasRoom()) {
            topics.add(topic, partition, record, future);
            return true;
          }
          if (!buffer.awaitRoom(remainingNanos(start))) {
            throw bufferFull(start);
          }
          return false;
        });
    return future;
  }

  /** Throws what send would, if the topic is unknown or its settings rule the record out. */
  void check(String name, @Nullable Integer partition, RawRecord record) {
    admit(name, partition, record, System.nanoTime(), topic -> true);
  }

  /**
   * Looks a record's topic up if need be, and calls take under the lock if the topic allows the
   * record. If take has waited and returns false, the topic is checked again.
   */
  private void admit(
      String topic,
      @Nullable Integer partition,
      RawRecord record,
      long start,
      Predicate<TopicState> take) {
    Offer offer = Offer.UNKNOWN_TOPIC;
    do {
      boolean rechecked = offer == Offer.REFUSED;
      offer = lock.get(() -> offer(topic, partition, record, rechecked, take));
      if (offer == Offer.UNKNOWN_TOPIC) {
        discover(topic, start);
      } else if (offer == Offer.REFUSED) {
        // The settings may have changed. If no broker answers, the known ones apply.
        var unused = lookUp(topic, Math.min(RECHECK_NANOS, remainingNanos(start)));
      }
    } while (offer != Offer.TAKEN);
  }

  private Offer offer(
      String name,
      @Nullable Integer partition,
      RawRecord record,
      boolean rechecked,
      Predicate<TopicState> take) {
    while (true) {
      buffer.checkOpen();
      TopicState topic = topics.known(name);
      if (topic == null) {
        return Offer.UNKNOWN_TOPIC;
      }
      ArusException refusal = topic.refusal(record, partition);
      if (refusal != null) {
        if (rechecked) {
          throw refusal;
        }
        return Offer.REFUSED;
      }
      if (take.test(topic)) {
        return Offer.TAKEN;
      }
    }
  }

  /** Returns how much longer a send may block. */
  private long remainingNanos(long start) {
    return maxBlockNanos - (System.nanoTime() - start);
  }

  private ArusException bufferFull(long start) {
    ArusException outage = dispatcher.lastFailure();
    String message =
        "the producer's buffer of %d bytes is still full after %d ms: %s"
            .formatted(
                buffer.limit,
                NANOSECONDS.toMillis(System.nanoTime() - start),
                outage == null
                    ? "send more slowly, or raise bufferBytes or maxBlock"
                    : outage.getMessage());
    return new ArusException(Reason.BUFFER_FULL, message, true, false, outage);
  }

  /** Looks up a topic that is new to the producer, for as long as a send may block. */
  private void discover(String topic, long start) {
    if (topic.isEmpty()) {
      throw new ArusException(Reason.INVALID_NAME, "the topic name is empty");
    }
    Backoff backoff = new Backoff();
    ArusException cause = null;
    while (true) {
      ArusException failure = lookUp(topic, remainingNanos(start));
      if (failure == null) {
        return;
      }
      if (cause == null || failure.reason() != Reason.TIMEOUT) {
        cause = failure; // A final timeout says less than the failure before it.
      }
      long wait = backoff.next().toNanos();
      if (!failure.retryable() || remainingNanos(start) <= wait) {
        throw cause;
      }
      try {
        NANOSECONDS.sleep(wait);
      } catch (InterruptedException e) {
        throw Errors.interrupted(e);
      }
    }
  }

  /** Looks a topic up once. Returns null on success, and otherwise the failure or timeout. */
  private @Nullable ArusException lookUp(String topic, long nanos) {
    var lookup =
        lock.get(
            () -> {
              buffer.checkOpen();
              return topics.lookUp(topic);
            });
    try {
      lookup.get(nanos, NANOSECONDS);
      return null;
    } catch (ExecutionException e) {
      return (ArusException) e.getCause();
    } catch (TimeoutException e) {
      String message =
          "the broker at %s did not describe the topic within maxBlock, %d ms; send again"
              .formatted(
                  brokers.directory().current().address(), NANOSECONDS.toMillis(maxBlockNanos));
      return new ArusException(Reason.TIMEOUT, message, true, false, e);
    } catch (InterruptedException e) {
      throw Errors.interrupted(e);
    }
  }

  void flush(long nanos) {
    lock.run(
        () -> {
          dispatcher.sealAll();
          buffer.awaitBatches(topics.lastBatch(), nanos);
        });
  }

  void close(long nanos) {
    lock.run(() -> buffer.refuseSends(new ArusException(Reason.CLOSED, "the producer is closed")));
    long start = System.nanoTime();
    try {
      flush(nanos);
      ClosedIds closed = lock.get(topics::takeIds);
      if (!closed.ids().isEmpty()) {
        closed.send(brokers.directory().current(), nanos - (System.nanoTime() - start));
      }
    } finally {
      stop(
          new ArusException(
              Reason.CLOSED, "the producer was closed before the broker confirmed the record"));
    }
    try {
      for (Thread sender : lock.get(senders::threads)) {
        sender.join(GRACE.toMillis());
      }
      if (!buffer.onCompleter()) {
        buffer.completer.join(GRACE.toMillis());
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt(); // The threads end all the same.
    }
  }

  /** Fails the records that are left, and makes every thread end. */
  private void stop(ArusException why) {
    lock.run(
        () -> {
          buffer.refuseSends(why);
          senders.stop(why);
          topics.cancelLookups(why);
          dispatcher.abandonAll(why);
          buffer.stop();
        });
    lock.stopTimers();
    brokers.close();
  }
}
