package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.v1.Assignment;
import io.arusmq.v1.Command;
import io.arusmq.v1.Commit;
import io.arusmq.v1.Fail;
import io.arusmq.v1.Release;
import java.util.ArrayDeque;
import java.util.Deque;
import org.jspecify.annotations.Nullable;

/**
 * One unbroken pass over a partition. The session's lock guards it, except for the volatile fields.
 *
 * <p>What the epoch has yet to tell the broker is kept as state, and not as a queue of commands.
 * One command is in flight at a time, and its reply sends the next. That coalesces commits with no
 * timer, and a new stream only has to look at the state again.
 */
final class Epoch {
  final Partition partition;
  final String topicId;
  private final long start;
  private final int failures; // of the record at start
  final boolean member;

  /** The broker's id for it. A reader's epoch continues on a new stream, under a new id. */
  long id;

  /** The first delivery stays in the queue until its reader has finished with it. */
  final Deque<Delivery> queue = new ArrayDeque<>();

  long received; // the offset after the queue's last delivery
  long polled; // the offset after the last record that a poll returned
  long returned; // polled, advanced past any following offsets that have no record to return
  volatile long processed; // the offset to commit
  long committed;

  /**
   * How many of its records wait for a transaction to commit them with their sends. Until none
   * does, no command is sent, because a commit or a failure would commit them without their sends.
   */
  int staged;

  volatile boolean reporting; // a command is in flight, or there is no stream to send one on
  @Nullable Fail fail; // to be sent
  boolean release; // to be sent

  @Nullable ArusException stall; // not reported yet
  boolean damaged; // it met a batch that it cannot read, and waits for the next epoch
  boolean stopped; // it hands on no more records
  boolean revoking;
  boolean abandoned; // the user failed a record or sought, and expects no more commits
  boolean ended; // the broker is done with it

  Epoch(Partition partition, Assignment assignment, boolean member) {
    this.partition = partition;
    this.member = member;
    id = assignment.getEpoch();
    topicId = assignment.getTopicId();
    failures = assignment.getFailures();
    start = assignment.getOffset();
    received = start;
    polled = start;
    returned = start;
    processed = start;
    committed = start;
  }

  int attempt(long offset) {
    if (!member) {
      return 0;
    }
    return offset == start ? 1 + failures : 1;
  }

  void add(Delivery delivery) {
    queue.add(delivery);
    received = delivery.to;
    stall = damaged ? stall : null; // The broker can read again.
  }

  /**
   * Queues a position. It replaces a position at the end of the queue that is not being read, so
   * that positions never pile up.
   */
  void pass(Link link, long offset) {
    if (queue.size() > 1 && queue.getLast().isPosition()) {
      received = queue.removeLast().from;
    }
    add(new Delivery(this, link, offset));
  }

  /**
   * Keeps the delivery that is being read and those that start within limit bytes, and returns
   * their size. The others will be fetched again.
   */
  long trim(long limit) {
    long kept = 0;
    int count = 0;
    for (Delivery delivery : queue) {
      if (count > 0 && kept >= limit) {
        break;
      }
      kept += delivery.bytes();
      count++;
    }
    while (queue.size() > count) {
      received = queue.removeLast().from;
    }
    return kept;
  }

  boolean resumable() {
    return !damaged && !ended;
  }

  /** Returns whether a new stream's assignment of this partition resumes the epoch. */
  boolean continuesAt(Assignment next) {
    return !member
        || (resumable() && id == next.getEpoch() && (stopped || received == next.getOffset()));
  }

  /**
   * Notes where the next epoch starts. A Fail also commits, so this offset can confirm that commit
   * before the Fail's reply arrives.
   */
  void succeededAt(long offset) {
    if (fail != null && offset >= fail.getOffset()) {
      committed = Math.max(committed, fail.getOffset());
    }
  }

  /** Returns whether the broker has yet to confirm something. */
  boolean hasUnconfirmed() {
    return !ended && (staged > 0 || fail != null || release || processed > committed);
  }

  /** Returns the next failure, commit or release to send. */
  Command.Builder nextCommand() {
    long offset = processed;
    if (fail != null) {
      return Command.newBuilder().setFail(fail);
    } else if (offset > committed) {
      return Command.newBuilder().setCommit(Commit.newBuilder().setEpoch(id).setOffset(offset));
    }
    return Command.newBuilder().setRelease(Release.newBuilder().setEpoch(id));
  }
}
