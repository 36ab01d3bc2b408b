package io.arusmq.consumer;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Errors;
import io.arusmq.v1.Assigned;
import io.arusmq.v1.Open;
import io.arusmq.v1.Opened;
import io.grpc.Deadline;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.event.Level;

/**
 * Keeps a session connected: it opens one stream after another, applies their events and sends
 * heartbeats. Its thread runs none of the user's code while the session lasts.
 */
final class Connector {
  private static final Logger LOG = LoggerFactory.getLogger(Connector.class);

  /** The longest that the thread waits before it checks the timers and the session's state. */
  static final long TICK_NANOS = MILLISECONDS.toNanos(100);

  private static final long MAX_HEARTBEAT_NANOS = SECONDS.toNanos(2);

  private final String threadName;
  private final Dialer dialer;
  private final Dialer.OpenedStream first;
  private final long heartbeatNanos;
  private final Backoff backoff = new Backoff();

  /** Opens the first stream, or throws. The caller must go on to {@link #start}. */
  Connector(Brokers brokers, Open.Builder role) {
    threadName = brokers.threadName("session");
    dialer = new Dialer(brokers, role);
    first = dialer.first();
    long timeout = Commands.duration(first.opened().getSessionTimeout()).toNanos();
    heartbeatNanos =
        timeout == 0 ? MAX_HEARTBEAT_NANOS : Math.min(timeout / 4, MAX_HEARTBEAT_NANOS);
  }

  /** Returns the broker's Opened event, which says what kind of session this must be. */
  Opened opened() {
    return first.opened();
  }

  /** Returns the partitions that the first stream began with. */
  Assigned assigned() {
    return first.assigned();
  }

  /** Gives the session its first stream, and starts a thread, whose last act is to run onEnd. */
  void start(Session session, boolean daemon, Runnable onEnd) {
    session.attach(first.link(), first.assigned());
    Thread thread = new Thread(() -> run(session, onEnd), threadName);
    thread.setDaemon(daemon);
    thread.start();
  }

  private void run(Session session, Runnable onEnd) {
    try {
      for (Link link = first.link(); link != null; link = reconnect(session)) {
        long opened = System.nanoTime();
        ArusException why = serve(session, link);
        session.detach(why);
        if (session.ended()) {
          break;
        }
        requireTransient(why);
        LOG.atLevel(Errors.routine(why) ? Level.INFO : Level.WARN)
            .log("reconnecting: {}", why.getMessage());
        if (why.reason() == Reason.DRAINING) {
          backoff.reset();
        } else {
          backoff.resetIfLasted(opened);
        }
      }
    } catch (ArusException e) {
      session.giveUp(e);
    } catch (RuntimeException | Error e) {
      session.end(new ArusException(Reason.INTERNAL, "the session failed: " + e, false, false, e));
    } finally {
      onEnd.run();
    }
  }

  /** Returns a new stream that the session has taken, or null once the session has ended. */
  private @Nullable Link reconnect(Session session) {
    boolean warned = false;
    while (backOff(session)) {
      Dialer.OpenedStream next = null;
      try {
        next = dialer.again(session);
        session.attach(next.link(), next.assigned());
        return next.link();
      } catch (ArusException e) {
        if (next != null) {
          next.link().drop(e);
        }
        requireTransient(e);
        session.stillDetached(e);
        // This failure may differ from the one that broke the stream. For example, the token's
        // supplier may have failed.
        boolean firstWarning = !warned && !Errors.routine(e);
        LOG.atLevel(firstWarning ? Level.WARN : Level.DEBUG)
            .log("cannot reconnect yet: {}", e.getMessage());
        warned |= firstWarning;
      }
    }
    return null;
  }

  /** Waits out the backoff, and returns whether the session still wants a stream. */
  private boolean backOff(Session session) {
    Deadline over = Session.after(backoff.next());
    do {
      session.await(session::ended, over.minimum(Deadline.after(tick(session), NANOSECONDS)));
    } while (!session.ended() && !over.isExpired());
    return !session.ended();
  }

  private static long tick(Session session) {
    return Math.min(session.tick(), TICK_NANOS);
  }

  private static void requireTransient(ArusException e) {
    if (!e.retryable() && e.reason() != Reason.INTERNAL) {
      throw e;
    }
  }

  /** Applies a stream's events until it ends, and returns why it did. */
  private ArusException serve(Session session, Link link) {
    long nextBeat = System.nanoTime();
    long nextTick = nextBeat;
    try {
      while (true) {
        long now = System.nanoTime();
        if (now - nextBeat >= 0) {
          link.send(Commands.heartbeat());
          nextBeat = now + heartbeatNanos;
        }
        if (now - nextTick >= 0) {
          nextTick = now + tick(session);
        }
        Incoming incoming = link.receive(Math.min(nextBeat - now, nextTick - now));
        if (incoming != null) {
          session.apply(link, incoming);
          if (incoming.event().hasDraining()) {
            dialer.leaveForAnother(link);
          }
        }
      }
    } catch (ArusException e) {
      dialer.abandon(link, e);
      return e;
    }
  }
}
