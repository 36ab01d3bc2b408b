package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.TopicPartition;
import io.arusmq.internal.Errors;
import io.arusmq.v1.Assigned;
import io.arusmq.v1.Assignment;
import io.arusmq.v1.Command;
import io.arusmq.v1.Cursor;
import io.arusmq.v1.Draining;
import io.arusmq.v1.Event;
import io.arusmq.v1.Open;
import io.arusmq.v1.Stalled;
import io.arusmq.v1.Unassigned;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * A session that holds partitions: a stream group's member, or a reader. {@link StreamWorkers} or a
 * {@link Poller} take each partition's next step.
 */
final class StreamSession extends Session {
  /**
   * How long a draining broker waits for records in progress. Later commits use the next stream.
   */
  private static final Duration DRAIN_WAIT = Duration.ofMillis(200);

  /** The partitions, in the order in which they are next served. */
  final Map<TopicPartition, Partition> partitions = new LinkedHashMap<>();

  /** Is set when the broker reports an erasure, and cleared by the table that asked for that. */
  boolean erased;

  private final Map<Long, Epoch> epochs = new HashMap<>();
  private final boolean member;
  private java.util.function.Consumer<Partition> watcher = partition -> {};

  StreamSession(boolean member) {
    this.member = member;
  }

  /** Sets the callback that runs, under the lock, for each change to a partition. */
  synchronized void watch(java.util.function.Consumer<Partition> newWatcher) {
    watcher = newWatcher;
  }

  @Override
  void carryOver(Open.Builder open) {
    Opening.resume(open, epochs.values());
    if (member && inUse()) {
      // A handler may be stuck, and the broker must not blame the next stream's records for that.
      open.getJoinBuilder().setCommitsEach(false);
    }
  }

  /**
   * Resumes the epochs that the new stream still has, and resends their unconfirmed commands. The
   * others end.
   */
  @Override
  void onAttached(Link next, Assigned assigned) {
    epochs.clear();
    Set<TopicPartition> held = new HashSet<>();
    for (Assignment a : assigned.getAssignmentsList()) {
      held.add(nameOf(a));
      Partition p = partitions.get(nameOf(a));
      Epoch e = p == null ? null : p.epoch;
      if (e != null && e.continuesAt(a)) {
        e.id = a.getEpoch();
        epochs.put(e.id, e);
        e.reporting = false;
        report(e);
      } else {
        begin(a);
      }
    }
    for (Partition p : List.copyOf(partitions.values())) {
      if (!held.contains(p.name)) {
        unassign(p);
      } else if (p.paused) {
        next.send(Commands.pause(p.name));
      }
    }
  }

  @Override
  void onEvent(Link from, Incoming incoming) {
    Event event = incoming.event();
    switch (event.getKindCase()) {
      case ASSIGNED -> event.getAssigned().getAssignmentsList().forEach(this::begin);
      case DELIVERY -> enqueue(from, event.getDelivery().getEpoch(), incoming);
      case GAP -> enqueue(from, event.getGap().getEpoch(), incoming);
      case HEARTBEAT -> event.getHeartbeat().getPositionsList().forEach(to -> pass(from, to));
      case REVOKING -> revoke(event.getRevoking().getEpoch());
      case UNASSIGNED -> unassigned(from, event.getUnassigned());
      case STALLED -> stalled(event.getStalled());
      case ERASED -> erased = true;
      default -> {} // A kind from a newer broker.
    }
  }

  @Override
  void onFlowChanged() {
    List.copyOf(partitions.values()).forEach(this::interrupt);
  }

  @Override
  long onTick() {
    return Long.MAX_VALUE;
  }

  @Override
  void loseAll() {
    List.copyOf(partitions.values()).forEach(this::unassign);
  }

  @Override
  Duration drainWait(Draining notice) {
    return member ? DRAIN_WAIT : Duration.ZERO;
  }

  @Override
  boolean inUse() {
    return partitions.values().stream().anyMatch(Partition::inUse);
  }

  @Override
  boolean finished() {
    return partitions.values().stream().allMatch(Partition::finished);
  }

  @Override
  boolean userCodeDone() {
    return partitions.isEmpty();
  }

  @Override
  Input stage(ConsumerRecord<?, ?> record) {
    return new StreamInput(this, record);
  }

  private static TopicPartition nameOf(Assignment a) {
    return new TopicPartition(a.getTopic(), a.getPartition());
  }

  /** Starts an epoch, which ends its partition's last one. */
  private void begin(Assignment a) {
    Partition p = partitions.computeIfAbsent(nameOf(a), Partition::new);
    Epoch last = p.epoch;
    Epoch e = new Epoch(p, a, member);
    p.epoch = e;
    if (last != null) {
      last.succeededAt(a.getOffset());
      forget(last);
    }
    epochs.put(e.id, e);
    interrupt(p);
  }

  private void enqueue(Link from, long epoch, Incoming incoming) {
    Epoch e = epochs.get(epoch);
    if (e == null || e.stopped) {
      from.send(Commands.credit(epoch, incoming.event().getDelivery().getBytes()));
      return;
    }
    e.add(new Delivery(e, from, incoming));
    wake(e.partition);
  }

  /** Moves an epoch past offsets that have no record for it, in order with its deliveries. */
  private void pass(Link from, Cursor position) {
    Epoch e = epochs.get(position.getEpoch());
    if (e != null && !e.stopped && position.getOffset() > e.received) {
      e.pass(from, position.getOffset());
      wake(e.partition);
    }
  }

