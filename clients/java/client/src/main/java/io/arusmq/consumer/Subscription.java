package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.TopicPartition;
import io.grpc.Deadline;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** A consumer's membership of its group for one set of topics. Only the polling thread uses it. */
final class Subscription<K, V> {
  final StreamSession session;
  final Commits commits;
  private final Poller<K, V> poller;

  /** The last redriven record polled, which a commit by offset may name. */
  private @Nullable ConsumerRecord<K, V> redriven;

  Subscription(StreamSession session, Commits commits, Poller<K, V> poller) {
    this.session = session;
    this.commits = commits;
    this.poller = poller;
  }

  ConsumerRecords<K, V> poll(Duration timeout, AtomicBoolean woken) {
    ConsumerRecords<K, V> records = poller.poll(timeout, woken);
    if (records.count() == 1 && records.iterator().next().redriven()) {
      redriven = records.iterator().next();
    }
    return records;
  }

  void commit(ConsumerRecord<?, ?> record, Deadline deadline) {
    synchronized (session) {
      if (!record.epoch().abandoned) {
        commits.commit(Map.of(own(record), record.cursor() + 1), Set.of(), deadline);
      }
    }
  }

  void commit(Map<TopicPartition, Long> offsets, Deadline deadline) {
    synchronized (session) {
      Map<Epoch, Long> targets = new HashMap<>();
      Set<TopicPartition> lost = new HashSet<>();
      offsets.forEach(
          (name, offset) -> {
            ConsumerRecord<K, V> r = redriven;
            if (r != null && r.topicPartition().equals(name) && r.offset() + 1 == offset) {
              targets.put(r.epoch(), r.cursor() + 1);
              return;
            }
            Partition p = session.partitions.get(name);
            if (p == null || !p.announced || p.epoch == null) {
              lost.add(name); // The others are committed all the same.
              return;
            }
            Epoch e = commits.epochOf(p);
            if (offset > e.returned && !e.abandoned) {
              throw new ArusException(
                  Reason.OFFSET_OUT_OF_RANGE,
                  "cannot commit %d in %s, where polls have reached %d; seek to skip records"
                      .formatted(offset, name, e.returned));
            }
            targets.put(e, offset);
          });
      targets.keySet().removeIf(e -> e.abandoned);
      commits.commit(targets, lost, deadline);
    }
  }

  void fail(ConsumerRecord<?, ?> record, Throwable why, Deadline deadline) {
    synchronized (session) {
      session.requireLive();
      Epoch e = own(record);
      if (e.abandoned) {
        return;
      } else if (record.cursor() < e.processed) {
        throw new IllegalStateException(record + " is already committed; seek to read it again");
      } else if (e.ended || e.release) {
        throw Commits.stale(record);
      }
      e.abandoned = true;
      session.fail(record, why);
      require(() -> e.ended, deadline, "the failure");
    }
  }

  /**
   * Returns a record's epoch. It refuses a record from another session, whose epoch id would name
   * other records in this one.
   */
  private Epoch own(ConsumerRecord<?, ?> record) {
    Epoch e = record.epoch();
    if (!e.ended && session.partitions.get(e.partition.name) != e.partition) {
      throw new IllegalArgumentException(record + " was not polled from this consumer");
    }
    return e;
  }

  void seek(TopicPartition name, Position to, Deadline deadline) {
    synchronized (session) {
      Partition p = held(name);
      if (Partition.holdsRedriven(name)) {
        // A retry partition does not support seeking. This is not an error, because callers often
        // seek in every partition that they are assigned.
        return;
      }
      List<Epoch> left = new ArrayList<>();
      while (!trySeek(p, to, left, deadline)) {
        // Nothing was polled meanwhile, so it is safe to repeat even if it took effect.
      }
    }
  }

  /**
   * Tries a seek on the current stream, and returns false if the stream ended first. left collects
   * the epochs that the seek ends, and this adds the current one. It can hold several if earlier
   * attempts had an unknown outcome.
   */
  private boolean trySeek(Partition p, Position to, List<Epoch> left, Deadline deadline) {
    // Commits that were asked for go first: after the seek they would be refused.
    require(
        () -> session.link() != null && (p.epoch == null || !p.epoch.hasUnconfirmed()),
        deadline,
        "the seek");
    Link link = requireNonNull(session.link());
    left.add(current(p));
    List<Optional<ArusException>> reply = new ArrayList<>();
    link.send(
        Commands.seek(p.name, to),
        refusal -> {
          if (refusal == null) {
            for (Epoch e : left) {
              e.abandoned = true;
              session.retire(e);
            }
          }
          if (refusal == null || !link.retryOnNext(refusal)) {
            reply.add(Optional.ofNullable(refusal));
          }
        });
    require(() -> !reply.isEmpty() || session.link() != link, deadline, "the seek");
    if (!reply.isEmpty() && reply.get(0).isPresent()) {
      throw reply.get(0).get();
    }
    return !reply.isEmpty();
  }

  long position(TopicPartition name, Deadline deadline) {
    synchronized (session) {
      Partition p = held(name);
      require(() -> p.epoch == null || !p.epoch.ended, deadline, "the position");
      return current(p).returned;
    }
  }

  void setPaused(Collection<TopicPartition> names, boolean paused) {
    synchronized (session) {
      Link link = session.link();
      for (Partition p : names.stream().map(this::held).toList()) {
        if (p.epoch != null && p.paused != paused) {
          p.paused = paused;
          if (link != null) {
            link.send(paused ? Commands.pause(p.name) : Commands.resume(p.name));
          }
        }
      }
    }
  }

  /** Returns the partitions that the user knows of: all, or just the paused ones. */
  Set<TopicPartition> assignment(boolean pausedOnly) {
    synchronized (session) {
      return session.partitions.values().stream()
          .filter(p -> p.announced && (p.paused || !pausedOnly))
          .map(p -> p.name)
          .collect(Collectors.toUnmodifiableSet());
    }
  }

  /** Revokes the partitions, waits for the commits that were asked for, and leaves. */
  void leave(Deadline deadline) {
    boolean endedBefore = session.ended();
    session.beginClosing();
    try {
      poller.finish(deadline);
    } finally {
      session.giveUp();
    }
    ArusException failure = session.failure();
    if (failure != null && !endedBefore) {
      throw failure;
    }
  }

  private Partition held(TopicPartition name) {
    Partition p = session.partitions.get(name);
    if (p == null || !p.announced) {
      throw new ArusException(
          Reason.NOT_ASSIGNED,
          name + " is not assigned to this consumer; partitions are assigned during poll");
    }
    return p;
  }

  private static Epoch current(Partition p) {
    if (p.epoch == null) {
      throw new ArusException(Reason.NOT_ASSIGNED, p.name + " was lost; go on polling");
    }
    return p.epoch;
  }

  private void require(BooleanSupplier condition, Deadline deadline, String what) {
    if (!session.await(() -> session.ended() || condition.getAsBoolean(), deadline)) {
      throw session.timedOut("no broker confirmed " + what + " in time");
    }
    session.requireLive();
  }
}
