package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.grpc.Deadline;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.jspecify.annotations.Nullable;

/** Takes a session's steps on the thread that polls, for a consumer, a reader or a table. */
final class Poller<K, V> {
  static final int DEFAULT_MAX_RECORDS = 500;

  /** A poll stops once its keys and values have this many bytes. */
  private static final long MAX_BYTES = 16 << 20;

  private static final List<Partition.Step> REBALANCES =
      List.of(Partition.Step.LOST, Partition.Step.REVOKED, Partition.Step.ASSIGNED);

  private final StreamSession session;
  private final Deserializers<K, V> deserializers;
  private final Callbacks callbacks;
  private final int maxRecords;
  private final @Nullable Commits commits; // null for a reader

  // The poll under way.
  private List<ConsumerRecord<K, V>> records = new ArrayList<>();
  private long bytes;

  Poller(
      StreamSession session,
      Deserializers<K, V> deserializers,
      Callbacks callbacks,
      int maxRecords,
      @Nullable Commits commits) {
    this.session = session;
    this.deserializers = deserializers;
    this.callbacks = callbacks;
    this.maxRecords = maxRecords;
    this.commits = commits;
  }

  /**
   * Returns the next records. Callbacks run, and failures are thrown, only before any record has
   * been gathered. Otherwise an exception would lose records that already count as returned.
   */
  ConsumerRecords<K, V> poll(Duration timeout, AtomicBoolean woken) {
    if (timeout.isNegative()) {
      throw new IllegalArgumentException("the timeout must not be negative, but is " + timeout);
    }
    Deadline deadline = Session.after(timeout);
    records = new ArrayList<>();
    bytes = 0;
    do {
      if (woken.getAndSet(false)) {
        throw new WakeupException();
      }
      rebalance();
      session.requireLive();
      throwStall();
      gather();
    } while (records.isEmpty() && session.await(() -> woken.get() || hasWork(), deadline));
    return new ConsumerRecords<>(records);
  }

  /**
   * Waits until there is something to do, and polls. Unlike a poll with a timeout, it also returns
   * when a partition has only moved past offsets that have no record, or the broker has reported an
   * erasure.
   */
  ConsumerRecords<K, V> pollOnce() {
    Deadline never = Session.after(Duration.ofSeconds(Long.MAX_VALUE));
    session.await(() -> session.erased || hasWork(), never);
    return poll(Duration.ZERO, new AtomicBoolean());
  }

  /**
   * Runs a closing session's rebalance callbacks until it ends, and then throws the first exception
   * that one of them threw.
   */
  void finish(Deadline deadline) {
    RuntimeException first = null;
    boolean ended;
    do {
      ended = session.ended();
      try {
        rebalance();
      } catch (RuntimeException e) {
        first = first == null ? e : first;
      }
    } while (!ended && session.await(this::hasWork, deadline));
    if (first != null) {
      throw first;
    }
  }

  private boolean hasWork() {
    return session.ended()
        || session.partitions.values().stream()
            .anyMatch(p -> session.next(p) != Partition.Step.NONE);
  }

  /** Returns the partitions whose next step is this one. The session's lock is held. */
  private List<Partition> due(Partition.Step step) {
    List<Partition> due = new ArrayList<>();
    for (Partition p : session.partitions.values()) {
      if (session.next(p) == step) {
        due.add(p);
      }
    }
    return due;
  }

  /** Tells the user of partitions that came and went, and hands back those that were revoked. */
  private void rebalance() {
    try {
      REBALANCES.forEach(this::announce);
    } finally {
      synchronized (session) {
        due(Partition.Step.RELEASE).forEach(session::release);
      }
    }
  }

  private void announce(Partition.Step step) {
    List<Partition> due;
    synchronized (session) {
      due = due(step);
      for (Partition p : due) {
        p.busy = true;
        if (step != Partition.Step.REVOKED) { // A revoked one is the user's until the call returns.
          p.announce(step);
        }
      }
    }
    if (due.isEmpty()) {
      return;
    }
    try {
      callbacks.onRebalance(step, due.stream().map(p -> p.name).toList());
    } finally {
      synchronized (session) {
        for (Partition p : due) {
          if (step == Partition.Step.REVOKED) {
            p.announce(step);
          }
          session.idle(p);
        }
      }
    }
  }

