package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.internal.Backoff;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.jspecify.annotations.Nullable;

/**
 * The queue of batches for one partition. The producer lock guards it.
 *
 * <p>Batches are numbered under the queue's own producer id and sent in order. At most
 * MAX_IN_FLIGHT are sent, counting from the oldest that is not stored, because the broker detects
 * duplicates among only that many. After any failure the queue sends nothing until all its attempts
 * have ended, and then the oldest batch's error decides what happens.
 *
 * <p>All its batches in flight are on one stream. To change streams, it stops sending until they
 * are answered, so that none overtakes another.
 */
final class PartitionQueue {
  private static final int MAX_IN_FLIGHT = 16;

  /**
   * Processes that start together must not share ids, so the generator is not seeded by the clock.
   */
  private static final SecureRandom IDS = new SecureRandom();

  final TopicState topic;
  final int partition;

  final List<ProducerBatch> batches = new ArrayList<>(); // oldest first
  @Nullable ProducerBatch open; // the last of them, while it takes records
  int lastSize; // of the batch sealed last

  long producerId; // 0 until a batch needs one
  private long sequence; // the next to be taken
  boolean unanswered; // an attempt under this id ended unknown, so a copy may yet arrive
  int sent; // how many of batches this round has sent
  int inFlight; // how many of those are unanswered
  boolean halted; // one failed, and the next round has not begun
  boolean queued; // it is among its destination's ready queues
  long idleSince = System.nanoTime(); // when it last ran out of batches

  long leader; // the node that its batches should go to; 0 if it is not known
  @Nullable Destination destination; // where it is queued or has batches in flight, or last had
  @Nullable ArusException lastFailure; // the last failure, unless a batch was stored since

  final Backoff pause = new Backoff();
  long generation; // changes when the queue is emptied, which cancels its timers
  @Nullable Future<?> expiry; // fires no later than the oldest batch's deadline

  PartitionQueue(TopicState topic, int partition) {
    this.topic = topic;
    this.partition = partition;
  }

  /** Returns whether there is an open batch with room for a record. */
  boolean fits(int encodedSize) {
    return open != null && open.fits(encodedSize);
  }

  /** Makes the open batch take no more records. */
  void seal() {
    if (open != null) {
      lastSize = open.size;
      open = null;
    }
  }

  /** Returns whether any of the batches is or may be stored. */
  boolean inDoubt() {
    return batches.stream().limit(MAX_IN_FLIGHT).anyMatch(batch -> batch.inDoubt || batch.stored);
  }

  /** Returns the batch that may be sent now, if any. */
  @Nullable ProducerBatch next() {
    while (sent < batches.size() && batches.get(sent).stored) {
      sent++;
    }
    if (halted || sent >= Math.min(batches.size(), MAX_IN_FLIGHT) || (topic.stale && !inDoubt())) {
      return null;
    }
    ProducerBatch batch = batches.get(sent);
    // The open batch keeps filling while earlier ones are in flight.
    return batch == open && inFlight > 0 ? null : batch;
  }

  /** Puts the next batch in flight. It keeps the sequence of any earlier attempt. */
  void launch(ProducerBatch batch, long sendId) {
    if (batch == open) {
      seal();
    }
    while (producerId == 0) {
      producerId = IDS.nextLong();
    }
    if (!batch.numbered) {
      batch.sequence = sequence++;
      batch.numbered = true;
    }
    batch.sendId = sendId;
    batch.attempts++;
    sent++;
    inFlight++;
  }

  /** Begins a new round, with the same sequences. */
  void rewind() {
    sent = 0;
    halted = false;
  }

  /**
   * Starts over under a new producer id. The caller knows that the oldest batch, if any, is not
   * stored, and so that no later one is either.
   */
  void renumber() {
    producerId = 0;
    unanswered = false;
    renumberFrom(0);
  }

  /**
   * Begins a new round after the broker refused this sequence outright. It keeps the producer id if
   * it can, because a broker remembers each id for a while and there may be thousands of refusals.
   */
  void reuse(long refusedSequence) {
    if (inDoubt()) {
      renumber(); // A copy that is still on its way must not fit the new numbers.
    } else {
      renumberFrom(refusedSequence);
    }
  }

  private void renumberFrom(long first) {
    sequence = first;
    rewind();
    for (ProducerBatch batch : batches) {
      batch.numbered = false;
      batch.inDoubt = false;
    }
  }

  /** Forgets the batches. The next one takes a new producer id. */
  void clear() {
    if (expiry != null) {
      expiry.cancel(false);
      expiry = null;
    }
    batches.clear();
    open = null;
    inFlight = 0;
    generation++;
    renumber();
  }
}
