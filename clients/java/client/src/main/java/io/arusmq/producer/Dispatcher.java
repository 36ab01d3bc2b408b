package io.arusmq.producer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Directory;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import io.arusmq.v1.Outcome;
import io.arusmq.v1.SendResult;
import io.arusmq.v1.Transaction;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Decides which batches are sent where, and what follows from each answer. Callers hold the lock.
 */
final class Dispatcher {
  /** How long a broker is sure to remember a producer, and so to detect a duplicate batch. */
  static final Duration MAX_DELIVERY_TIMEOUT = Duration.ofMinutes(15);

  /**
   * How long a queue may be idle and keep its producer id. It is much less than the time after
   * which the broker may forget the id. An idle queue has no batch in doubt, so it can safely take
   * a new id.
   */
  private static final long ID_MAX_IDLE_NANOS = MAX_DELIVERY_TIMEOUT.toNanos() / 3;

  // A request takes batches until it has this many bytes or Sends.
  private static final int REQUEST_BYTES = 512 << 10;
  private static final int REQUEST_SENDS = 1024;

  /** Receives the events that concern a whole topic. */
  interface TopicEvents {
    /** A refusal has shown that its settings changed. */
    void changed(TopicState topic);

    /** It no longer exists. */
    void gone(TopicState topic, ArusException why);

    /** One of its queues has fewer batches in flight or in doubt than before. */
    void repartitionIfReady(TopicState topic);
  }

  private final ProducerLock lock;
  private final Buffer buffer;
  private final Directory directory;
  private final Senders senders;
  private final Duration deliveryTimeout;
  private final TopicEvents topics;

  private final Set<PartitionQueue> active = new LinkedHashSet<>(); // the queues that have batches
  private long lastSend;

  /** Why the last stream ended, unless any has been heard from since. */
  @Nullable ArusException outage;

  /** The transaction of all the batches, if any. It changes only when there are none. */
  @Nullable Transaction transaction;

  Dispatcher(
      ProducerLock lock,
      Buffer buffer,
      Directory directory,
      Senders senders,
      Duration deliveryTimeout,
      TopicEvents topics) {
    this.lock = lock;
    this.buffer = buffer;
    this.directory = directory;
    this.senders = senders;
    this.deliveryTimeout = deliveryTimeout;
    this.topics = topics;
  }

  /** Returns the failure that is delaying records, or null if none is known. */
  @Nullable ArusException lastFailure() {
    return outage != null
        ? outage
        : active.stream()
            .map(queue -> queue.lastFailure)
            .filter(Objects::nonNull)
            .findFirst()
            .orElse(null);
  }

  /** Gives the queue a new open batch, whose first record has this size. */
  void openBatch(PartitionQueue queue, long number, long deadline, int encodedSize) {
    queue.seal();
    int likelySize = Math.min(queue.lastSize + queue.lastSize / 4, ProducerBatch.FULL_BYTES);
    byte[] bytes = buffer.newArray(Math.max(encodedSize, likelySize));
    ProducerBatch batch = new ProducerBatch(queue, number, deadline, bytes);
    buffer.hold(batch);
    queue.batches.add(batch);
    queue.open = batch;
    if (queue.batches.size() == 1) {
      if (System.nanoTime() - queue.idleSince > ID_MAX_IDLE_NANOS) {
        queue.renumber();
      }
      active.add(queue);
      watch(queue);
    }
    schedule(queue);
  }

  /** Adds a record to the queue's open batch, which it fits. */
  void append(
      PartitionQueue queue, RawRecord record, boolean pinned, CompletableFuture<Receipt> future) {
    ProducerBatch batch = requireNonNull(queue.open);
    long before = batch.cost();
    batch.add(record, pinned, future);
    buffer.charge(batch.cost() - before);
  }

  /** Lets the queue's open batch go without waiting to fill. */
  void seal(PartitionQueue queue) {
    queue.seal();
    schedule(queue);
  }

  void sealAll() {
    active.forEach(this::seal);
  }

  /** Adds the queue to the ready list of its best destination, if it has something to send. */
  private void schedule(PartitionQueue queue) {
    if (queue.queued || queue.next() == null) {
      return;
    }
    Server best = directory.toward(queue.leader);
    Destination destination =
        queue.inFlight == 0 ? senders.destination(best, this) : requireNonNull(queue.destination);
    // A queue with batches in flight elsewhere waits. It is scheduled again after its last answer.
    if (destination.server == best) {
      queue.destination = destination;
      queue.queued = true;
      destination.ready.add(queue);
      destination.sendable.signal();
    }
  }

  /** Makes the queues that are waiting at a destination choose their destination again. */
  void reroute(Destination destination) {
    for (int waiting = destination.ready.size(); waiting > 0; waiting--) {
      PartitionQueue queue = destination.ready.remove();
      queue.queued = false;
      schedule(queue);
    }
  }

