package io.arusmq.producer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Directory;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import io.arusmq.v1.Outcome;
import io.arusmq.v1.SendResult;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Decides which batches are sent where, and what follows from each answer. Callers hold the guard.
 */
final class Dispatcher {
  /** How long a broker surely remembers a producer, and so knows a repeat. */
  static final Duration MAX_DELIVERY_TIMEOUT = Duration.ofMinutes(15);

  /**
   * How long a lane may be idle and keep its producer id. It is well short of when the broker may
   * forget the id, and an idle lane has nothing in doubt, so this is the safe moment to change.
   */
  private static final long ID_REST_NANOS = MAX_DELIVERY_TIMEOUT.toNanos() / 3;

  // A request takes batches until it has this many bytes or Sends.
  private static final int REQUEST_BYTES = 512 << 10;
  private static final int REQUEST_SENDS = 1024;

  /** Hears what concerns a whole topic. */
  interface TopicEvents {
    /** A refusal has shown that its settings changed. */
    void changed(TopicState topic);

    /** It no longer exists. */
    void gone(TopicState topic, ArusException why);

    /** One of its lanes has less in flight or in doubt than before. */
    void settling(TopicState topic);
  }

  private final Guard guard;
  private final Buffer buffer;
  private final Directory directory;
  private final Senders senders;
  private final Duration deliveryTimeout;
  private final TopicEvents topics;

  private final Set<Lane> active = new LinkedHashSet<>(); // the lanes that have batches
  private long lastSend;

  /** Why the last stream ended, unless any has been heard from since. */
  @Nullable ArusException outage;

  Dispatcher(
      Guard guard,
      Buffer buffer,
      Directory directory,
      Senders senders,
      Duration deliveryTimeout,
      TopicEvents topics) {
    this.guard = guard;
    this.buffer = buffer;
    this.directory = directory;
    this.senders = senders;
    this.deliveryTimeout = deliveryTimeout;
    this.topics = topics;
  }

  /** Returns what holds records up, if anything is known to. */
  @Nullable ArusException trouble() {
    return outage != null
        ? outage
        : active.stream()
            .map(lane -> lane.trouble)
            .filter(Objects::nonNull)
            .findFirst()
            .orElse(null);
  }

  /** Gives the lane a new open batch, whose first record has this size. */
  void openBatch(Lane lane, long number, long deadline, int encodedSize) {
    lane.seal();
    int likelySize = Math.min(lane.lastSize + lane.lastSize / 4, Outgoing.FULL_BYTES);
    byte[] bytes = buffer.newArray(Math.max(encodedSize, likelySize));
    Outgoing batch = new Outgoing(lane, number, deadline, bytes);
    buffer.hold(batch);
    lane.batches.add(batch);
    lane.open = batch;
    if (lane.batches.size() == 1) {
      if (System.nanoTime() - lane.idleSince > ID_REST_NANOS) {
        lane.renumber();
      }
      active.add(lane);
      watch(lane);
    }
    schedule(lane);
  }

  /** Adds a record to the lane's open batch, which it fits. */
  void append(Lane lane, RawRecord record, boolean pinned, CompletableFuture<Receipt> future) {
    Outgoing batch = requireNonNull(lane.open);
    long before = batch.cost();
    batch.add(record, pinned, future);
    buffer.charge(batch.cost() - before);
  }

  /** Lets the lane's open batch go without waiting to fill. */
  void seal(Lane lane) {
    lane.seal();
    schedule(lane);
  }

  void sealAll() {
    active.forEach(this::seal);
  }

  /** Gives the lane a turn on the stream that is best for it, if it has something to send. */
  private void schedule(Lane lane) {
    if (lane.queued || lane.next() == null) {
      return;
    }
    Server best = directory.toward(lane.leader);
    Outlet outlet = lane.inFlight == 0 ? senders.outlet(best, this) : requireNonNull(lane.outlet);
    if (outlet.server == best) { // Otherwise its last answer brings it back here, free to move.
      lane.outlet = outlet;
      lane.queued = true;
      outlet.ready.add(lane);
      outlet.sendable.signal();
    }
  }

  /** Has the lanes that wait at an outlet choose again. */
  void reroute(Outlet outlet) {
    for (int waiting = outlet.ready.size(); waiting > 0; waiting--) {
      Lane lane = outlet.ready.remove();
      lane.queued = false;
      schedule(lane);
    }
  }

