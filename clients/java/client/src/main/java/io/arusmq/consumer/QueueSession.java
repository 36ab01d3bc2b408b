package io.arusmq.consumer;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.v1.Assigned;
import io.arusmq.v1.Command;
import io.arusmq.v1.Draining;
import io.arusmq.v1.Event;
import io.arusmq.v1.Offsets;
import io.arusmq.v1.Open;
import io.arusmq.v1.Opened;
import io.arusmq.v1.Stalled;
import io.grpc.Deadline;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A member of a queue group. Its records wait until {@link QueueWorkers} begin them, and are {@link
 * Claims} from then on. The broker never delivers two records of one key at the same time, so
 * nothing here looks at keys.
 *
 * <p>Only claims outlast a stream. The broker takes back, with no attempt used, whatever the next
 * stream does not name.
 */
final class QueueSession extends Session {
  /** The most records that a command or a join may name. */
  static final int MAX_RECORDS = 10_000;

  /** How many gaps may wait for the user's callback. Any more are logged. */
  private static final int MAX_GAPS = 1000;

  private static final long MAX_ROUND_NANOS = SECONDS.toNanos(10);

  /** A record that no handler has begun, and the round of lease renewals in which it arrived. */
  private record Waiting(ConsumerRecord<byte[], byte[]> record, long round) {}

  /** A record for a handler, and the claim to finish afterwards. */
  record Job(ConsumerRecord<byte[], byte[]> record, Claim claim) {}

  private final Duration sessionTimeout;
  private final long roundNanos;
  private final Deque<Waiting> waiting = new ArrayDeque<>();
  private final Deque<Gap> gaps = new ArrayDeque<>();
  private Runnable watcher = () -> {};
  private final Claims claims = new Claims(() -> watcher.run());
  private int busy; // the handlers and callbacks that run

  private long round;
  private long nextRound; // on the clock of System.nanoTime
  private @Nullable Link attached; // the stream as of the last onFlowChanged or onAttached
  private @Nullable Deadline cutOffAt; // when the broker gives up on a member with no stream

  QueueSession(Opened opened) {
    sessionTimeout = Commands.duration(opened.getSessionTimeout());
    long lease = Commands.duration(opened.getProgressTimeout()).toNanos();
    roundNanos = Math.min(lease / 3, MAX_ROUND_NANOS);
  }

  /** Sets the callback that runs, under the lock, when there may be more work to begin. */
  synchronized void watch(Runnable newWatcher) {
    watcher = newWatcher;
  }

  @Override
  void carryOver(Open.Builder open) {
    open.getJoinBuilder().getHoldingBuilder().addAllRecords(claims.offsets());
  }

  @Override
  void onAttached(Link to, Assigned assigned) {
    attached = to;
    cutOffAt = null;
    nextRound = System.nanoTime() + roundNanos;
    release(claims.attach(to, assigned.getHeldList()));
  }

  @Override
  void onFlowChanged() {
    Link on = link();
    if (on == null && attached != null) {
      cutOffAt = after(sessionTimeout.minus(attached.overdue()));
      attached = null;
      claims.detach();
    } else if (on != null && closing()) {
      on.send(Commands.prefetch(0));
    }
    offer();
  }

  @Override
  void onEvent(Link from, Incoming incoming) {
    Event event = incoming.event();
    switch (event.getKindCase()) {
      case DELIVERY -> receive(from, event.getDelivery(), incoming.frames());
      case GAP -> note(Gap.of(event.getGap()));
      case STALLED -> log(event.getStalled());
      default -> {} // A heartbeat, or a kind from a newer broker.
    }
  }

  /** Decodes at once, since a record needs its offset even to be released. */
  private void receive(Link from, io.arusmq.v1.Delivery delivery, ByteBuffer frames) {
    try {
      while (frames.hasRemaining()) {
        var batch = new RecordDecoder(null, delivery, Frame.take(frames));
        while (batch.hasNext()) {
          ConsumerRecord<byte[], byte[]> record = batch.next();
          claims.supersede(Claim.Id.of(record));
          waiting.add(new Waiting(record, round));
        }
      }
      offer();
    } catch (IOException e) {
      String message =
          "cannot read a delivery of %s-%d: %s; check the partition with `arus inspect`"
              .formatted(delivery.getTopic(), delivery.getPartition(), e.getMessage());
      from.drop(new ArusException(Reason.STORAGE_FAILED, message, false, false, e));
    }
  }

  private void note(Gap gap) {
    if (gaps.size() < MAX_GAPS) {
      gaps.add(gap);
      watcher.run();
    } else {
      logGap(gap);
    }
  }

  private static void log(Stalled stall) {
    var level = stall.getError().getRetryable() ? LOG.atWarn() : LOG.atError();
    String why = stall.getError().getMessage();
    level.log("cannot read {}-{}: {}", stall.getTopic(), stall.getPartition(), why);
  }

  /** Offers the waiting records to the workers, or gives them back if no record may begin. */
  private void offer() {
    if (closing() || !flowing()) {
      releaseBefore(Long.MAX_VALUE);
    }
    watcher.run();
  }