  /** Puts a request's worth of batches in flight, one from each ready queue in turn. */
  List<Attempt> take(Destination destination) {
    List<Attempt> attempts = new ArrayList<>();
    int size = 0;
    while (!destination.ready.isEmpty()
        && size < REQUEST_BYTES
        && attempts.size() < REQUEST_SENDS) {
      PartitionQueue queue = destination.ready.remove();
      // The expiry timer may be late. A batch past its deadline must not be sent, because the
      // broker might no longer detect it as a duplicate.
      expire(queue);
      queue.queued = false; // Cleared after expire, which might otherwise schedule it elsewhere.
      ProducerBatch batch = queue.next();
      if (batch != null) {
        queue.launch(batch, ++lastSend);
        destination.inFlight.put(batch.sendId, batch);
        attempts.add(new Attempt(batch, transaction));
        size += batch.size;
        schedule(queue);
      }
    }
    return attempts;
  }

  /** Applies a result, and returns why the stream must end, if it must. */
  @Nullable ArusException receive(Destination destination, SendResult result) {
    ProducerBatch batch = destination.inFlight.get(result.getId());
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
    PartitionQueue queue = batch.queue;
    if (failure == null) {
      batch.baseOffset = outcome.getStored().getBaseOffset();
      follow(queue, outcome.getStored().getLeader());
    } else if (failure.retryable()) {
      queue.leader = 0;
      directory.avoid(destination.server, failure);
    }
    // If the oldest batch gets this error, the stream is waiting for a batch that will never be
    // sent on it again.
    boolean stuck =
        failure != null
            && failure.reason() == Reason.EARLIER_BATCH_FAILED
            && batch == queue.batches.get(0)
            && !canStartOver(batch);
    answer(destination, batch, failure);
    return stuck ? failure : null;
  }

  private void follow(PartitionQueue queue, long leader) {
    if (queue.leader != leader) {
      queue.leader = leader;
      directory.expect(leader);
    }
  }

  /** Returns whether a new producer id is safe for a queue's oldest batch, and could help it. */
  private static boolean canStartOver(ProducerBatch oldest) {
    return !oldest.inDoubt && oldest.sequence > 0;
  }

  /**
   * Ends the attempts that will now get no answer, and sends the destination's queues elsewhere if
   * it can. Returns whether this begins an outage that holds records up. unread means that the
   * broker read nothing from the stream, so that no attempt stored anything.
   */
  boolean streamEnded(Destination destination, ArusException why, boolean unread) {
    boolean holdsUp = !destination.idle() && !active.isEmpty();
    boolean newOutage = holdsUp && outage == null;
    if (holdsUp) {
      outage = why;
    } else if (active.isEmpty()) {
      outage = null;
    }
    ArusException failure = unread ? why : Errors.inDoubt(why);
    for (ProducerBatch batch : List.copyOf(destination.inFlight.values())) {
      if (destination.inFlight.containsKey(batch.sendId)) {
        answer(destination, batch, failure);
      }
    }
    reroute(destination);
    return newOutage;
  }

  /**
   * Fails the records of the destination's queues, since a new stream would be refused as this was.
   */
  void denied(Destination destination, ArusException why, boolean unread) {
    Set<PartitionQueue> queues = new LinkedHashSet<>(destination.ready);
    for (ProducerBatch batch : destination.inFlight.values()) {
      queues.add(batch.queue);
      batch.inDoubt |= !unread;
      batch.sendId = 0;
    }
    destination.inFlight.clear();
    outage = null;
    queues.forEach(queue -> abandon(queue, why));
    queues.forEach(queue -> topics.repartitionIfReady(queue.topic));
  }

  /** Ends a batch's attempt: it is stored, unless failure says why not. */
  private void answer(
      Destination destination, ProducerBatch batch, @Nullable ArusException failure) {
    PartitionQueue queue = batch.queue;
    destination.inFlight.remove(batch.sendId);
    queue.inFlight--;
    batch.sendId = 0;
    batch.failure = failure;
    if (failure == null) {
      batch.stored = true;
      queue.lastFailure = null;
      queue.pause.reset();
      senders.progressed();
    } else {
      batch.inDoubt |= failure.outcomeUnknown();
      queue.unanswered |= failure.outcomeUnknown();
      queue.halted = true;
    }
    while (!queue.batches.isEmpty() && queue.batches.get(0).stored) {
      finishOldest(queue);
    }
    if (queue.halted && queue.inFlight == 0) {
      recover(queue);
    }
    schedule(queue);
    topics.repartitionIfReady(queue.topic);
  }

  private void finishOldest(PartitionQueue queue) {
    buffer.finish(queue.batches.remove(0));
    queue.sent = Math.max(queue.sent - 1, 0);
    if (queue.batches.isEmpty()) {
      queue.idleSince = System.nanoTime();
      active.remove(queue);
    }
  }

