package io.arusmq.consumer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Directory;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import io.arusmq.v1.Assigned;
import io.arusmq.v1.Event;
import io.arusmq.v1.Open;
import io.arusmq.v1.Opened;
import io.grpc.Deadline;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashSet;
import java.util.Set;

/**
 * Opens a session's streams, each at the best broker at the time. Only one thread at a time may use
 * it.
 */
final class Dialer {
  /** A new stream, and the two events that every stream begins with. */
  record OpenedStream(Link link, Opened opened, Assigned assigned) {}

  private final Brokers brokers;
  private final Directory directory;
  private final Opening opening;

  Dialer(Brokers brokers, Open.Builder role) {
    this.brokers = brokers;
    this.directory = brokers.directory();
    this.opening = new Opening(role);
  }

  /**
   * Opens the first stream. Until a broker has answered, each is tried just once, so that a wrong
   * address fails at once.
   */
  OpenedStream first() {
    Deadline deadline = Session.after(brokers.requestTimeout());
    Backoff backoff = new Backoff();
    Set<Server> tried = new HashSet<>();
    boolean answered = false;
    while (true) {
      tried.add(directory.current());
      try {
        return dial(opening.next().build(), () -> {});
      } catch (ArusException e) {
        answered |= !Errors.fromTransport(e);
        if (!e.retryable()
            || deadline.isExpired()
            || (!answered && tried.contains(directory.current()))) {
          throw e;
        }
      }
      try {
        NANOSECONDS.sleep(backoff.next().toNanos());
      } catch (InterruptedException e) {
        throw Errors.interrupted(e);
      }
    }
  }

  /** Tries once to open a stream that resumes where the session's last one broke. */
  OpenedStream again(Session session) {
    return dial(
        session.resume(opening.next()),
        () -> {
          session.tick();
          session.requireLive();
        });
  }

  /** Opens a stream. whileWaiting runs at every tick, and may throw to give up. */
  private OpenedStream dial(Open open, Runnable whileWaiting) {
    Link link = new Link(directory.current(), stamped(open));
    Opened opened = Opened.getDefaultInstance();
    try {
      while (true) {
        Incoming incoming = link.receive(Connector.TICK_NANOS);
        Event event = incoming == null ? Event.getDefaultInstance() : incoming.event();
        if (event.hasOpened()) {
          opened = event.getOpened();
          link.sessionId = opened.getSessionId();
          opening.learn(opened);
        } else if (event.hasAssigned()) {
          directory.reached(link.server);
          return new OpenedStream(link, opened, event.getAssigned());
        } else {
          whileWaiting.run();
        }
      }
    } catch (ArusException e) {
      abandon(link, e);
      throw e;
    }
  }

  /** Adds the time to a join, so that the broker can refuse one that arrives after a later one. */
  private static Open stamped(Open open) {
    if (!open.hasJoin()) {
      return open;
    }
    long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    return open.toBuilder().setJoin(open.getJoin().toBuilder().setAttemptTimeUs(now)).build();
  }

  /**
   * Drops a draining stream at once if there is another broker. Unconfirmed commands are then sent
   * to that one.
   */
  void leaveForAnother(Link draining) {
    ArusException why = draining.server.draining();
    directory.avoid(draining.server, why);
    if (directory.current() != draining.server) {
      draining.drop(why);
    }
  }

  /** Ends a stream, and has the next one go elsewhere if that could help. */
  void abandon(Link link, ArusException why) {
    link.drop(why);
    directory.avoid(link.server, why);
  }
}
