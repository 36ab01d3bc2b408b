package io.arusmq.consumer;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicInteger;

/** Makes the pools that run the user's code. Their threads are daemons, and end when idle. */
final class Threads {
  private static final long IDLE_SECONDS = 30;

  private Threads() {}

  /** Returns a pool of at most size threads. */
  static ExecutorService pool(String name, int size) {
    var pool =
        new ThreadPoolExecutor(
            size, size, IDLE_SECONDS, SECONDS, new LinkedBlockingQueue<>(), named(name));
    pool.allowCoreThreadTimeOut(true);
    return pool;
  }

  /** Returns a pool with a thread for every task, for a caller that bounds its tasks itself. */
  static ExecutorService onDemand(String name) {
    return new ThreadPoolExecutor(
        0, Integer.MAX_VALUE, IDLE_SECONDS, SECONDS, new SynchronousQueue<>(), named(name));
  }

  private static ThreadFactory named(String name) {
    AtomicInteger made = new AtomicInteger();
    return task -> {
      Thread thread = new Thread(task, name + "-" + made.incrementAndGet());
      thread.setDaemon(true);
      return thread;
    };
  }
}