  /**
   * Decides what a halted queue does next, from its oldest batch's failure. The later batches
   * failed only because that one did.
   */
  private void recover(PartitionQueue queue) {
    ProducerBatch oldest = queue.batches.get(0);
    ArusException failure = requireNonNull(oldest.failure);
    Reason reason = failure.reason();
    if (reason == Reason.EARLIER_BATCH_FAILED && canStartOver(oldest)) {
      // A batch failed on this stream, and was then stored through another one. This stream still
      // refuses later batches under the old producer id. A new id lets the queue continue without
      // ending the stream.
      queue.renumber();
    } else if (failure.retryable() || failure.outcomeUnknown()) {
      queue.lastFailure = failure;
      retryLater(queue);
    } else if (reason == Reason.STALE_PARTITION_COUNT
        || (reason == Reason.RECORD_TOO_LARGE && oldest.futures.size() > 1 && !oldest.inDoubt)) {
      queue.renumber();
      topics.changed(queue.topic);
    } else if (reason == Reason.TOPIC_NOT_FOUND) {
      topics.gone(queue.topic, failure);
    } else if (reason == Reason.UNROUTABLE) {
      unroutable(queue, oldest);
    } else if (oldest.inDoubt) {
      abandon(queue, failure);
    } else if (reason == Reason.BATCH_MALFORMED && oldest.hasKeyless) {
      dropKeyless(queue, oldest);
    } else if ((reason == Reason.UNKNOWN_PRODUCER || reason == Reason.SEQUENCE_GAP)
        && canStartOver(oldest)) {
      queue.renumber(); // The broker has forgotten the producer.
    } else {
      finishOldest(queue);
      queue.renumber();
    }
  }

  /**
   * Handles a queue whose oldest batch was refused because its topic has become compacted. If the
   * batch has records with keys too, repartitioning separates them from the others.
   */
  private void dropKeyless(PartitionQueue queue, ProducerBatch oldest) {
    if (oldest.hasKeyed) {
      topics.changed(queue.topic);
    } else {
      oldest.failure = queue.topic.keylessRefusal();
      finishOldest(queue);
    }
    queue.renumber();
  }

  /** Sends a queue's oldest batch again without the records that match no binding. */
  private void unroutable(PartitionQueue queue, ProducerBatch oldest) {
    if (oldest.inDoubt) { // The whole batch may yet be stored, so no part of it can be sent.
      String message =
          "partition %d of the topic \"%s\" refused a batch as unroutable after an attempt that may have stored it"
              .formatted(queue.partition, queue.topic.name);
      abandon(
          queue,
          new ArusException(Reason.EARLIER_BATCH_FAILED, message + "; send this record again"),
          new ArusException(Reason.OUTCOME_UNKNOWN, message, false, true, null));
      return;
    }
    if (!oldest.removeUnroutable() || oldest.size == 0) {
      finishOldest(queue);
    }
    queue.reuse(oldest.sequence);
  }

  private void retryLater(PartitionQueue queue) {
    long generation = queue.generation;
    var unused =
        lock.later(
            queue.pause.next().toNanos(),
            () -> {
              if (queue.generation == generation) {
                queue.rewind();
                schedule(queue);
              }
            });
  }

  /**
   * Sets the queue's expiry timer. An existing timer is kept, because later batches expire later.
   */
  private void watch(PartitionQueue queue) {
    if (queue.expiry != null || queue.batches.isEmpty()) {
      return;
    }
    long generation = queue.generation;
    queue.expiry =
        lock.later(
            queue.batches.get(0).deadline - System.nanoTime(),
            () -> {
              if (queue.generation == generation) {
                queue.expiry = null;
                expire(queue);
                watch(queue);
              }
            });
  }

  /** Abandons the queue if its oldest batch has run out of time. */
  private void expire(PartitionQueue queue) {
    if (queue.batches.isEmpty() || System.nanoTime() - queue.batches.get(0).deadline < 0) {
      return;
    }
    ArusException cause = outage != null ? outage : queue.lastFailure;
    String message =
        "partition %d of the topic \"%s\" confirmed nothing for %d ms: %s"
            .formatted(
                queue.partition,
                queue.topic.name,
                deliveryTimeout.toMillis(),
                cause == null ? "the broker has not answered" : cause.getMessage());
    abandon(queue, new ArusException(Reason.DELIVERY_TIMEOUT, message, false, false, cause));
    topics.repartitionIfReady(queue.topic);
  }

  /** Fails all the queue's batches, since none may overtake the oldest. */
  void abandon(PartitionQueue queue, ArusException why) {
    abandon(queue, why, Errors.inDoubt(why));
  }

  private void abandon(PartitionQueue queue, ArusException why, ArusException doubtful) {
    for (ProducerBatch batch : queue.batches) {
      if (batch.sendId != 0) {
        requireNonNull(queue.destination).inFlight.remove(batch.sendId);
      }
      batch.failure = batch.inDoubt || batch.sendId != 0 ? doubtful : why;
      buffer.finish(batch);
    }
    empty(queue);
  }

  void abandonAll(ArusException why) {
    List.copyOf(active).forEach(queue -> abandon(queue, why));
  }

  /** Forgets the queue's batches, which the caller has taken over. */
  void empty(PartitionQueue queue) {
    queue.clear();
    active.remove(queue);
  }
}
