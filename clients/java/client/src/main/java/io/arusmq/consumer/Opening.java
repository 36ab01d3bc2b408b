package io.arusmq.consumer;

import io.arusmq.Position;
import io.arusmq.v1.Cursor;
import io.arusmq.v1.GroupMode;
import io.arusmq.v1.Holding;
import io.arusmq.v1.Join;
import io.arusmq.v1.Open;
import io.arusmq.v1.Opened;
import io.arusmq.v1.Source;
import java.util.Collection;

/** Builds the Open of each of a session's streams, so that it resumes where the last one broke. */
final class Opening {
  /** Bounds the bytes fetched ahead. One delivery may exceed it. */
  private static final long WINDOW_BYTES = 64 << 20;

  /** The same for each partition, so that it takes 32 slow ones to hold up the rest. */
  private static final long PARTITION_WINDOW_BYTES = WINDOW_BYTES / 32;

  private final Open.Builder open;

  Opening(Open.Builder role) {
    open =
        role.setRaw(true)
            .setWindowBytes(WINDOW_BYTES)
            .setPartitionWindowBytes(PARTITION_WINDOW_BYTES);
  }

  /** Keeps a member's id, with which it gets back what it holds, and the group's mode. */
  void learn(Opened opened) {
    if (open.hasJoin()) {
      Join.Builder join = open.getJoinBuilder();
      join.setMemberId(opened.getMemberId()).setMode(opened.getMode()).setRejoin(true);
      if (opened.getMode() == GroupMode.GROUP_MODE_QUEUE) {
        // Without a Holding, the broker would assume that this process had crashed on the records
        // that it was sent.
        join.setHolding(Holding.getDefaultInstance());
      }
    }
  }

  /** Returns an Open that says nothing yet of what the session holds. */
  Open.Builder next() {
    return open.build().toBuilder();
  }

  /** Adds how far a stream group's member or a reader has come. */
  static void resume(Open.Builder open, Collection<Epoch> epochs) {
    // A new stream gets whole new windows, so the deliveries that carry over need a bound of their
    // own.
    long budget = WINDOW_BYTES;
    for (Epoch e : epochs) {
      budget -= e.trim(Math.min(budget, PARTITION_WINDOW_BYTES));
    }
    if (open.hasRead()) {
      open.getReadBuilder().getSourcesBuilderList().forEach(source -> resume(source, epochs));
      return;
    }
    for (Epoch e : epochs) {
      if (e.resumable()) {
        open.getJoinBuilder().addResume(Cursor.newBuilder().setEpoch(e.id).setOffset(e.received));
      }
    }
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
