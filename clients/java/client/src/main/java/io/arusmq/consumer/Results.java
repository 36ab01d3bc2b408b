package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.producer.OutputWriter;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What exactly-once handlers have finished and no transaction has committed, in the order in which
 * they finished. A transaction takes the oldest results, and they stay here until it has committed.
 * So sends keep their order through any number of aborts. The session's lock guards it.
 */
final class Results {
  /** Handlers wait to add a result while the others take this much heap. */
  private static final long MAX_BYTES = 8 << 20;

  /** A transaction takes results until it has this many bytes. */
  private static final long TRANSACTION_BYTES = 4 << 20;

  /** One record, and what its handler sent. */
  static final class Result {
    final Input input;
    final List<OutputWriter.Prepared> sends;
    final long cost;

    /** Why one of the sends failed in the latest transaction. Other threads set it. */
    volatile @Nullable ArusException failure;

    boolean refusedBefore; // one of the sends was refused for good in an earlier transaction
    boolean ended; // its input has ended, and it is about to be removed

    Result(Input input, List<OutputWriter.Prepared> sends, long cost) {
      this.input = input;
      this.sends = sends;
      this.cost = cost;
    }
  }

  private final Deque<Result> queue = new ArrayDeque<>();
  private long bytes;

  boolean isEmpty() {
    return queue.isEmpty();
  }

  boolean hasRoom() {
    return bytes < MAX_BYTES;
  }

  void add(Result result) {
    queue.add(result);
    bytes += result.cost;
  }

  /** Returns the results for one transaction, at most this many. */
  List<Result> oldest(int limit) {
    List<Result> taken = new ArrayList<>();
    long size = 0;
    for (Result result : queue) {
      if (taken.size() == limit || size >= TRANSACTION_BYTES) {
        break;
      }
      taken.add(result);
      size += result.cost;
    }
    return taken;
  }

  /** Removes the results that have ended, and those whose records the member has lost. */
  void prune() {
    for (int left = queue.size(); left > 0; left--) {
      Result result = queue.removeFirst();
      if (!result.ended && result.input.held()) {
        queue.addLast(result);
        continue;
      }
      if (!result.ended) {
        result.input.drop();
      }
      bytes -= result.cost;
    }
  }
}
