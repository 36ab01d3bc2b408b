package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.TopicPartition;
import io.grpc.Deadline;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import org.jspecify.annotations.Nullable;

/** Tracks the offsets that a consumer's polls have returned, and commits them. */
final class Commits {
  private final StreamSession session;
  private final ExecutorService
      completer; // It keeps the user's callbacks off the session's thread.

  // Guarded by the session's lock.
  private final Map<TopicPartition, Epoch> returned = new HashMap<>();
  private final Set<TopicPartition> lostUncommitted =
      new HashSet<>(); // lost uncommitted, and since replaced in returned
  private final Deque<Request> waiting = new ArrayDeque<>();

  /** Offsets to commit, and the partitions that were lost before they could be committed. */
  private record Request(
      Map<Epoch, Long> offsets, Set<TopicPartition> lost, CompletableFuture<Void> done) {
    boolean settled() {
      return offsets.entrySet().stream()
          .allMatch(o -> o.getKey().ended || o.getKey().committed >= o.getValue());
    }
  }

  Commits(StreamSession session, ExecutorService completer) {
    this.session = session;
    this.completer = completer;
  }

  static ArusException stale(Object what) {
    return new ArusException(
        Reason.STALE_EPOCH,
        "too late for "
            + what
            + ": the partition was lost or moved after the records were polled,"
            + " so they will be delivered again; go on polling");
  }

  /** Notes that a poll is returning records of this epoch. The session's lock is held. */
  void returned(Epoch e) {
    Epoch last = returned.put(e.partition.name, e);
    if (last != null && last != e && awaitsCommit(last)) {
      lostUncommitted.add(e.partition.name);
    }
  }

  private static boolean awaitsCommit(Epoch e) {
    return e.polled > e.committed && !e.abandoned && !e.release;
  }

  /** Commits all that polls have returned, and waits for nothing. */
  void commitQuietly() {
    synchronized (session) {
      lostUncommitted.clear();
      returned.values().removeIf(e -> e.ended);
      send(allReturned());
    }
  }

  /** Commits all that polls have returned, and waits. */
  void commitAll(Deadline deadline) {
    synchronized (session) {
      await(new Request(allReturned(), takeLostUncommitted(), new CompletableFuture<>()), deadline);
    }
  }

  /** Commits these offsets and waits, and then fails if any partition was lost. */
  void commit(Map<Epoch, Long> offsets, Set<TopicPartition> lost, Deadline deadline) {
    synchronized (session) {
      await(new Request(offsets, new HashSet<>(lost), new CompletableFuture<>()), deadline);
    }
  }

  /** Commits all that polls have returned. */
  CompletableFuture<Void> commitAllAsync() {
    synchronized (session) {
      session.requireLive();
      Request request =
          new Request(allReturned(), takeLostUncommitted(), new CompletableFuture<>());
      Request last = waiting.peekLast();
      // Identical requests share a future. Polls return nothing while no broker is reachable, so
      // requests made during an outage are identical and cannot pile up.
      if (last != null && request.lost().isEmpty() && last.offsets().equals(request.offsets())) {
        return last.done();
      }
      if (request.offsets().isEmpty() && request.lost().isEmpty()) {
        return CompletableFuture.completedFuture(null);
      }
      send(request.offsets());
      waiting.add(request);
      settle();
      return request.done();
    }
  }

  /** Completes the futures whose outcome is known, in order. The session's lock is held. */
  void settle() {
    while (!waiting.isEmpty() && waiting.getFirst().settled()) {
      Request request = waiting.removeFirst();
      ArusException failure = outcome(request);
      completer.execute(
          () -> {
            if (failure == null) {
              request.done().complete(null);
            } else {
              request.done().completeExceptionally(failure);
            }
          });
    }
  }

  /**
   * Returns the epoch that a commit by offset refers to: the one that polls last read if it has
   * uncommitted records, and otherwise the current one.
   */
  Epoch epochOf(Partition p) {
    Epoch last = returned.get(p.name);
    if (last != null && awaitsCommit(last)) {
      return last;
    } else if (p.epoch == null) {
      throw stale(p.name);
    }
    return p.epoch;
  }

  private Map<Epoch, Long> allReturned() {
    Map<Epoch, Long> offsets = new HashMap<>();
    for (Epoch e : returned.values()) {
      if (awaitsCommit(e)) {
        offsets.put(e, e.polled);
      }
    }
    return offsets;
  }

  private Set<TopicPartition> takeLostUncommitted() {
    Set<TopicPartition> taken = new HashSet<>(lostUncommitted);
    lostUncommitted.clear();
    return taken;
  }

  /**
   * Sends commits. A commit of an epoch's last polled record also covers the offsets that polls
   * have skipped since.
   */
  private void send(Map<Epoch, Long> offsets) {
    offsets.forEach(
        (e, offset) ->
            session.processed(e, Math.max(offset < e.polled ? offset : e.returned, e.processed)));
  }

  private void await(Request request, Deadline deadline) {
    session.requireLive();
    send(request.offsets());
    if (!session.await(request::settled, deadline)) {
      lostUncommitted.addAll(request.lost());
      throw session.timedOut("no broker has confirmed the commit yet; it is sent when one is back");
    }
    ArusException failure = outcome(request);
    if (failure != null) {
      throw failure;
    }
  }

  /** Returns why a settled request failed, or null. Each loss is reported once. */
  private @Nullable ArusException outcome(Request request) {
    request
        .offsets()
        .forEach(
            (e, offset) -> {
              if (e.committed < offset) {
                request.lost().add(e.partition.name);
                returned.remove(e.partition.name, e);
              }
            });
    if (request.lost().isEmpty()) {
      return null;
    }
    ArusException failure = session.failure();
    return failure != null ? failure : stale(request.lost());
  }
}
