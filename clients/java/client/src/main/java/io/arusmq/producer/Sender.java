package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import java.time.Duration;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The thread that keeps a stream open while there is something to send. */
final class Sender {
  private static final Logger LOG = LoggerFactory.getLogger(Producer.class);

  /** A stream that lasts this long shows that the trouble before it is over. */
  private static final long HEALTHY_NANOS = Duration.ofSeconds(1).toNanos();

  final Thread thread;

  private final Guard guard;
  private final Dispatcher dispatcher;
  private final Brokers brokers;
  private final Compression compression;
  private final Consumer<ArusException> onFault;
  private final Backoff pause = new Backoff();

  // The guard covers these.
  private @Nullable ProduceStream stream;
  private @Nullable ArusException stopped;

  /** Should the thread die, onFault must stop the producer, or its futures would never complete. */
  Sender(
      Guard guard,
      Dispatcher dispatcher,
      Brokers brokers,
      Compression compression,
      Consumer<ArusException> onFault) {
    this.guard = guard;
    this.dispatcher = dispatcher;
    this.brokers = brokers;
    this.compression = compression;
    this.onFault = onFault;
    this.thread = Guard.daemon(brokers.threadName("producer-sender"), this::run);
  }

  /** Makes the thread end. The caller holds the guard. */
  void stop(ArusException why) {
    stopped = why;
    if (stream != null) {
      stream.end(why);
    }
    dispatcher.sendable.signal();
  }

  private void run() {
    try {
      while (guard.get(this::awaitWork)) {
        runStream();
      }
    } catch (RuntimeException | Error e) {
      LOG.error("the producer has stopped", e);
      onFault.accept(
          new ArusException(Reason.INTERNAL, "the producer has stopped: " + e, false, false, e));
    }
  }

  private boolean awaitWork() {
    Guard.await(
        dispatcher.sendable, Long.MAX_VALUE, () -> stopped != null || dispatcher.hasReady());
    return stopped == null;
  }

  private void runStream() {
    long opened = System.nanoTime();
    Brokers.Server server = brokers.current();
    ProduceStream next = new ProduceStream(guard, dispatcher, server);
    guard.run(() -> adopt(next));
    ArusException why = next.run(compression);
    brokers.avoid(server);

    if (guard.get(() -> streamEnded(why))) {
      LOG.warn("the producer is reconnecting: {}", why.getMessage());
    }
    if (System.nanoTime() - opened > HEALTHY_NANOS) {
      pause.reset();
    }
    long wait = pause.next().toNanos();
    guard.run(() -> Guard.await(dispatcher.sendable, wait, () -> stopped != null));
  }

  private void adopt(ProduceStream next) {
    stream = next;
    if (stopped != null) {
      next.end(stopped);
    }
  }

  /** Returns whether this begins an outage that holds records up. */
  private boolean streamEnded(ArusException why) {
    boolean news = dispatcher.outage == null && dispatcher.hasBatches();
    stream = null;
    dispatcher.streamEnded(why);
    return news;
  }
}
