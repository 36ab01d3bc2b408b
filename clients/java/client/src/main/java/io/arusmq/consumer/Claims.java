package io.arusmq.consumer;

import static java.util.stream.Collectors.groupingBy;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.v1.Command;
import io.arusmq.v1.Offsets;
import io.grpc.Deadline;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The records that a queue's member has begun, each kept until the broker confirms its ack or its
 * failure. The session's lock guards it.
 *
 * <p>A failure is sent at once. So is an ack, unless other acks are in flight. Their reply then
 * sends all that have gathered, which coalesces acks with no timer.
 */
final class Claims {
  private final Map<Claim.Id, Claim> held = new HashMap<>();
  private final Runnable onAnswer;

  // These last for one stream.
  private @Nullable Link link;
  private final List<Claim> gathered = new ArrayList<>(); // acks to send
  private final List<Claim> refused = new ArrayList<>(); // to send again, at retryAt
  private @Nullable Deadline retryAt;
  private int acksInFlight; // commands, not records

  private final Backoff backoff = new Backoff();
  private int lostHandlers; // those that still run, though their claims were dropped

  /** onAnswer runs after each reply, when there may be fewer claims. */
  Claims(Runnable onAnswer) {
    this.onAnswer = onAnswer;
  }

  int size() {
    return held.size();
  }

  List<Offsets> offsets() {
    return Claim.byEpoch(held.keySet());
  }

  boolean anyLostHandlerRuns() {
    return lostHandlers > 0;
  }

  /** Claims a record for a handler on this thread. */
  Claim begin(Claim.Id id) {
    Claim claim = new Claim(id, Thread.currentThread());
    held.put(id, claim);
    return claim;
  }

  /** Notes that a handler has returned, and returns whether its record is still the member's. */
  boolean returned(Claim claim) {
    claim.handler = null;
    if (claim.dropped) {
      lostHandlers--;
    }
    return !claim.dropped;
  }

  /**
   * Notes that this thread's handler has returned, and that a transaction is to ack its record.
   * Returns the claim, or null if it was dropped.
   */
  @Nullable Claim stage(Claim.Id id) {
    Claim claim = held.get(id);
    if (claim == null || !Thread.currentThread().equals(claim.handler)) {
      return null;
    }
    claim.handler = null;
    claim.staged = true;
    return claim;
  }

  /** Tells the broker the outcome of a claim whose handler has returned. */
  void settle(Claim claim) {
    queueOutcome(claim);
    sendAcks();
  }

  /** Forgets a claim, and interrupts its handler if that still runs. */
  void drop(Claim claim) {
    if (held.remove(claim.id, claim)) {
      claim.dropped = true;
      if (claim.handler != null) {
        lostHandlers++;
        claim.handler.interrupt();
      }
    }
  }

  /**
   * Notes that a record is delivered again, which can happen before the reply to its last failure.
   * The old claim is dropped, because the broker would apply any more commands about it to the new
   * delivery.
   */
  void supersede(Claim.Id id) {
    Claim old = held.get(id);
    if (old != null) {
      drop(old);
    }
  }

  void dropAll() {
    List.copyOf(held.values()).forEach(this::drop);
  }

  /**
   * Drops the claims whose handlers are running. Finished ones stay, for the broker to accept or
   * refuse.
   */
  void dropRunning() {
    held.values().stream().filter(claim -> claim.handler != null).toList().forEach(this::drop);
  }

  /**
   * Starts to use a new stream, on which only these records are still held, and sends their
   * outcomes again. Returns those of them whose claims were dropped while the stream was opening.
   */
  Set<Claim.Id> attach(Link to, List<Offsets> stillHeld) {
    link = to;
    Set<Claim.Id> kept = new HashSet<>();
    for (Offsets offsets : stillHeld) {
      offsets.getOffsetsList().forEach(at -> kept.add(new Claim.Id(offsets.getEpoch(), at)));
    }
    for (Claim claim : List.copyOf(held.values())) {
      if (!kept.remove(claim.id)) {
        drop(claim);
      } else if (claim.handler == null) {
        queueOutcome(claim);
      }
    }
    sendAcks();
    return kept;
  }

  /** Forgets what was under way on a stream that has ended. */
  void detach() {
    link = null;
    gathered.clear();
    refused.clear();
    retryAt = null;
    acksInFlight = 0;
  }

  /** Resends the outcomes that the broker refused, once the backoff is over. */
  void retryIfDue() {
    if (retryAt != null && retryAt.isExpired()) {
      retryAt = null;
      refused.forEach(this::queueOutcome);
      refused.clear();
      sendAcks();
    }
  }

  private void queueOutcome(Claim claim) {
    if (link == null || claim.dropped) {
      return;
    }
    if (claim.fail != null) {
      link.send(Command.newBuilder().setFail(claim.fail), why -> answered(List.of(claim), why));
    } else if (!claim.staged) {
      gathered.add(claim);
    }
  }

  private void sendAcks() {
    if (link == null || acksInFlight > 0 || gathered.isEmpty()) {
      return;
    }
    var epochs = gathered.stream().filter(c -> !c.dropped).collect(groupingBy(c -> c.id.epoch()));
    gathered.clear();
    for (var epoch : epochs.entrySet()) {
      List<Claim> claims = epoch.getValue();
      Offsets.Builder offsets = Offsets.newBuilder().setEpoch(epoch.getKey());
      claims.forEach(claim -> offsets.addOffsets(claim.id.offset()));
      acksInFlight++;
      link.send(
          Command.newBuilder().setAck(offsets),
          refusal -> {
            acksInFlight--;
            answered(claims, refusal);
            sendAcks();
          });
    }
  }

  private void answered(List<Claim> claims, @Nullable ArusException refusal) {
    if (refusal == null) {
      backoff.reset();
      claims.forEach(this::drop);
    } else if (refusal.reason() == Reason.NOT_ASSIGNED || refusal.reason() == Reason.STALE_EPOCH) {
      claims.forEach(this::drop);
    } else if (refusal.retryable()) {
      refused.addAll(claims);
      if (retryAt == null) {
        retryAt = Session.after(backoff.next());
        Session.LOG.warn("cannot settle records for now: {}", refusal.getMessage());
      }
    } else if (link != null && refusal.reason() != Reason.SESSION_NOT_FOUND) {
      link.drop(refusal); // With no session, the stream is about to end anyway, and says why.
    }
    onAnswer.run();
  }
}