  /** Puts a request's worth of batches in flight, one from each ready lane in turn. */
  List<Attempt> take(Outlet outlet) {
    List<Attempt> attempts = new ArrayList<>();
    int size = 0;
    while (!outlet.ready.isEmpty() && size < REQUEST_BYTES && attempts.size() < REQUEST_SENDS) {
      Lane lane = outlet.ready.remove();
      expire(lane); // A timer can be late, and a late repeat might not be known as one.
      lane.queued = false; // Only now, or what expiry sets off might queue it elsewhere.
      Outgoing batch = lane.next();
      if (batch != null) {
        lane.launch(batch, ++lastSend);
        outlet.inFlight.put(batch.sendId, batch);
        attempts.add(new Attempt(batch));
        size += batch.size;
        schedule(lane);
      }
    }
    return attempts;
  }

  /** Applies a result, and returns why the stream must end, if it must. */
  @Nullable ArusException receive(Outlet outlet, SendResult result) {
    Outgoing batch = outlet.inFlight.get(result.getId());
    if (batch == null) {
      return null; // It was abandoned.
    }
    Outcome outcome =
        result.getOutcomesCount() == 1 ? result.getOutcomes(0) : Outcome.getDefaultInstance();
    ArusException failure =
        switch (outcome.getResultCase()) {
          case STORED -> null;
          case NOT_STORED -> Errors.from(outcome.getNotStored());
          case UNKNOWN -> Errors.inDoubt(Errors.from(outcome.getUnknown()));
          case RESULT_NOT_SET ->
              Errors.inDoubt(
                  new ArusException(Reason.INTERNAL, "the broker's answer has no outcome"));
        };
    batch.unroutable = outcome.getUnroutableList();
    Lane lane = batch.lane;
    if (failure == null) {
      batch.baseOffset = outcome.getStored().getBaseOffset();
      follow(lane, outcome.getStored().getLeader());
    } else if (failure.retryable()) {
      lane.leader = 0;
      directory.avoid(outlet.server, failure);
    }
    // If the oldest is told so, the stream waits for a batch that will never be sent on it again.
    boolean stuck =
        failure != null
            && failure.reason() == Reason.EARLIER_BATCH_FAILED
            && batch == lane.batches.get(0)
            && !canStartOver(batch);
    answer(outlet, batch, failure);
    return stuck ? failure : null;
  }

  private void follow(Lane lane, long leader) {
    if (lane.leader != leader) {
      lane.leader = leader;
      directory.expect(leader);
    }
  }

  /** Returns whether a new producer id is safe for a lane's oldest batch, and could help it. */
  private static boolean canStartOver(Outgoing oldest) {
    return !oldest.doubt && oldest.sequence > 0;
  }

  /**
   * Ends the attempts that will now get no answer, and sends the outlet's lanes elsewhere if there
   * is anywhere. Returns whether this begins an outage that holds records up. If the stream went
   * unread, none of them stored anything.
   */
  boolean streamEnded(Outlet outlet, ArusException why, boolean unread) {
    boolean holdsUp = !outlet.idle() && !active.isEmpty();
    boolean news = holdsUp && outage == null;
    if (holdsUp) {
      outage = why;
    } else if (active.isEmpty()) {
      outage = null;
    }
    ArusException failure = unread ? why : Errors.inDoubt(why);
    for (Outgoing batch : List.copyOf(outlet.inFlight.values())) {
      if (outlet.inFlight.containsKey(batch.sendId)) {
        answer(outlet, batch, failure);
      }
    }
    reroute(outlet);
    return news;
  }

  /** Fails the records of the outlet's lanes, since a new stream would be refused as this was. */
  void denied(Outlet outlet, ArusException why, boolean unread) {
    Set<Lane> lanes = new LinkedHashSet<>(outlet.ready);
    for (Outgoing batch : outlet.inFlight.values()) {
      lanes.add(batch.lane);
      batch.doubt |= !unread;
      batch.sendId = 0;
    }
    outlet.inFlight.clear();
    outage = null;
    lanes.forEach(lane -> abandon(lane, why));
    lanes.forEach(lane -> topics.settling(lane.topic));
  }

  /** Ends a batch's attempt: it is stored, unless failure says why not. */
  private void answer(Outlet outlet, Outgoing batch, @Nullable ArusException failure) {
    Lane lane = batch.lane;
    outlet.inFlight.remove(batch.sendId);
    lane.inFlight--;
    batch.sendId = 0;
    batch.failure = failure;
    if (failure == null) {
      batch.stored = true;
      lane.trouble = null;
      lane.pause.reset();
      senders.progressed();
    } else {
      batch.doubt |= failure.outcomeUnknown();
      lane.unanswered |= failure.outcomeUnknown();
      lane.halted = true;
    }
    while (!lane.batches.isEmpty() && lane.batches.get(0).stored) {
      finishOldest(lane);
    }
    if (lane.halted && lane.inFlight == 0) {
      recover(lane);
    }
    schedule(lane);
    topics.settling(lane.topic);
  }

