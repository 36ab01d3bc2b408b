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
 * A thread and a stream for each address that has something to send. The stream that forwards is
 * simply the current broker's, so a leader's own batches share it. The guard covers the state.
 */
final class Senders {
  private static final Logger LOG = LoggerFactory.getLogger(Producer.class);

  private final Guard guard;
  private final Directory directory;
  private final String threadName;
  private final SendOptions options;
  private final Consumer<ArusException> onFault;

  private final Map<Server, Sender> running = new HashMap<>();
  private final Backoff pause = new Backoff(); // shared, so it grows while brokers fail in turn
  private @Nullable ArusException stopped;

  /** Should a thread die, onFault must stop the producer, or its futures would never complete. */
  Senders(Guard guard, Brokers brokers, SendOptions options, Consumer<ArusException> onFault) {
    this.guard = guard;
    this.directory = brokers.directory();
    this.threadName = brokers.threadName("producer-sender");
    this.options = options;
    this.onFault = onFault;
  }

  /** Returns the outlet for an address. Its thread ends once it is idle and no longer in use. */
  Outlet outlet(Server server, Dispatcher dispatcher) {
    Sender sender = running.get(server);
    if (sender == null) {
      sender = new Sender(new Outlet(server, guard.newCondition()), dispatcher);
      running.put(server, sender);
      sender.thread.start();
    }
    return sender.outlet;
  }

  /** Notes that a batch was stored, so that the trouble before it is over. */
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
      sender.outlet.sendable.signal();
    }
  }

  List<Thread> threads() {
    return running.values().stream().map(sender -> sender.thread).toList();
  }

  private final class Sender {
    final Outlet outlet;
    final Dispatcher dispatcher;
    final Thread thread = Guard.daemon(threadName, this::run);
    @Nullable ProduceStream stream;

    Sender(Outlet outlet, Dispatcher dispatcher) {
      this.outlet = outlet;
      this.dispatcher = dispatcher;
    }

    private void run() {
      try {
        while (guard.get(this::hasWork)) {
          long opened = System.nanoTime();
          ProduceStream next = new ProduceStream(guard, dispatcher, directory, outlet);
          guard.run(() -> adopt(next));
          ArusException why = next.run(options);
          if (guard.get(() -> streamEnded(why, next.unread()))) {
            LOG.atLevel(Errors.routine(why) ? Level.INFO : Level.WARN)
                .log("the producer is reconnecting: {}", why.getMessage());
          }
          guard.run(() -> rest(opened));
        }
      } catch (RuntimeException | Error e) {
        LOG.error("the producer has stopped", e);
        onFault.accept(
            new ArusException(Reason.INTERNAL, "the producer has stopped: " + e, false, false, e));
      }
    }

    /** With none, the next batch for this address starts another thread. */
    private boolean hasWork() {
      dispatcher.reroute(outlet); // A better way may have turned up during the rest.
      if (stopped != null || outlet.ready.isEmpty()) {
        running.remove(outlet.server);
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
      directory.avoid(outlet.server, why);
      if (Errors.denied(why)) {
        dispatcher.denied(outlet, why, unread);
        return false;
      }
      return dispatcher.streamEnded(outlet, why, unread);
    }

    /** Holds up only the lanes that have nowhere else to go. */
    private void rest(long opened) {
      pause.resetIfLasted(opened);
      Guard.await(outlet.sendable, pause.next().toNanos(), () -> stopped != null);
    }
  }
}
