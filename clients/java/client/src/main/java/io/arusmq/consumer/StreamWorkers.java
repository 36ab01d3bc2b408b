package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.arusmq.ArusException;
import java.io.IOException;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs a listener's handler in a stream group. A partition has at most one turn queued or running,
 * which keeps its records in order and bounds the pool's tasks.
 */
final class StreamWorkers {
  private static final Logger LOG = LoggerFactory.getLogger(Listener.class);

  /** How long a turn lasts, so that partitions share the threads when there are more of them. */
  private static final long TURN_NANOS = MILLISECONDS.toNanos(50);

  private final StreamSession session;
  private final WorkerPool pool;
  private final Handler<byte[], byte[]> handler;
  private final Callbacks callbacks;

  StreamWorkers(
      StreamSession session,
      WorkerPool pool,
      Handler<byte[], byte[]> handler,
      Callbacks callbacks) {
    this.session = session;
    this.pool = pool;
    this.handler = handler;
    this.callbacks = callbacks;
  }

  /** Gives a partition a turn if it needs one. The session's lock is held. */
  void schedule(Partition p) {
    if (!p.busy && pool.acceptsTasks() && session.next(p) != Partition.Step.NONE) {
      p.busy = true;
      pool.execute(() -> takeTurn(p), () -> session.idle(p));
    }
  }

  private void takeTurn(Partition p) {
    try {
      Runnable task;
      synchronized (session) {
        p.interrupted = false;
        task = nextTask(p);
      }
      task.run();
    } catch (RuntimeException e) {
      LOG.error("a callback for {} failed", p.name, e);
    }
  }

  private Runnable nextTask(Partition p) {
    Partition.Step step = session.next(p);
    return switch (step) {
      case LOST, REVOKED, ASSIGNED -> {
        p.announce(step);
        yield () -> callbacks.onRebalance(step, List.of(p.name));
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
        yield delivery.hasBatches() ? () -> process(delivery) : () -> pass(delivery);
      }
      case NONE -> () -> {};
    };
  }

  /** Commits a position, or the end of a gap once the user has heard of it. */
  private void pass(Delivery delivery) {
    try {
      if (delivery.gap != null) {
        callbacks.onGap().accept(delivery.gap);
      }
    } finally {
      session.processed(delivery.epoch, delivery.to);
      session.consumed(delivery);
    }
  }

  /** Handles a delivery until it is used up, a record fails or the turn is over. */
  private void process(Delivery delivery) {
    Epoch e = delivery.epoch;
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
      handler.handle(record);
      return true;
    } catch (Throwable why) { // A record that overflows the stack is poison like any other.
      synchronized (session) {
        if (pool.cancelled()) {
          return false;
        }
        session.fail(record, why);
      }
      LOG.warn("attempt {} at {} failed", record.attempt(), record, why);
      return false;
    }
  }
}
