package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.ExecutorService;

/** The threads that run a listener's handler and callbacks. The session's lock guards it. */
final class WorkerPool {
  private final Session session;
  private final ExecutorService pool;
  private final Set<Thread> running = new HashSet<>();
  private boolean cancelled;

  WorkerPool(Session session, ExecutorService pool) {
    this.session = session;
    this.pool = pool;
  }

  /** Returns whether it still takes tasks. The session's lock is held. */
  boolean acceptsTasks() {
    return !pool.isShutdown();
  }

  /** Runs a task, and then afterwards under the session's lock, however the task ended. */
  void execute(Runnable task, Runnable afterwards) {
    pool.execute(
        () -> {
          try {
            synchronized (session) {
              running.add(Thread.currentThread());
            }
            task.run();
          } catch (RuntimeException | Error e) {
            String message = "the listener failed: " + e;
            session.end(new ArusException(Reason.INTERNAL, message, false, false, e));
          } finally {
            synchronized (session) {
              running.remove(Thread.currentThread());
              afterwards.run();
            }
          }
        });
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

  /** The session's lock is held. */
  boolean cancelled() {
    return cancelled;
  }

  /** Ends the threads, once the session has ended. */
  void shutDown() {
    synchronized (session) {
      pool.shutdown();
    }
  }
}
