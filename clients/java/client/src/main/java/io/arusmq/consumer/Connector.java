package io.arusmq.consumer;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Directory;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import io.arusmq.v1.Event;
import io.grpc.Deadline;
import java.util.HashSet;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps a session on a stream: it opens one after another, applies their events and sends
 * heartbeats. Its thread runs none of the user's code while the session lasts.
 */
final class Connector {
  private static final Logger LOG = LoggerFactory.getLogger(Connector.class);

  /** The longest that the thread waits before it looks at the clock and the session. */
  private static final long TICK_NANOS = MILLISECONDS.toNanos(100);

  private static final long MAX_HEARTBEAT_NANOS = SECONDS.toNanos(2);

  private final Brokers brokers;
  private final Directory directory;
  private final Session session;
  private final Backoff backoff = new Backoff();
  private long heartbeatNanos = MAX_HEARTBEAT_NANOS;

  private Connector(Brokers brokers, Session session) {
    this.brokers = brokers;
    this.directory = brokers.directory();
    this.session = session;
  }

  /** Opens the first stream or throws, then starts a thread, whose last act is to run onEnd. */
  static void start(Brokers brokers, Session session, boolean daemon, Runnable onEnd) {
    Connector connector = new Connector(brokers, session);
    Link first = connector.connect();
    Thread thread = new Thread(() -> connector.run(first, onEnd), brokers.threadName("session"));
    thread.setDaemon(daemon);
    thread.start();
  }

  /** Until a broker has answered, each is tried just once, so a wrong address fails at once. */
  private Link connect() {
    Deadline deadline = Session.after(brokers.requestTimeout());
    Set<Server> tried = new HashSet<>();
    boolean answered = false;
    while (true) {
      tried.add(directory.current());
      try {
        return dial();
      } catch (ArusException e) {
        answered |= !Errors.fromTransport(e);
        if (!e.retryable()
            || deadline.isExpired()
            || (!answered && tried.contains(directory.current()))) {
          throw e;
        }
        session.await(session::ended, Session.after(backoff.next()));
      }
    }
  }

  private void run(Link first, Runnable onEnd) {
    try {
      for (Link link = first; link != null; link = reconnect()) {
        long opened = System.nanoTime();
        ArusException why = serve(link);
        session.detach(why);
        if (session.ended()) {
          break;
        }
        requirePassing(why);
        if (why.reason() == Reason.DRAINING) {
          LOG.info("reconnecting: {}", why.getMessage());
          backoff.reset();
        } else {
          LOG.warn("reconnecting: {}", why.getMessage());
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

  /** Returns a new stream, or null once the session has ended. */
  private @Nullable Link reconnect() {
    while (!session.await(session::ended, Session.after(backoff.next()))) {
      try {
        return dial();
      } catch (ArusException e) {
        requirePassing(e);
        session.stillDetached(e);
        LOG.debug("cannot reconnect yet: {}", e.getMessage());
      }
    }
    return null;
  }

  private static void requirePassing(ArusException e) {
    if (!e.retryable() && e.reason() != Reason.INTERNAL) {
      throw e;
    }
  }

  /** Opens a stream, and attaches it once it has sent the events that every stream begins with. */
  private Link dial() {
    Link link = new Link(directory.current(), session.nextOpen());
    try {
      while (!session.ended()) {
        Incoming incoming = link.receive(TICK_NANOS);
        Event event = incoming == null ? Event.getDefaultInstance() : incoming.event();
        if (event.hasOpened()) {
          session.opened(event.getOpened().getMemberId());
          var timeout = event.getOpened().getSessionTimeout();
          long nanos = SECONDS.toNanos(timeout.getSeconds()) + timeout.getNanos();
          heartbeatNanos =
              nanos == 0 ? MAX_HEARTBEAT_NANOS : Math.min(nanos / 4, MAX_HEARTBEAT_NANOS);
        } else if (event.hasAssigned()) {
          session.attach(link, event.getAssigned().getAssignmentsList());
          directory.reached(link.server);
          return link;
        } else {
          session.advance();
        }
      }
      throw Session.closed();
    } catch (ArusException e) {
      abandon(link, e);
      throw e;
    }
  }

  /** Applies a stream's events until it ends, and returns why it did. */
  private ArusException serve(Link link) {
    long nextBeat = System.nanoTime();
    try {
      while (true) {
        long now = System.nanoTime();
        if (now - nextBeat >= 0) {
          link.send(Commands.heartbeat());
          nextBeat = now + heartbeatNanos;
        }
        Incoming incoming = link.receive(Math.min(nextBeat - now, TICK_NANOS));
        if (incoming == null) {
          session.advance();
        } else {
          session.apply(link, incoming);
          if (incoming.event().hasDraining()) {
            leaveForAnother(link);
          }
        }
      }
    } catch (ArusException e) {
      abandon(link, e);
      return e;
    }
  }

  /** With another broker to go to, nothing is worth waiting for: what is owed is sent there. */
  private void leaveForAnother(Link link) {
    ArusException why = link.server.draining();
    directory.avoid(link.server, why);
    if (directory.current() != link.server) {
      link.drop(why);
    }
  }

  private void abandon(Link link, ArusException why) {
    link.drop(why);
    directory.avoid(link.server, why);
  }
}
