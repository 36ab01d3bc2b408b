package io.arusmq.consumer;

import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Runs a listener's handler in a queue group. Each worker takes records until none is ready. */
final class QueueWorkers {
  private static final Logger LOG = LoggerFactory.getLogger(Listener.class);

  private final QueueSession session;
  private final WorkerPool pool;
  private final int concurrency;
  private final Handler<byte[], byte[]> handler;
  private final java.util.function.Consumer<Gap> onGap;

  // Guarded by the session's lock.
  private int workers;
  private int starting; // the workers that have yet to look for work

  QueueWorkers(
      QueueSession session,
      WorkerPool pool,
      int concurrency,
      Handler<byte[], byte[]> handler,
      java.util.function.Consumer<Gap> onGap) {
    this.session = session;
    this.pool = pool;
    this.concurrency = concurrency;
    this.handler = handler;
    this.onGap = onGap;
  }

  /** Starts as many workers as there is work and room for. The session's lock is held. */
  void schedule() {
    while (workers < concurrency && starting < session.ready() && pool.acceptsTasks()) {
      pool.execute(this::work, this::retire);
      workers++;
      starting++;
    }
  }

  private void work() {
    Runnable task;
    synchronized (session) {
      starting--;
      task = nextTask();
    }
    for (; task != null; task = nextTask()) {
      task.run();
    }
  }

  private void retire() {
    workers--;
    // Work may have arrived since this worker last looked, when no other worker could be started.
    schedule();
  }

  private @Nullable Runnable nextTask() {
    synchronized (session) {
      // Clear an interrupt that was meant for the last handler, or that it left set.
      Thread.interrupted();
      Gap gap = session.takeGap();
      if (gap != null) {
        return () -> reportGap(gap);
      }
      QueueSession.Job job = session.takeJob();
      schedule(); // The last handler may have been a lost one, which held up all the others.
      return job == null ? null : () -> handle(job);
    }
  }

  private void reportGap(Gap gap) {
    try {
      onGap.accept(gap);
    } catch (RuntimeException e) {
      LOG.error("the callback for {} failed", gap, e);
    } finally {
      session.idle();
    }
  }

  private void handle(QueueSession.Job job) {
    ConsumerRecord<byte[], byte[]> record = job.record();
    try {
      handler.handle(record);
    } catch (Throwable why) { // A record that overflows the stack is poison like any other.
      if (fail(job, why)) {
        LOG.warn("attempt {} at {} failed", record.attempt(), record, why);
      }
      return;
    }
    session.ack(job);
  }

  /** Returns whether the failure uses an attempt. */
  private boolean fail(QueueSession.Job job, Throwable why) {
    synchronized (session) {
      if (!pool.cancelled()) {
        return session.fail(job, why);
      }
      session.abandon(job);
      return false;
    }
  }
}
