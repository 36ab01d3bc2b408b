package io.arusmq.consumer;

import io.arusmq.Position;
import io.arusmq.v1.Cursor;
import io.arusmq.v1.Open;
import io.arusmq.v1.Source;
import java.util.Collection;

/** Writes the Open of each of a session's streams, so that it goes on from where the last broke. */
final class Opening {
  /** Bounds the bytes fetched ahead. One delivery may overdraw it. */
  private static final long WINDOW_BYTES = 64 << 20;

  /** The same for each partition, so that it takes 32 slow ones to hold up the rest. */
  private static final long PARTITION_WINDOW_BYTES = WINDOW_BYTES / 32;

  private final Open.Builder first;
  private boolean opened;

  Opening(Open.Builder role) {
    first =
        role.setRaw(true)
            .setWindowBytes(WINDOW_BYTES)
            .setPartitionWindowBytes(PARTITION_WINDOW_BYTES);
  }

  boolean member() {
    return first.hasJoin();
  }

  /** Keeps the id that the broker gave, with which a member gets its partitions back. */
  void named(String memberId) {
    if (member()) {
      first.getJoinBuilder().setMemberId(memberId);
    }
  }

  /** Notes that a stream has resolved the starting position. */
  void started() {
    opened = true;
  }

  Open next(Collection<Epoch> epochs) {
    // A new stream's windows start full, so what is carried over needs a bound of its own.
    long budget = WINDOW_BYTES;
    for (Epoch e : epochs) {
      budget -= e.trim(Math.min(budget, PARTITION_WINDOW_BYTES));
    }
    Open.Builder open = first.build().toBuilder();
    if (member()) {
      for (Epoch e : epochs) {
        if (e.resumable()) {
          open.getJoinBuilder().addResume(Cursor.newBuilder().setEpoch(e.id).setOffset(e.received));
        }
      }
    } else if (opened) {
      open.getReadBuilder().getSourcesBuilderList().forEach(source -> resume(source, epochs));
    }
    return open.build();
  }

  private static void resume(Source.Builder source, Collection<Epoch> epochs) {
    source.setStart(Position.earliest().toProto()); // A partition with no epoch was added since.
    for (Epoch e : epochs) {
      if (e.partition.name.topic().equals(source.getTopic())) {
        source.setTopicId(e.topicId).putOffsets(e.partition.name.partition(), e.received);
      }
    }
  }
}
