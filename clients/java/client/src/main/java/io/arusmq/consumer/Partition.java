package io.arusmq.consumer;

import io.arusmq.TopicPartition;
import org.jspecify.annotations.Nullable;

/**
 * A partition that a session holds, or whose revocation or loss the user has not been told of yet.
 * It outlives its epochs, so a new one waits for the old one's handler. The session's lock guards
 * it.
 */
final class Partition {
  /** What the user's side must do next. */
  enum Step {
    LOST,
    REVOKED,
    RELEASE,
    ASSIGNED,
    STALLED,
    RECORDS,
    NONE
  }

  final TopicPartition name;
  @Nullable Epoch epoch; // null once it is given up
  boolean announced; // the user was told of the assignment, and not yet of its end
  boolean lost; // it was taken since it was announced
  boolean paused;
  boolean busy; // the user's code is running for it, or is about to

  /** A running handler must look at the state before its next record. */
  volatile boolean interrupted;

  Partition(TopicPartition name) {
    this.name = name;
  }

  /** Returns whether this is the partition that a group's redriven records come from. */
  static boolean holdsRedriven(TopicPartition name) {
    return name.topic().startsWith("_retry.");
  }

  Step next(boolean closing, boolean flowing) {
    Epoch e = epoch;
    if (announced && (lost || e == null)) {
      return Step.LOST;
    } else if (e == null) {
      return Step.NONE;
    } else if (announced && (closing || e.revoking)) {
      return Step.REVOKED;
    } else if (closing) {
      return Step.NONE;
    } else if (e.revoking) {
      return e.release ? Step.NONE : Step.RELEASE;
    } else if (!announced) {
      return Step.ASSIGNED;
    } else if (e.stall != null && (e.damaged || e.queue.isEmpty())) {
      return Step.STALLED;
    } else if (e.member && holdsRedriven(name) && e.returned > e.processed) {
      // Redriven records are returned one at a time. They appear to come from different partitions,
      // but they share the retry partition, so committing one commits those before it.
      return Step.NONE;
    }
    return flowing && !paused && !e.damaged && !e.queue.isEmpty() ? Step.RECORDS : Step.NONE;
  }

  /** Notes that the user is about to be told of an assignment, a revocation or a loss. */
  void announce(Step step) {
    announced = step == Step.ASSIGNED;
    lost = false;
  }

  boolean gone() {
    return epoch == null && !announced && !busy;
  }

  /** Returns whether the user has been told of its end, and the broker has confirmed everything. */
  boolean finished() {
    return !busy && !announced && (epoch == null || !epoch.hasUnconfirmed());
  }

  /** Returns whether the user's code is processing records, so that a commit may follow. */
  boolean inUse() {
    Epoch e = epoch;
    return busy || (e != null && !e.ended && (e.staged > 0 || e.returned > e.committed));
  }
}