  private void revoke(long epoch) {
    Epoch e = epochs.get(epoch);
    if (e != null) {
      e.revoking = true;
      stop(e);
    }
  }

  private void unassigned(Link from, Unassigned event) {
    Epoch e = epochs.get(event.getEpoch());
    if (e == null) {
      return;
    }
    if (!member) { // A reader keeps its position, and reconnects if that can help.
      from.drop(
          event.hasError()
              ? Errors.from(event.getError())
              : from.server.unavailable("stopped sending " + e.partition.name));
      return;
    }
    if (event.hasError()) {
      LOG.warn("lost {}: {}", e.partition.name, event.getError().getMessage());
    }
    unassign(e.partition);
  }

  private void stalled(Stalled event) {
    Epoch e = epochs.get(event.getEpoch());
    if (e == null || !event.hasError()) {
      return;
    }
    if (event.getError().getRetryable()) {
      LOG.warn("cannot read {} for now: {}", e.partition.name, event.getError().getMessage());
    } else {
      e.stall = Errors.from(event.getError());
      wake(e.partition);
    }
  }

  // The ways to end an epoch. Each does more than the one before.

  /**
   * Makes an epoch hand on no more records, and returns its deliveries' bytes to the flow-control
   * window.
   */
  private void stop(Epoch e) {
    e.queue.forEach(this::credit);
    e.queue.clear();
    e.stopped = true;
    interrupt(e.partition);
  }

  /** Notes that an epoch is over. Its partition is held until an event says what follows. */
  synchronized void retire(Epoch e) {
    e.ended = true;
    stop(e);
  }

  private void forget(Epoch e) {
    epochs.remove(e.id, e);
    retire(e);
  }

  /** Gives a partition up. If the user has not been told of a revocation, it counts as lost. */
  private void unassign(Partition p) {
    Epoch last = p.epoch;
    p.epoch = null;
    p.paused = false;
    p.lost = p.announced;
    if (last != null) {
      forget(last);
    }
    interrupt(p);
  }

  private void credit(Delivery delivery) {
    if (delivery.link == link() && delivery.bytes() > 0) {
      delivery.link.send(Commands.credit(delivery.epoch.id, delivery.bytes()));
    }
  }

  private void interrupt(Partition p) {
    p.interrupted = true;
    wake(p);
  }

  private void wake(Partition p) {
    watcher.accept(p);
    if (p.gone()) {
      partitions.remove(p.name, p);
    }
    notifyAll();
  }

  // What the user's side calls.

  synchronized Partition.Step next(Partition p) {
    return p.next(closing(), flowing());
  }

  /** Notes that the user's code has finished with a partition for now. */
  synchronized void idle(Partition p) {
    p.busy = false;
    wake(p);
    advance();
  }

  /**
   * Removes an epoch's first delivery, which is used up, and returns its bytes to the flow-control
   * window.
   */
  synchronized void consumed(Delivery delivery) {
    if (delivery.epoch.queue.remove(delivery)) {
      credit(delivery);
    }
  }

  /** Stalls an epoch. Its deliveries stay queued, so the broker stops at the partition's window. */
  synchronized void damaged(Delivery delivery, IOException cause) {
    Epoch e = delivery.epoch;
    String message =
        "cannot read %s between offsets %d and %d: %s; check it with `arus inspect`"
            .formatted(e.partition.name, delivery.from, delivery.to, cause.getMessage());
    e.damaged = true;
    e.stall = new ArusException(Reason.STORAGE_FAILED, message, false, false, cause);
  }

  /**
   * Commits up to offset. If a command is in flight it does not take the lock, because the reply
   * will send the new offset.
   */
  void processed(Epoch e, long offset) {
    e.processed = offset;
    if (!e.reporting) {
      report(e);
    }
  }

  /** Ends a record's epoch, and uses one of its attempts. */
  synchronized void fail(ConsumerRecord<?, ?> record, Throwable why) {
    Epoch e = record.epoch();
    if (e.fail == null || record.cursor() <= e.fail.getOffset()) { // A later one would skip it.
      e.fail = Commands.fail(record, why);
    }
    stop(e);
    report(e);
  }

  /** Hands back a revoked partition, after its commits. */
  synchronized void release(Partition p) {
    Epoch e = requireNonNull(p.epoch);
    e.release = true;
    report(e);
  }

  /** Sends an epoch's next failure, commit or release, unless a command is in flight. */
  synchronized void report(Epoch e) {
    if (e.reporting || e.staged > 0 || !e.hasUnconfirmed()) {
      return;
    }
    e.reporting = true;
    Link on = link();
    if (on != null) {
      Command.Builder command = e.nextCommand();
      on.send(command, refusal -> reported(on, e, command, refusal));
    }
  }

  private void reported(
      Link on, Epoch e, Command.Builder command, @Nullable ArusException refusal) {
    if (command.hasCommit() && (refusal == null || refusal.reason() == Reason.COMMIT_BEHIND)) {
      e.committed = Math.max(e.committed, command.getCommit().getOffset());
      e.reporting = false;
      report(e);
      wake(e.partition);
    } else if (refusal == null) {
      e.committed = command.hasFail() ? command.getFail().getOffset() : e.committed;
      retire(e);
    } else {
      switch (refusal.reason()) {
        case STALE_EPOCH, NOT_ASSIGNED -> retire(e);
        case SESSION_NOT_FOUND -> {} // The stream is about to end, and says why.
        default -> on.drop(refusal); // The next stream sends it again, if that can help.
      }
    }
  }
}
