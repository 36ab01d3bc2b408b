package io.arusmq.producer;

import io.arusmq.ArusException;
import java.util.ArrayDeque;
import java.util.LinkedHashSet;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.locks.Condition;
import org.jspecify.annotations.Nullable;

/**
 * Accounts for each batch from when it opens until its futures have completed, and owns the thread
 * that completes them. Callers hold the lock.
 *
 * <p>Only that thread frees room. So when a caller's stage runs on it and uses the producer, it
 * must never wait for room or for a future.
 */
final class Buffer {
  final long limit;
  final Thread completer;

  private final ProducerLock lock;
  private final Condition room; // used fell, or sends are refused
  private final Condition progress; // a batch was finished or released
  private final Condition due; // finished has a batch, or the producer has stopped

  private final Set<ProducerBatch> held = new LinkedHashSet<>();
  private final Queue<ProducerBatch> finished = new ArrayDeque<>();
  private final ArrayDeque<byte[]> spares = new ArrayDeque<>(); // bounded by the free room
  private long used;
  private @Nullable ArusException refusal;
  private boolean stopped;

  Buffer(ProducerLock lock, long limit, String threadName) {
    this.lock = lock;
    this.limit = limit;
    this.room = lock.newCondition();
    this.progress = lock.newCondition();
    this.due = lock.newCondition();
    this.completer = ProducerLock.daemon(threadName, this::completeFutures);
  }

  boolean onCompleter() {
    return Thread.currentThread().equals(completer);
  }

  void checkOpen() {
    if (refusal != null) {
      throw new ArusException(
          refusal.reason(), refusal.getMessage(), false, false, refusal.getCause());
    }
  }

  /**
   * Returns whether a record may be buffered. The completer may use twice the limit, since it
   * cannot wait and busy senders would leave it nothing.
   */
  boolean hasRoom() {
    return used < limit || (onCompleter() && used / 2 < limit);
  }

  /** Waits until there is room or sends are refused. Returns false on a timeout. */
  boolean awaitRoom(long nanos) {
    return ProducerLock.await(room, onCompleter() ? 0 : nanos, () -> hasRoom() || refusal != null);
  }

  /** Returns an array for a batch. Full-size arrays are reused, to reduce garbage collection. */
  byte[] newArray(int size) {
    return size == ProducerBatch.FULL_BYTES && !spares.isEmpty() ? spares.pop() : new byte[size];
  }

  void hold(ProducerBatch batch) {
    held.add(batch);
    charge(batch.cost());
  }

  /** Adds to the bytes that the buffered batches use. The cost may be negative. */
  void charge(long cost) {
    used += cost;
    while (!spares.isEmpty() && used + (long) spares.size() * ProducerBatch.FULL_BYTES > limit) {
      spares.removeLast();
    }
  }

  void release(ProducerBatch batch) {
    held.remove(batch);
    if (batch.arrayReusable() && batch.bytes.length == ProducerBatch.FULL_BYTES && !stopped) {
      spares.push(batch.bytes);
    }
    charge(-batch.cost());
    room.signalAll();
    progress.signalAll();
  }

  /** Queues the futures of a batch that is stored or has failed. */
  void finish(ProducerBatch batch) {
    batch.finished = true;
    finished.add(batch);
    due.signal();
    progress.signalAll();
  }

  /**
   * Waits until the futures of the batches up to last have completed. On the completer, it waits
   * only until each batch is stored or has failed.
   */
  void awaitBatches(long last, long nanos) {
    boolean resultsOnly = onCompleter();
    ProducerLock.await(
        progress,
        nanos,
        () -> held.stream().noneMatch(b -> b.number <= last && !(resultsOnly && b.finished)));
  }

  void refuseSends(ArusException why) {
    if (refusal == null) {
      refusal = why;
    }
    room.signalAll();
  }

  /** Lets the completer end, once it has been through the batches that are finished. */
  void stop() {
    stopped = true;
    spares.clear();
    due.signal();
  }

  private void completeFutures() {
    while (true) {
      ProducerBatch batch = lock.get(this::nextFinished).orElse(null);
      if (batch == null) {
        return;
      }
      batch.complete();
      lock.run(() -> release(batch));
    }
  }

  private Optional<ProducerBatch> nextFinished() {
    while (finished.isEmpty() && !stopped) {
      due.awaitUninterruptibly(); // A caller's stage may leave the thread's flag set.
    }
    return Optional.ofNullable(finished.poll());
  }
}
