package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Directory;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.event.Level;

/**
 * A thread and a stream for each address that has something to send. Batches that need forwarding
 * go on the current broker's stream, together with those for the partitions that it leads. The
 * producer lock guards the state.
 */
final class Senders {
  private static final Logger LOG = LoggerFactory.getLogger(Producer.class);

  private final ProducerLock lock;
  private final Directory directory;
  private final String threadName;
  private final SendOptions options;
  private final Consumer<ArusException> onFault;

  private final Map<Server, Sender> running = new HashMap<>();
  private final Backoff pause = new Backoff(); // shared, so it grows while brokers fail in turn
  private @Nullable ArusException stopped;

  /**
   * If a thread dies, onFault must stop the producer. Otherwise its futures would never complete.
   */
  Senders(
      ProducerLock lock, Brokers brokers, SendOptions options, Consumer<ArusException> onFault) {
    this.lock = lock;
    this.directory = brokers.directory();
    this.threadName = brokers.threadName("producer-sender");
    this.options = options;
    this.onFault = onFault;
  }

  /**
   * Returns the destination for an address. Its thread ends once it is idle and no longer in use.
   */
  Destination destination(Server server, Dispatcher dispatcher) {
    Sender sender = running.get(server);
    if (sender == null) {
      sender = new Sender(new Destination(server, lock.newCondition()), dispatcher);
      running.put(server, sender);
      sender.thread.start();
    }
    return sender.destination;
  }

  /** Notes that a batch was stored, which resets the backoff. */
  void progressed() {
    pause.reset();
  }

  /** Makes the threads end. */
  void stop(ArusException why) {
    stopped = why;
    for (Sender sender : running.values()) {
      if (sender.stream != null) {
        sender.stream.end(why);
      }
      sender.destination.sendable.signal();
    }
  }

  List<Thread> threads() {
    return running.values().stream().map(sender -> sender.thread).toList();
  }

  private final class Sender {
    final Destination destination;
    final Dispatcher dispatcher;
    final Thread thread = ProducerLock.daemon(threadName, this::run);
    @Nullable ProduceStream stream;

    Sender(Destination destination, Dispatcher dispatcher) {
      this.destination = destination;
      this.dispatcher = dispatcher;
    }

    private void run() {
      try {
        while (lock.get(this::hasWork)) {
          long opened = System.nanoTime();
          ProduceStream next = new ProduceStream(lock, dispatcher, directory, destination);
          lock.run(() -> adopt(next));
          ArusException why = next.run(options);
          if (lock.get(() -> streamEnded(why, next.unread()))) {
            LOG.atLevel(Errors.routine(why) ? Level.INFO : Level.WARN)
                .log("the producer is reconnecting: {}", why.getMessage());
          }
          lock.run(() -> backOff(opened));
        }
      } catch (RuntimeException | Error e) {
        LOG.error("the producer has stopped", e);
        onFault.accept(
            new ArusException(Reason.INTERNAL, "the producer has stopped: " + e, false, false, e));
      }
    }

    /**
     * Returns whether there is work. If not, the thread ends, and the next batch for this address
     * starts another.
     */
    private boolean hasWork() {
      dispatcher.reroute(destination); // A better route may have appeared during the backoff.
      if (stopped != null || destination.ready.isEmpty()) {
        running.remove(destination.server);
        return false;
      }
      return true;
    }

    private void adopt(ProduceStream next) {
      stream = next;
      if (stopped != null) {
        next.end(stopped);
      }
    }

    /** Returns whether this begins an outage that holds records up. */
    private boolean streamEnded(ArusException why, boolean unread) {
      stream = null;
      directory.avoid(destination.server, why);
      if (Errors.denied(why)) {
        dispatcher.denied(destination, why, unread);
        return false;
      }
      return dispatcher.streamEnded(destination, why, unread);
    }

    /** Waits out the backoff. That holds up only the queues that have nowhere else to go. */
    private void backOff(long opened) {
      pause.resetIfLasted(opened);
      ProducerLock.await(destination.sendable, pause.next().toNanos(), () -> stopped != null);
    }
  }
}
