package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.TopicPartition;
import io.arusmq.internal.Errors;
import io.arusmq.v1.Assignment;
import io.arusmq.v1.Command;
import io.arusmq.v1.Event;
import io.arusmq.v1.Open;
import io.arusmq.v1.Reply;
import io.arusmq.v1.Stalled;
import io.arusmq.v1.Unassigned;
import io.grpc.Deadline;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The state of a member or a reader, through one stream after another. A {@link Connector} feeds it
 * events; {@link Workers} or a {@link Poller} take each partition's next step.
 *
 * <p>Its monitor guards it, its partitions and their epochs, and is notified of every change. The
 * user's code never runs under it.
 */
final class Session {
  private static final Logger LOG = LoggerFactory.getLogger(Session.class);

  /** How long a draining broker waits for records in hand. Later commits use the next stream. */
  private static final Duration DRAIN_WAIT = Duration.ofMillis(200);

  /**
   * How long after its stream broke a closing member still tries to rejoin, only to leave. That
   * outlasts a failover, and spares the group a wait for the session timeout.
   */
  private static final Duration LEAVE_WAIT = Duration.ofSeconds(3);

  /** In the order of their turns. */
  final Map<TopicPartition, Partition> partitions = new LinkedHashMap<>();

  private final Map<Long, Epoch> epochs = new HashMap<>();
  private final Opening opening;
  private java.util.function.Consumer<Partition> watcher = partition -> {};

  private @Nullable Link link;
  private @Nullable ArusException outage; // why there is no link
  private Deadline leaveBy = after(Duration.ZERO); // while there is no link
  private @Nullable Deadline draining;
  private boolean leaving; // Leave was sent on this stream
  private boolean closing;
  private boolean ended;
  private @Nullable ArusException failure;

  Session(Open.Builder role) {
    opening = new Opening(role);
  }

  static Deadline after(Duration timeout) {
    return Deadline.after(NANOSECONDS.convert(timeout), NANOSECONDS);
  }

  static ArusException closed() {
    return new ArusException(Reason.CLOSED, "the client is closed");
  }

  static void logGap(Gap gap) {
    LOG.warn("records were removed before they were read: {}", gap);
  }

  /** Sets who is told, under the lock, of each change to a partition. */
  synchronized void watch(java.util.function.Consumer<Partition> newWatcher) {
    watcher = newWatcher;
  }

  /** Waits for a condition, which is tested under the lock, and returns whether it came in time. */
  synchronized boolean await(BooleanSupplier condition, Deadline deadline) {
    try {
      while (!condition.getAsBoolean()) {
        long nanos = deadline.timeRemaining(NANOSECONDS);
        if (nanos <= 0) {
          return false;
        }
        NANOSECONDS.timedWait(this, nanos);
      }
      return true;
    } catch (InterruptedException e) {
      throw Errors.interrupted(e);
    }
  }

  synchronized @Nullable Link link() {
    return link;
  }

  synchronized boolean ended() {
    return ended;
  }

  /** Returns why the session ended, or null if it has not or did so cleanly. */
  synchronized @Nullable ArusException failure() {
    return failure;
  }

  synchronized void requireLive() {
    if (ended) {
      throw failure == null ? closed() : failure;
    }
  }

  /** Returns the failure of a call that ran out of time, with the cause if one is known. */
  synchronized ArusException timedOut(String message) {
    String text = outage == null ? message : message + " (" + outage.getMessage() + ")";
    return new ArusException(Reason.TIMEOUT, text, true, true, outage);
  }

  // What the connector calls.

  synchronized Open nextOpen() {
    return opening.next(epochs.values());
  }

  synchronized void opened(String memberId) {
    opening.named(memberId);
  }