  /** Gives back the waiting records that came before this round. */
  private void releaseBefore(long limit) {
    List<Claim.Id> ids = new ArrayList<>();
    while (!waiting.isEmpty() && waiting.getFirst().round() < limit) {
      ids.add(Claim.Id.of(waiting.removeFirst().record()));
      if (ids.size() == MAX_RECORDS) {
        release(ids);
        ids.clear();
      }
    }
    release(ids);
  }

  /**
   * Gives records back. A release is never sent twice, because that could give back a later
   * delivery. If it fails, the next stream's join gives them back by not naming them.
   */
  private void release(Collection<Claim.Id> ids) {
    Link on = link();
    if (on == null) {
      return;
    }
    for (Offsets offsets : Claim.byEpoch(ids)) {
      on.send(
          Commands.release(offsets),
          refusal -> {
            if (refusal != null && refusal.retryable()) {
              on.drop(refusal);
            }
          });
    }
  }

  @Override
  long onTick() {
    Link on = link();
    if (on == null) {
      if (cutOffAt != null && cutOffAt.isExpired()) {
        cutOffAt = null;
        claims.dropRunning();
      }
      return Long.MAX_VALUE;
    }
    claims.retryIfDue();
    long now = System.nanoTime();
    if (now - nextRound >= 0) {
      nextRound = now + roundNanos;
      claims.offsets().forEach(offsets -> on.send(Command.newBuilder().setExtend(offsets)));
      releaseBefore(round++); // Stuck handlers must not keep records from other members.
    }
    return nextRound - now;
  }

  @Override
  void loseAll() {
    waiting.clear();
    claims.dropAll();
  }

  /**
   * Waits for as long as the draining broker allows. If the member left early and could not rejoin
   * in time, its unfinished records would be processed again.
   */
  @Override
  Duration drainWait(Draining notice) {
    return Commands.duration(notice.getTimeout());
  }

  @Override
  boolean inUse() {
    return claims.size() > 0;
  }

  @Override
  boolean finished() {
    return userCodeDone() && !inUse();
  }

  @Override
  boolean userCodeDone() {
    return busy == 0 && gaps.isEmpty();
  }

  @Override
  @Nullable Input stage(ConsumerRecord<?, ?> record) {
    Claim claim = claims.stage(Claim.Id.of(record));
    return claim == null ? null : new QueueInput(this, claim, record);
  }

  /** Forgets a claim that a transaction has acked. */
  synchronized void acked(Claim claim) {
    claims.drop(claim);
    watcher.run();
  }

  /** Uses an attempt of a claim whose handler has returned. */
  synchronized void fail(Claim claim, ConsumerRecord<?, ?> record, Throwable why) {
    claim.fail = Commands.fail(record, why).toBuilder().setAttempt(record.attempt()).build();
    claims.settle(claim);
  }

  /** Gives back a claim whose handler has returned, with no attempt used. */
  synchronized void giveBack(Claim claim) {
    claims.drop(claim);
    release(List.of(claim.id));
    watcher.run();
  }

  // What the workers call.

  /** Returns how many handlers and callbacks could begin now. */
  synchronized int ready() {
    return gaps.size() + readyRecords();
  }

  /**
   * No record is ready while the handler of a lost one still runs, because a waiting record may be
   * that same one.
   */
  private int readyRecords() {
    return claims.anyLostHandlerRuns() ? 0 : Math.min(waiting.size(), MAX_RECORDS - claims.size());
  }

  /** Returns the next gap to report, if any. The caller must then call {@link #idle}. */
  synchronized @Nullable Gap takeGap() {
    Gap gap = gaps.poll();
    busy += gap == null ? 0 : 1;
    return gap;
  }

  /** Returns the next record for this thread to handle, if any. The caller must then end it. */
  synchronized @Nullable Job takeJob() {
    if (readyRecords() == 0) {
      return null;
    }
    busy++;
    ConsumerRecord<byte[], byte[]> record = waiting.removeFirst().record();
    return new Job(record, claims.begin(Claim.Id.of(record)));
  }

  /** Ends a job whose handler succeeded. */
  synchronized void ack(Job job) {
    if (!job.claim().staged && claims.returned(job.claim())) {
      claims.settle(job.claim());
    }
    idle();
  }

  /** Ends a job whose handler threw. Returns false if the record was lost first. */
  synchronized boolean fail(Job job, Throwable why) {
    try {
      boolean held = claims.returned(job.claim());
      if (held) {
        fail(job.claim(), job.record(), why);
      }
      return held;
    } finally {
      idle(); // Even if the user's exception cannot describe itself.
    }
  }

  /** Ends a job that was cut short. Its record goes back with no attempt used. */
  synchronized void abandon(Job job) {
    if (claims.returned(job.claim())) {
      giveBack(job.claim());
    }
    idle();
  }

  /** Notes that a handler or a callback has returned. */
  synchronized void idle() {
    busy--;
    advance();
  }
}