  private void finishOldest(Lane lane) {
    buffer.finish(lane.batches.remove(0));
    lane.sent = Math.max(lane.sent - 1, 0);
    if (lane.batches.isEmpty()) {
      lane.idleSince = System.nanoTime();
      active.remove(lane);
    }
  }

  /**
   * Decides a halted lane's future from its oldest batch's failure. The later batches only failed
   * because that one did.
   */
  private void recover(Lane lane) {
    Outgoing oldest = lane.batches.get(0);
    ArusException failure = requireNonNull(oldest.failure);
    Reason reason = failure.reason();
    if (reason == Reason.EARLIER_BATCH_FAILED && canStartOver(oldest)) {
      // The lane is back on a stream where a batch failed that has since been stored through
      // another. The stream holds back only the old producer id, so its other lanes can go on.
      lane.renumber();
    } else if (failure.retryable() || failure.outcomeUnknown()) {
      lane.trouble = failure;
      retryLater(lane);
    } else if (reason == Reason.STALE_PARTITION_COUNT
        || (reason == Reason.RECORD_TOO_LARGE && oldest.futures.size() > 1 && !oldest.doubt)) {
      lane.renumber();
      topics.changed(lane.topic);
    } else if (reason == Reason.TOPIC_NOT_FOUND) {
      topics.gone(lane.topic, failure);
    } else if (reason == Reason.UNROUTABLE) {
      unroutable(lane, oldest);
    } else if (oldest.doubt) {
      abandon(lane, failure);
    } else if ((reason == Reason.UNKNOWN_PRODUCER || reason == Reason.SEQUENCE_GAP)
        && canStartOver(oldest)) {
      lane.renumber(); // The broker has forgotten the producer.
    } else {
      finishOldest(lane);
      lane.renumber();
    }
  }

  /** Sends a lane's oldest batch again without the records that match no binding. */
  private void unroutable(Lane lane, Outgoing oldest) {
    if (oldest.doubt) { // The whole batch may yet be stored, so no part of it can be sent.
      String message =
          "partition %d of the topic \"%s\" refused a batch as unroutable after an attempt that may have stored it"
              .formatted(lane.partition, lane.topic.name);
      abandon(
          lane,
          new ArusException(Reason.EARLIER_BATCH_FAILED, message + "; send this record again"),
          new ArusException(Reason.OUTCOME_UNKNOWN, message, false, true, null));
      return;
    }
    if (!oldest.strikeUnroutable() || oldest.size == 0) {
      finishOldest(lane);
    }
    lane.reuse(oldest.sequence);
  }

  private void retryLater(Lane lane) {
    long era = lane.era;
    var unused =
        guard.later(
            lane.pause.next().toNanos(),
            () -> {
              if (lane.era == era) {
                lane.rewind();
                schedule(lane);
              }
            });
  }

  /** Sets the lane's timer. One that is set already will do, since later batches expire later. */
  private void watch(Lane lane) {
    if (lane.expiry != null || lane.batches.isEmpty()) {
      return;
    }
    long era = lane.era;
    lane.expiry =
        guard.later(
            lane.batches.get(0).deadline - System.nanoTime(),
            () -> {
              if (lane.era == era) {
                lane.expiry = null;
                expire(lane);
                watch(lane);
              }
            });
  }

  /** Abandons the lane if its oldest batch has run out of time. */
  private void expire(Lane lane) {
    if (lane.batches.isEmpty() || System.nanoTime() - lane.batches.get(0).deadline < 0) {
      return;
    }
    ArusException cause = outage != null ? outage : lane.trouble;
    String message =
        "partition %d of the topic \"%s\" confirmed nothing for %d ms: %s"
            .formatted(
                lane.partition,
                lane.topic.name,
                deliveryTimeout.toMillis(),
                cause == null ? "the broker has not answered" : cause.getMessage());
    abandon(lane, new ArusException(Reason.DELIVERY_TIMEOUT, message, false, false, cause));
    topics.settling(lane.topic);
  }

  /** Fails all the lane's batches, since none may overtake the oldest. */
  void abandon(Lane lane, ArusException why) {
    abandon(lane, why, Errors.inDoubt(why));
  }

  private void abandon(Lane lane, ArusException why, ArusException doubtful) {
    for (Outgoing batch : lane.batches) {
      if (batch.sendId != 0) {
        requireNonNull(lane.outlet).inFlight.remove(batch.sendId);
      }
      batch.failure = batch.doubt || batch.sendId != 0 ? doubtful : why;
      buffer.finish(batch);
    }
    empty(lane);
  }

  void abandonAll(ArusException why) {
    List.copyOf(active).forEach(lane -> abandon(lane, why));
  }

  /** Forgets the lane's batches, which the caller has taken over. */
  void empty(Lane lane) {
    lane.clear();
    active.remove(lane);
  }
}
