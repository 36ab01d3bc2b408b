package io.arusmq.producer;

import static java.util.Objects.requireNonNull;

import com.google.protobuf.CodedInputStream;
import io.arusmq.ArusException;
import io.arusmq.Reason;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * A batch on its way from send to its futures. The producer lock guards it until it is finished.
 */
final class ProducerBatch {
  /**
   * The size at which a batch is full. It leaves room for an array's header, so that four such
   * arrays fit in one region of the heap.
   */
  static final int FULL_BYTES = (256 << 10) - 64;

  private static final int MAX_RECORDS = 1 << 16;

  /** The heap that a batch takes besides its array and its futures. */
  private static final int BATCH_COST = 512;

  /** The heap of a future, its slot in the list, and one stage that the caller adds to it. */
  private static final int FUTURE_COST = 128;

  final PartitionQueue queue;
  final long number; // orders it against flushes
  final long deadline; // on the clock of System.nanoTime
  final List<CompletableFuture<Receipt>> futures = new ArrayList<>();
  final BitSet pinned = new BitSet(0); // the records whose partition the caller chose

  /** The records that were taken out as unroutable. Their futures still complete in order. */
  final BitSet removed = new BitSet(0);

  /** The encoded records are the first size bytes. They stay so until it is released. */
  byte[] bytes;

  int size;
  boolean hasKeyed; // a record with a key was added
  boolean hasKeyless; // a record with none was added

  long sequence;
  boolean numbered; // sequence is taken
  long sendId; // not 0 while it is in flight
  int attempts;
  boolean inDoubt; // an attempt may have stored it
  boolean stored;
  boolean finished; // it is stored or has failed for good
  boolean replaced; // the records that were not removed have moved to other batches
  long baseOffset; // once it is stored
  @Nullable ArusException failure; // the last attempt's; final once it is finished
  List<Integer> unroutable = List.of(); // the indexes that the last attempt was refused for

  ProducerBatch(PartitionQueue queue, long number, long deadline, byte[] bytes) {
    this.queue = queue;
    this.number = number;
    this.deadline = deadline;
    this.bytes = bytes;
  }

  boolean fits(int encodedSize) {
    return size + encodedSize <= FULL_BYTES && futures.size() < MAX_RECORDS;
  }

  /**
   * Returns whether nothing will read its array again. A broker that stored it has received all of
   * that attempt, but after a retry the thread of an earlier attempt may still be writing it.
   */
  boolean arrayReusable() {
    return stored && attempts == 1;
  }

  /** Returns its share of the buffer, which counts the unused end of its array too. */
  long cost() {
    return (long) FUTURE_COST * futures.size() + BATCH_COST + bytes.length;
  }

  void add(RawRecord record, boolean pin, CompletableFuture<Receipt> future) {
    int end = size + record.encodedSize();
    if (end > bytes.length) {
      bytes = Arrays.copyOf(bytes, Math.max(end, Math.min(2 * bytes.length, FULL_BYTES)));
    }
    size = record.writeTo(bytes, size);
    hasKeyed |= record.key != null;
    hasKeyless |= record.key == null;
    if (pin) {
      pinned.set(futures.size());
    }
    futures.add(future);
  }

  /**
   * Takes out the records that the last attempt was refused for. Returns false if it named none.
   */
  boolean removeUnroutable() {
    Set<Integer> indexes = Set.copyOf(unroutable);
    byte[] kept = new byte[bytes.length]; // Its cost stays as it was counted.
    int keptSize = 0;
    CodedInputStream in = CodedInputStream.newInstance(bytes, 0, size);
    int index = 0;
    for (int i = removed.nextClearBit(0); i < futures.size(); i = removed.nextClearBit(i + 1)) {
      int start = in.getTotalBytesRead();
      int length = skipRecord(in) - start;
      if (indexes.contains(index++)) {
        removed.set(i);
      } else {
        System.arraycopy(bytes, start, kept, keptSize, length);
        keptSize += length;
      }
    }
    boolean shrank = keptSize < size;
    bytes = kept;
    size = keptSize;
    return shrank;
  }

  /** Returns where the next record ends. */
  private static int skipRecord(CodedInputStream in) {
    try {
      in.skipField(in.readTag());
      return in.getTotalBytesRead();
    } catch (IOException e) {
      throw new IllegalStateException("the producer cannot read a batch that it wrote", e);
    }
  }

  /** Completes the futures in order, which runs the callers' code. */
  void complete() {
    ArusException refusal = removed.isEmpty() ? null : refusal();
    long offset = baseOffset;
    for (int i = 0; i < futures.size(); i++) {
      CompletableFuture<Receipt> future = futures.get(i);
      if (refusal != null && removed.get(i)) {
        future.completeExceptionally(refusal);
      } else if (stored) {
        future.complete(new Receipt(queue.topic.name, queue.partition, offset++));
      } else if (!replaced) {
        future.completeExceptionally(requireNonNull(failure));
      }
    }
  }

  /**
   * Returns the error for an unroutable record. The broker's own message is about a batch, which
   * the caller never sees.
   */
  private ArusException refusal() {
    String message =
        "the record matches no group's binding to the topic \"%s\"; check its key, route and headers, or add a binding"
            .formatted(queue.topic.name);
    return new ArusException(Reason.UNROUTABLE, message);
  }
}
