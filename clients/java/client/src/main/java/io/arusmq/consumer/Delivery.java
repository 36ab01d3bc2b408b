package io.arusmq.consumer;

import java.io.IOException;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/**
 * A part of an epoch that has been received and not yet handed on: batches as they were stored, a
 * gap, or a position past records that were filtered out, compacted or erased. Batches are decoded
 * only when they are needed, so that the flow-control windows bound the memory. One thread at a
 * time reads the records, outside the session's lock.
 */
final class Delivery {
  final Epoch epoch;
  final @Nullable Gap gap;

  /** The stream whose flow-control windows it uses. */
  final Link link;

  /** The epoch's cursor before it. */
  final long from;

  /** The epoch's cursor after it. */
  final long to;

  private final io.arusmq.v1.Delivery message;
  private final ByteBuffer frames; // those not opened yet
  private @Nullable RecordDecoder batch;
  private @Nullable ConsumerRecord<byte[], byte[]> head;

  /** Makes the epoch's next delivery from a Delivery event or a Gap event. */
  Delivery(Epoch epoch, Link link, Incoming incoming) {
    this.epoch = epoch;
    this.link = link;
    message = incoming.event().getDelivery();
    frames = incoming.frames();
    from = epoch.received;
    if (incoming.event().hasGap()) {
      gap = Gap.of(incoming.event().getGap());
      to = gap.endOffset();
    } else {
      gap = null;
      to = endOf(frames.duplicate(), from);
    }
  }

  /** Makes the epoch's next delivery from a position. */
  Delivery(Epoch epoch, Link link, long position) {
    this.epoch = epoch;
    this.link = link;
    message = io.arusmq.v1.Delivery.getDefaultInstance();
    frames = ByteBuffer.allocate(0);
    from = epoch.received;
    gap = null;
    to = position;
  }

  /** Returns whether it has batches. If not, it only moves its epoch on. */
  boolean hasBatches() {
    return frames.limit() > 0;
  }

  boolean isPosition() {
    return gap == null && !hasBatches();
  }

  private static long endOf(ByteBuffer run, long from) {
    long end = from;
    try {
      while (run.hasRemaining()) {
        end = Math.max(end, Frame.take(run).nextOffset());
      }
      return end;
    } catch (IOException e) {
      return end; // peek reports it, after the records before it.
    }
  }

  long bytes() {
    return message.getBytes();
  }

  /** Returns the first record that has not been popped, or null if there is none. */
  @Nullable ConsumerRecord<byte[], byte[]> peek() throws IOException {
    while (head == null) {
      if (batch != null && batch.hasNext()) {
        head = batch.next();
      } else if (frames.hasRemaining()) {
        ByteBuffer rest = frames.duplicate().order(frames.order());
        batch = new RecordDecoder(epoch, message, Frame.take(rest));
        frames.position(rest.position()); // Only now, so that a batch that threw is not skipped.
      } else {
        break;
      }
    }
    return head;
  }

  void pop() {
    head = null;
  }
}