  /** Takes a new stream. Epochs that came back go on and send what they owe; the others end. */
  synchronized void attach(Link next, List<Assignment> assignments) {
    requireLive();
    link = next;
    outage = null;
    opening.started();
    epochs.clear();
    Set<TopicPartition> held = new HashSet<>();
    for (Assignment a : assignments) {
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
    interruptAll();
  }

  /** Holds back all records, since their partitions may move while there is no stream. */
  synchronized void detach(ArusException why) {
    link = null;
    draining = null;
    leaving = false;
    outage = why;
    boolean evicted = why.reason() == Reason.MEMBER_EVICTED;
    leaveBy = after(evicted ? Duration.ZERO : LEAVE_WAIT);
    if (evicted) {
      List.copyOf(partitions.values()).forEach(this::unassign);
    }
    interruptAll();
  }

  /** Notes that an attempt at a new stream failed. */
  synchronized void stillDetached(ArusException why) {
    outage = why;
    advance();
  }

  synchronized void apply(Link from, Incoming incoming) {
    if (ended) {
      return;
    }
    Event event = incoming.event();
    switch (event.getKindCase()) {
      case ASSIGNED -> event.getAssigned().getAssignmentsList().forEach(this::begin);
      case DELIVERY -> enqueue(from, event.getDelivery().getEpoch(), incoming);
      case GAP -> enqueue(from, event.getGap().getEpoch(), incoming);
      case REVOKING -> revoke(event.getRevoking().getEpoch());
      case UNASSIGNED -> unassigned(from, event.getUnassigned());
      case STALLED -> stalled(event.getStalled());
      case REPLY -> replied(from, event.getReply());
      case DRAINING -> {
        draining = after(opening.member() ? DRAIN_WAIT : Duration.ZERO);
        interruptAll();
      }
      default -> {} // A heartbeat, or a kind from a newer broker.
    }
    advance();
  }

  private static TopicPartition nameOf(Assignment a) {
    return new TopicPartition(a.getTopic(), a.getPartition());
  }

  /** Starts an epoch, which ends its partition's last one. */
  private void begin(Assignment a) {
    Partition p = partitions.computeIfAbsent(nameOf(a), Partition::new);
    Epoch last = p.epoch;
    Epoch e = new Epoch(p, a, opening.member());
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
    Delivery delivery = new Delivery(e, from, incoming);
    e.queue.add(delivery);
    e.received = delivery.to;
    e.stall = e.damaged ? e.stall : null; // The broker can read again.
    wake(e.partition);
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
    if (!opening.member()) { // A reader keeps its place, and asks again if that can help.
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

  private void replied(Link from, Reply reply) {
    Link.OnReply waiter = from.takeWaiter(reply);
    if (waiter != null) {
      waiter.accept(reply.hasError() ? Errors.from(reply.getError()) : null);
    } else if (reply.hasError()) {
      LOG.debug("the broker refused a command: {}", reply.getError().getMessage());
    }
  }

  // The ends of epochs, from the mildest.

  /** Makes an epoch hand on no more records, and gives back the room of those that it has. */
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

  /** Gives a partition up. If the user has not said goodbye to it, it is lost. */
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
    if (delivery.link == link && delivery.bytes() > 0) {
      delivery.link.send(Commands.credit(delivery.epoch.id, delivery.bytes()));
    }
  }

  private void interruptAll() {
    List.copyOf(partitions.values()).forEach(this::interrupt);
    advance();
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
    return p.next(closing, link != null && draining == null);
  }

  /** Notes that the user's code has finished with a partition for now. */
  synchronized void idle(Partition p) {
    p.busy = false;
    wake(p);
    advance();
  }

  /** Gives back the room of an epoch's first delivery, which is used up. */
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

  /** Commits up to offset. It takes the lock only if no command is away, whose reply would see. */
  void processed(Epoch e, long offset) {
    e.processed = offset;
    if (!e.reporting) {
      report(e);
    }
  }

  /** Ends a record's epoch, and uses one of its attempts. */
  synchronized void fail(ConsumerRecord<?, ?> record, Throwable why) {
    Epoch e = record.epoch();
    e.fail = Commands.fail(record, why);
    stop(e);
    report(e);
  }

  /** Hands back a revoked partition, after its commits. */
  synchronized void release(Partition p) {
    Epoch e = requireNonNull(p.epoch);
    e.release = true;
    report(e);
  }

  /** Sends the next thing that an epoch owes the broker, unless one is away. */
  private synchronized void report(Epoch e) {
    if (e.reporting || !e.owes()) {
      return;
    }
    e.reporting = true;
    Link on = link;
    if (on != null) {
      Command.Builder command = e.nextCommand();
      on.send(command, refusal -> reported(on, e, command, refusal));
    }
  }

  private void reported(
      Link on, Epoch e, Command.Builder command, @Nullable ArusException refusal) {
    if (command.hasCommit() && (refusal == null || refusal.reason() == Reason.COMMIT_BEHIND)) {
      e.committed = command.getCommit().getOffset();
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

  /** Begins to close: every partition is revoked, what is owed is sent, and the member leaves. */
  synchronized void beginClosing() {
    closing = true;
    interruptAll();
  }

  /** Takes the next step of a close or a drain, if its time has come. */
  synchronized void advance() {
    Link on = link;
    if (!leaving && onlyLeavingIsLeft()) {
      if (on != null) {
        leaving = true;
        on.send(Commands.leave(), refusal -> left(on, refusal));
      } else if (leaveBy.isExpired()) {
        end(null); // The session timeout frees the partitions.
      }
    } else if (on != null && draining != null) {
      boolean inUse = on.awaitsReplies() || partitions.values().stream().anyMatch(Partition::inUse);
      if (!inUse || draining.isExpired()) {
        on.drop(on.server.draining());
      }
    }
    notifyAll();
  }

  private boolean onlyLeavingIsLeft() {
    return closing && partitions.values().stream().allMatch(Partition::finished);
  }

  private void left(Link on, @Nullable ArusException refusal) {
    if (refusal == null || !on.retryOnNext(refusal)) {
      end(null);
    }
  }

  /** Ends the session now, and loses whatever it still holds. Only the first call counts. */
  synchronized void end(@Nullable ArusException why) {
    if (ended) {
      return;
    }
    ended = true;
    failure = why;
    if (link != null) {
      link.drop(closed());
      link = null;
    }
    List.copyOf(partitions.values()).forEach(this::unassign);
    notifyAll();
  }

  /** Ends a close that ran out of time. */
  synchronized void giveUp() {
    String message = "closing ran out of time, so some records may be delivered again";
    giveUp(new ArusException(Reason.TIMEOUT, message));
  }

  /** Ends the session. That is no failure if it was closing, and all its work is confirmed. */
  synchronized void giveUp(ArusException why) {
    end(onlyLeavingIsLeft() ? null : why);
  }
}
