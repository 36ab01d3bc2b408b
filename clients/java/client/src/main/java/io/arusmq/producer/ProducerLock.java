package io.arusmq.producer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.internal.Errors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/**
 * The one lock over a producer's state, and timers that run under it. Nothing that holds it does
 * I/O or runs the caller's code, so gRPC's threads may take it.
 */
final class ProducerLock {
  private final ReentrantLock lock = new ReentrantLock();
  private final ScheduledThreadPoolExecutor timers;

  ProducerLock(String threadName) {
    timers =
        new ScheduledThreadPoolExecutor(
            1, task -> daemon(threadName, task), new ThreadPoolExecutor.DiscardPolicy());
    timers.setRemoveOnCancelPolicy(true);
  }

  static Thread daemon(String name, Runnable task) {
    Thread thread = new Thread(task, name);
    thread.setDaemon(true);
    return thread;
  }

  void run(Runnable action) {
    lock.lock();
    try {
      action.run();
    } finally {
      lock.unlock();
    }
  }

  <T> T get(Supplier<T> action) {
    lock.lock();
    try {
      return action.get();
    } finally {
      lock.unlock();
    }
  }

  Condition newCondition() {
    return lock.newCondition();
  }

  /** Waits, with the lock held, until done is true or the time is up, and returns which. */
  static boolean await(Condition change, long nanos, BooleanSupplier done) {
    try {
      while (!done.getAsBoolean()) {
        if (nanos <= 0) {
          return false;
        }
        nanos = change.awaitNanos(nanos);
      }
      return true;
    } catch (InterruptedException e) {
      throw Errors.interrupted(e);
    }
  }

  /** Runs the action under the lock, after a wait, unless the timers have stopped. */
  Future<?> later(long nanos, Runnable action) {
    return timers.schedule(() -> run(action), nanos, NANOSECONDS);
  }

  /** Runs the action without the lock, after a wait, unless the timers have stopped. */
  void laterUnlocked(long nanos, Runnable action) {
    var unused = timers.schedule(action, nanos, NANOSECONDS);
  }

  void stopTimers() {
    timers.shutdownNow();
  }
}
