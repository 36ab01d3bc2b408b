package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** Sends the numbers from 0, without a break, each under the key of its remainder by KEYS. */
final class Load {
  static final int KEYS = 24;

  private static final int MAX_UNCONFIRMED = 2000;

  private final AtomicInteger stored = new AtomicInteger();
  private final List<Throwable> failures = new CopyOnWriteArrayList<>();
  private final Semaphore room = new Semaphore(MAX_UNCONFIRMED);
  private final CompletableFuture<Integer> total;
  private volatile boolean stopping;
  private volatile int sent;

  Load(Producer<String, String> producer, String topic) {
    total =
        CompletableFuture.supplyAsync(
            () -> run(producer, topic), task -> ProducerLock.daemon("load", task).start());
  }

  private int run(Producer<String, String> producer, String topic) {
    for (int n = 0; !stopping && failures.isEmpty(); sent = ++n) {
      room.acquireUninterruptibly();
      var future = producer.send(new ProducerRecord<>(topic, "k" + n % KEYS, "" + n));
      var unused = future.whenComplete((receipt, failure) -> ended(failure));
      if (n % KEYS == 0) {
        LockSupport.parkNanos(2_000_000); // The brokers need some of the processors.
      }
    }
    producer.flush();
    return sent;
  }

  private void ended(Throwable failure) {
    if (failure == null) {
      stored.incrementAndGet();
    } else {
      failures.add(failure);
    }
    room.release();
  }

  /** Waits until more is stored than has been sent so far, and returns how much. */
  int awaitProgress() throws Exception {
    int target = sent + 20 * KEYS;
    Cluster.await("more records are stored", () -> stored.get() >= target || !failures.isEmpty());
    assertEquals(List.of(), failures);
    return target;
  }

  /** Returns how many records were sent, all of which are stored. */
  int stop() {
    stopping = true;
    int count = total.join();
    assertEquals(List.of(), failures);
    assertEquals(count, stored.get());
    return count;
  }
}
