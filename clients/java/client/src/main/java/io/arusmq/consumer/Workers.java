package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ExecutorService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs a listener's handler. A partition has at most one turn queued or running, which keeps its
 * records in order and bounds the pool's queue.
 */
final class Workers<K, V> {
  private static final Logger LOG = LoggerFactory.getLogger(Listener.class);

  /** How long a turn lasts, so that partitions share the threads when there are more of them. */
  private static final long TURN_NANOS = MILLISECONDS.toNanos(50);

  private final Session session;
  private final ExecutorService pool;
  private final Deserializers<K, V> deserializers;
  private final Handler<K, V> handler;
  private final Callbacks callbacks;

  // Guarded by the session's lock.
  private final Set<Thread> running = new HashSet<>();
  private boolean cancelled;

  Workers(
      Session session,
      ExecutorService pool,
      Deserializers<K, V> deserializers,
      Handler<K, V> handler,
      Callbacks callbacks) {
    this.session = session;
    this.pool = pool;
    this.deserializers = deserializers;
    this.handler = handler;
    this.callbacks = callbacks;
  }

  /** Gives a partition a turn if it needs one. The session's lock is held. */
  void schedule(Partition p) {
    if (!p.busy && !pool.isShutdown() && session.next(p) != Partition.Step.NONE) {
      p.busy = true;
      pool.execute(() -> takeTurn(p));
    }
  }

  /** Returns whether the caller is a handler or a callback. */
  boolean isCurrentThread() {
    synchronized (session) {
      return running.contains(Thread.currentThread());
    }
  }

  /** Interrupts the handlers. What they throw from now on uses no attempt. */
  void cancel() {
    synchronized (session) {
      cancelled = true;
      running.forEach(Thread::interrupt);
    }
  }

  /** Ends the threads, once the session has ended. */
  void shutDown() {
    synchronized (session) {
      pool.shutdown();
    }
  }

  private void takeTurn(Partition p) {
    try {
      Runnable task;
      synchronized (session) {
        running.add(Thread.currentThread());
        p.interrupted = false;
        task = nextTask(p);
      }
      task.run();
    } catch (RuntimeException e) {
      LOG.error("a callback for {} failed", p.name, e);
    } catch (Error e) {
      session.end(new ArusException(Reason.INTERNAL, "the listener failed: " + e, false, false, e));
    } finally {
      synchronized (session) {
        running.remove(Thread.currentThread());
        session.idle(p);
      }
    }
  }

  private Runnable nextTask(Partition p) {
    Partition.Step step = session.next(p);
    return switch (step) {
      case LOST, REVOKED, ASSIGNED -> {
        p.announce(step);
        yield () -> callbacks.tell(step, List.of(p.name));
      }
      case RELEASE -> {
        session.release(p);
        yield () -> {};
      }
      case STALLED -> {
        Epoch e = requireNonNull(p.epoch);
        ArusException stall = e.stall;
        e.stall = null;
        yield () -> LOG.error("cannot read {}", p.name, stall);
      }
      case RECORDS -> {
        Delivery delivery = requireNonNull(p.epoch).queue.getFirst();
        yield () -> process(delivery);
      }
      case NONE -> () -> {};
    };
  }

  /** Handles a delivery until it is used up, a record fails or the turn is over. */
  private void process(Delivery delivery) {
    Epoch e = delivery.epoch;
    if (delivery.gap != null) {
      try {
        callbacks.onGap().accept(delivery.gap);
      } finally {
        session.processed(e, delivery.to);
        session.consumed(delivery);
      }
      return;
    }
    long began = System.nanoTime();
    try {
      for (var record = delivery.peek(); record != null; record = delivery.peek()) {
        if (e.partition.interrupted || System.nanoTime() - began > TURN_NANOS || !handle(record)) {
          return;
        }
        delivery.pop();
        session.processed(e, record.cursor() + 1);
      }
      session.consumed(delivery);
    } catch (IOException damage) {
      session.damaged(delivery, damage);
    }
  }

  private boolean handle(ConsumerRecord<byte[], byte[]> record) {
    try {
      handler.handle(deserializers.apply(record));
      return true;
    } catch (Throwable why) { // A record that overflows the stack is poison like any other.
      synchronized (session) {
        if (cancelled) {
          return false;
        }
        session.fail(record, why);
      }
      LOG.warn("attempt {} at {} failed", record.attempt(), record, why);
      return false;
    }
  }
}