  /**
   * Throws the error of a stalled partition. That ends a reader. A member gets the error once, and
   * its other partitions continue.
   */
  private void throwStall() {
    synchronized (session) {
      List<Partition> stalled = due(Partition.Step.STALLED);
      if (!stalled.isEmpty()) {
        Epoch e = requireNonNull(stalled.get(0).epoch);
        ArusException stall = requireNonNull(e.stall);
        e.stall = null;
        if (commits == null) {
          session.end(stall);
        }
        throw stall;
      }
    }
  }

  private void gather() {
    Delivery delivery = nextDelivery();
    while (delivery != null && (delivery.hasBatches() ? take(delivery) : pass(delivery))) {
      delivery = nextDelivery();
    }
  }

  private @Nullable Delivery nextDelivery() {
    synchronized (session) {
      for (Partition p : session.partitions.values()) {
        if (session.next(p) == Partition.Step.RECORDS) {
          return requireNonNull(p.epoch).queue.getFirst();
        }
      }
      return null;
    }
  }

  /** Moves to a position, or past a gap and reports it. Returns whether the poll may take more. */
  private boolean pass(Delivery delivery) {
    Gap gap = delivery.gap;
    if (gap != null && !records.isEmpty()) {
      return false;
    }
    synchronized (session) {
      Epoch e = delivery.epoch;
      if (commits != null && e.processed == e.returned) {
        session.processed(e, delivery.to); // No record before it awaits the user's commit.
      }
      e.returned = delivery.to;
      session.consumed(delivery);
    }
    if (gap != null) {
      callbacks.onGap().accept(gap);
    }
    return true;
  }

  /** Gathers a delivery's records. Returns whether the poll may take more. */
  private boolean take(Delivery delivery) {
    int before = records.size();
    boolean usedUp = false;
    try {
      usedUp = decode(delivery);
    } catch (IOException damage) {
      session.damaged(delivery, damage);
    } catch (RuntimeException | Error e) {
      if (records.isEmpty()) { // Otherwise return them, and leave this to the next poll.
        throw e;
      }
    }
    synchronized (session) {
      if (delivery.epoch.stopped) { // It ended meanwhile, so its records will come again.
        records.subList(before, records.size()).clear();
      } else if (records.size() > before) {
        returned(delivery.epoch, records.get(records.size() - 1).cursor() + 1);
      }
      if (usedUp) {
        session.consumed(delivery);
        endTurn(delivery.epoch.partition);
      }
    }
    return usedUp && (records.isEmpty() || !records.get(0).redriven());
  }

  /** Deserializes records until the poll is full, and returns whether the delivery is used up. */
  private boolean decode(Delivery delivery) throws IOException {
    for (var raw = delivery.peek(); raw != null; raw = delivery.peek()) {
      // A redriven record is returned alone, since its offset is out of order with its partition's.
      if (records.size() >= maxRecords
          || bytes >= MAX_BYTES
          || (raw.redriven() && !records.isEmpty())) {
        return false;
      }
      try {
        records.add(deserializers.apply(raw));
      } catch (Throwable e) { // Even after an Error, the gathered records must be returned.
        if (!records.isEmpty()) {
          return false; // The next poll starts at this record, and throws.
        }
        if (commits == null) {
          delivery.pop(); // A reader can neither fail a record nor seek past it.
        }
        endTurn(delivery.epoch.partition);
        throw new DeserializationException(raw, e);
      }
      bytes += length(raw.key()) + length(raw.value());
      delivery.pop();
    }
    return true;
  }

  private static int length(byte @Nullable [] data) {
    return data == null ? 0 : data.length;
  }

  private void returned(Epoch e, long offset) {
    e.polled = offset;
    e.returned = offset;
    if (commits != null) {
      commits.returned(e);
    }
  }

  private void endTurn(Partition p) {
    synchronized (session) {
      if (session.partitions.remove(p.name, p)) {
        session.partitions.put(p.name, p);
      }
    }
  }
}
