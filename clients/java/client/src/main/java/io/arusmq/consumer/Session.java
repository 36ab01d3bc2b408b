package io.arusmq.consumer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Errors;
import io.arusmq.v1.Assigned;
import io.arusmq.v1.Draining;
import io.arusmq.v1.Event;
import io.arusmq.v1.Open;
import io.arusmq.v1.Reply;
import io.grpc.Deadline;
import java.time.Duration;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The life of a member or a reader, through one stream after another until it ends. A {@link
 * Connector} feeds it events. What it holds meanwhile is up to the subclass: the partitions of a
 * {@link StreamSession}, or the records of a {@link QueueSession}.
 *
 * <p>Its monitor guards it and all that it holds, and is notified of every change. The user's code
 * never runs under it.
 */
abstract sealed class Session permits StreamSession, QueueSession {
  static final Logger LOG = LoggerFactory.getLogger(Session.class);

  /**
   * How long after its stream broke a closing member still tries to rejoin in order to leave. It is
   * longer than a failover, and saves the group from waiting for the session timeout.
   */
  private static final Duration LEAVE_WAIT = Duration.ofSeconds(3);

  private @Nullable Link link;
  private @Nullable ArusException outage; // why there is no link
  private Deadline leaveBy = after(Duration.ZERO); // while there is no link
  private @Nullable Deadline draining;
  private boolean leaving; // Leave was sent on this stream
  private boolean closing;
  private boolean ended;
  private @Nullable ArusException failure;
  private BooleanSupplier outputsWait = () -> false;

  static Deadline after(Duration timeout) {
    return Deadline.after(NANOSECONDS.convert(timeout), NANOSECONDS);
  }

  static ArusException closed() {
    return new ArusException(Reason.CLOSED, "the client is closed");
  }

  static void logGap(Gap gap) {
    LOG.warn("records were removed before they were read: {}", gap);
  }

  // What each mode supplies. The lock is held.

  /** Adds what is held to the Open of the next stream. */
  abstract void carryOver(Open.Builder open);

  /** Keeps what a new stream says is still held, and loses the rest. */
  abstract void onAttached(Link to, Assigned assigned);

  abstract void onEvent(Link from, Incoming incoming);

  /** Is called when a stream has opened or ended, or when a drain or a close has begun. */
  abstract void onFlowChanged();

  /** Runs the timers that are due, and returns the nanoseconds until the next one. */
  abstract long onTick();

  /** Gives up all that is held, since others may have it by now. */
  abstract void loseAll();

  /** Returns how long to keep a draining broker waiting for the records in progress. */
  abstract Duration drainWait(Draining notice);

  /** Returns whether any record is being processed, or has an unconfirmed outcome. */
  abstract boolean inUse();

  /** Returns whether a closing session has nothing more to tell the user or the broker. */
  abstract boolean finished();

  /** Returns whether the user's code has returned for the last time, once the session has ended. */
  abstract boolean userCodeDone();

  /**
   * Leaves it to a transaction to commit or ack the record that this thread has just handled.
   * Returns null if the record is known to be lost.
   */
  abstract @Nullable Input stage(ConsumerRecord<?, ?> record);

  /** Waits for a condition, which is tested under the lock, and returns whether it came in time. */
  final synchronized boolean await(BooleanSupplier condition, Deadline deadline) {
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

  final synchronized @Nullable Link link() {
    return link;
  }

  /** Returns whether there is a stream, and its broker is not draining. The lock is held. */
  final boolean flowing() {
    return link != null && draining == null;
  }

  /** Returns whether a close has begun. The lock is held. */
  final boolean closing() {
    return closing;
  }

  final synchronized boolean ended() {
    return ended;
  }

  /** Returns why the session ended, or null if it has not or did so cleanly. */
  final synchronized @Nullable ArusException failure() {
    return failure;
  }

  final synchronized void requireLive() {
    if (ended) {
      throw failure == null ? closed() : failure;
    }
  }

  /** Returns the failure of a call that ran out of time, with the cause if one is known. */
  final synchronized ArusException timedOut(String message) {
    String text = outage == null ? message : message + " (" + outage.getMessage() + ")";
    return new ArusException(Reason.TIMEOUT, text, true, true, outage);
  }

  /** Sets what says, under the lock, whether exactly-once handlers' sends are yet to commit. */
  final synchronized void watchOutputs(BooleanSupplier waiting) {
    outputsWait = waiting;
  }

  // What the connector calls.

  final synchronized Open resume(Open.Builder open) {
    carryOver(open);
    if (outputsWait.getAsBoolean()) {
      // Their topic may be full or offline. The broker must not blame the next records for that.
      open.getJoinBuilder().setCommitsEach(false);
    }
    return open.build();
  }

  final synchronized void attach(Link next, Assigned assigned) {
    requireLive();
    link = next;
    outage = null;
    onAttached(next, assigned);
    flowChanged();
  }

  /**
   * Notes that the stream has ended. No record is handed on until the next one, because the records
   * may be given to other members meanwhile.
   */
  final synchronized void detach(ArusException why) {
    link = null;
    draining = null;
    leaving = false;
    outage = why;
    boolean evicted = why.reason() == Reason.MEMBER_EVICTED;
    leaveBy = after(evicted ? Duration.ZERO : LEAVE_WAIT);
    if (evicted) {
      loseAll();
    }
    flowChanged();
  }

  /** Notes that an attempt at a new stream failed. */
  final synchronized void stillDetached(ArusException why) {
    outage = why;
  }

  final synchronized void apply(Link from, Incoming incoming) {
    if (ended) {
      return;
    }
    Event event = incoming.event();
    switch (event.getKindCase()) {
      case REPLY -> replied(from, event.getReply());
      case UNBOUND -> LOG.warn("{}", event.getUnbound().getError().getMessage());
      case DRAINING -> {
        draining = after(drainWait(event.getDraining()));
        onFlowChanged();
      }
      default -> onEvent(from, incoming);
    }
    advance();
  }

  /**
   * Runs the timers that are due, and returns the most nanoseconds to wait before the next call.
   */
  final synchronized long tick() {
    long nanos = onTick();
    advance();
    return nanos;
  }

  private static void replied(Link from, Reply reply) {
    Link.OnReply waiter = from.takeWaiter(reply);
    if (waiter != null) {
      waiter.accept(reply.hasError() ? Errors.from(reply.getError()) : null);
    } else if (reply.hasError()) {
      LOG.debug("the broker refused a command: {}", reply.getError().getMessage());
    }
  }

  private void flowChanged() {
    onFlowChanged();
    advance();
  }

  // Closing.

  /**
   * Begins to close: records in progress are finished, unconfirmed results are sent, and the member
   * leaves.
   */
  final synchronized void beginClosing() {
    closing = true;
    flowChanged();
  }

  /** Takes the next step of a close or a drain, if its time has come. */
  final synchronized void advance() {
    Link on = link;
    if (!leaving && onlyLeavingIsLeft()) {
      if (on != null) {
        leaving = true;
        on.send(Commands.leave(), refusal -> left(on, refusal));
      } else if (leaveBy.isExpired()) {
        end(null); // The session timeout frees what it held.
      }
    } else if (on != null && draining != null) {
      if (draining.isExpired() || !(on.awaitsReplies() || inUse())) {
        on.drop(on.server.draining());
      }
    }
    notifyAll();
  }

  private boolean onlyLeavingIsLeft() {
    return closing && finished();
  }

  private void left(Link on, @Nullable ArusException refusal) {
    if (refusal == null || !on.retryOnNext(refusal)) {
      end(null);
    }
  }

  /** Ends the session now, and loses whatever it still holds. Only the first call counts. */
  final synchronized void end(@Nullable ArusException why) {
    if (ended) {
      return;
    }
    ended = true;
    failure = why;
    if (link != null) {
      link.drop(closed());
      link = null;
    }
    loseAll();
    notifyAll();
  }

  /** Ends a close that ran out of time. */
  final synchronized void giveUp() {
    String message = "closing ran out of time, so some records may be delivered again";
    giveUp(new ArusException(Reason.TIMEOUT, message));
  }

  /** Ends the session. That is no failure if it was closing, and all its work is confirmed. */
  final synchronized void giveUp(ArusException why) {
    end(onlyLeavingIsLeft() ? null : why);
  }
}
