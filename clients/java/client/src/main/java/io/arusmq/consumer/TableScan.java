package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.v1.AdminServiceGrpc;
import io.arusmq.v1.Assignment;
import io.arusmq.v1.DescribeTopicRequest;
import io.arusmq.v1.DescribeTopicResponse;
import io.arusmq.v1.Open;
import io.arusmq.v1.PartitionStatus;
import io.arusmq.v1.Read;
import io.arusmq.v1.Topic;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * One reading of a table's topic, through a reader's session. It loads the records up to the ends
 * that the partitions had when it opened, and then follows them. Its other job is to notice when it
 * may have missed a tombstone, which would leave a deleted key in the table:
 *
 * <ul>
 *   <li>Past those ends, an offset that it skips may have been a tombstone, or a part of a
 *       transaction that no reader gets. See {@link #mayHaveMissed}.
 *   <li>Before them, holes are normal. A tombstone matters there only if it was removed during the
 *       load, after the scan had read an older value of its key. See {@link #overtaken}.
 * </ul>
 *
 * <p>An erasure removes a key with no tombstone, so the broker reports those. One that comes during
 * the load lets the load finish first, or a run of erasures could keep the table from ever catching
 * up.
 *
 * <p>Only the table's thread uses it, but any may close it.
 */
final class TableScan implements AutoCloseable {
  private static final String MISSED =
      "records were removed before it read them, a key was erased, or partitions were added";

  /** Means that the scan cannot go on, and that a new one should take its place. */
  static final class Interruption extends Exception {
    private static final long serialVersionUID = 1;

    Interruption(String why) {
      super(why);
    }
  }

  /** How far a partition has been read, and its end when the scan opened. */
  private static final class Cursor {
    long next;
    final long end;

    Cursor(long next, long end) {
      this.next = next;
      this.end = end;
    }
  }

  private final Brokers brokers;
  private final DescribeTopicResponse before; // the topic just before the session opened
  private final StreamSession session = new StreamSession(/* member= */ false);
  private final Poller<byte[], byte[]> poller;
  private final Map<Integer, Cursor> cursors = new HashMap<>(); // the partitions it opened with
  private boolean sawGap;

  /**
   * By partition, the first offset that the load skipped and that could have had a tombstone when
   * the scan opened.
   */
  private final Map<Integer, Long> firstHoles = new HashMap<>();

  /**
   * Is set when the scan may have skipped a tombstone past the ends, or a key is erased. It is also
   * set by a new partition: keys have then moved, and only a load puts a key's records from several
   * partitions in order.
   */
  private boolean outdated;

  /** The topic as described since the latest poll returned, if that has been needed. */
  private @Nullable DescribeTopicResponse sincePoll;

  private TableScan(Brokers brokers, Topic topic) {
    this.brokers = brokers;
    before = describe(brokers, topic.getName());
    var bytes = new Deserializers<>(Deserializer.bytes(), Deserializer.bytes());
    var callbacks = new Callbacks(Callbacks.IGNORE_REBALANCES, this::noteGap);
    poller = new Poller<>(session, bytes, callbacks, Poller.DEFAULT_MAX_RECORDS, null);
  }

  /** Begins a scan of the topic that has this name and this id. */
  static TableScan open(Brokers brokers, Topic topic) throws Interruption {
    TableScan scan = call(() -> new TableScan(brokers, topic));
    Read.Builder read = Read.newBuilder();
    read.addSourcesBuilder()
        .setTopic(topic.getName())
        .setTopicId(topic.getId())
        .setErasureVersion(scan.before.getErasureVersion())
        .setStart(Position.earliest().toProto());
    Connector connector = call(() -> new Connector(brokers, Open.newBuilder().setRead(read)));
    connector.start(scan.session, /* daemon= */ true, () -> {});
    for (Assignment a : connector.assigned().getAssignmentsList()) {
      int p = a.getPartition();
      PartitionStatus status =
          p < scan.before.getPartitionsCount()
              ? scan.before.getPartitions(p)
              : PartitionStatus.getDefaultInstance();
      if (!a.hasEndOffset() || status.hasError()) {
        scan.close();
        throw new Interruption("partition " + p + " cannot be read just now");
      }
      // An assignment's end stops at an open transaction, and committed records may lie behind
      // that.
      long end = Math.max(a.getEndOffset(), status.getEndOffset());
      scan.cursors.put(p, new Cursor(a.getOffset(), end));
    }
    return scan;
  }

  static DescribeTopicResponse describe(Brokers brokers, String topic) {
    var request = DescribeTopicRequest.newBuilder().setName(topic).build();
    return brokers.query(AdminServiceGrpc.getDescribeTopicMethod(), request);
  }

  /** Makes a call to a broker. A failure that may pass becomes an Interruption. */
  private static <T> T call(Supplier<T> call) throws Interruption {
    try {
      return call.get();
    } catch (ArusException e) {
      if (e.retryable() || e.reason() == Reason.INTERNAL) {
        throw new Interruption(e.getMessage());
      }
      throw e;
    }
  }

  int partitionCount() {
    return cursors.size();
  }

  /** Hands on records until every partition has reached its end. */
  void readToEnds(java.util.function.Consumer<ConsumerRecord<byte[], byte[]>> take)
      throws Interruption {
    while (cursors.values().stream().anyMatch(cursor -> cursor.next < cursor.end)) {
      poll(take);
    }
    if (overtaken()) {
      throw new Interruption(MISSED);
    }
  }

  /** Hands on records until the scan is outdated. It never returns normally. */
  void follow(java.util.function.Consumer<ConsumerRecord<byte[], byte[]>> take)
      throws Interruption {
    while (!outdated) {
      poll(
          record -> {
            if (!outdated) { // Otherwise the reload will read it, in order with what was missed.
              take.accept(record);
            }
          });
    }
    throw new Interruption(MISSED);
  }

  /** Waits for records, a gap or a position, and acts on what has come. */
  private void poll(java.util.function.Consumer<ConsumerRecord<byte[], byte[]>> take)
      throws Interruption {
    var records = poller.pollOnce();
    Map<Integer, Long> positions = takePositions();
    sincePoll = null;
    for (var record : records) {
      skipTo(record.partition(), record.offset());
      advance(record.partition(), record.offset() + 1);
      if (record.key() != null) { // One with no key was stored before the topic was compacted.
        take.accept(record);
      }
    }
    for (var position : positions.entrySet()) {
      skipTo(position.getKey(), position.getValue());
    }
  }

  /** Returns how far polls have come in each partition, and notes any erasure. */
  private Map<Integer, Long> takePositions() {
    Map<Integer, Long> positions = new HashMap<>();
    synchronized (session) {
      outdated |= session.erased;
      session.erased = false;
      for (Partition p : session.partitions.values()) {
        if (p.epoch != null && p.epoch.returned > 0) {
          positions.put(p.name.partition(), p.epoch.returned);
        }
      }
    }
    return positions;
  }

  private void noteGap(Gap gap) {
    sawGap = true;
    Cursor cursor = cursors.get(gap.partition());
    outdated |= cursor == null || gap.endOffset() > cursor.end;
    Session.logGap(gap);
  }

  /** Notes that a partition has no more records before an offset. */
  private void skipTo(int partition, long offset) throws Interruption {
    Cursor cursor = cursors.get(partition);
    if (cursor == null) {
      outdated = true;
    } else if (!outdated && offset > Math.max(cursor.next, cursor.end)) {
      outdated = mayHaveMissed(partition, Math.max(cursor.next, cursor.end));
    }
    if (cursor != null && offset > cursor.next) {
      noteHole(partition, cursor.next, Math.min(offset, cursor.end));
    }
    advance(partition, offset);
  }

  /**
   * Returns whether a hole that begins at this offset may have had a tombstone that still matters.
   * If none was dropped there, the hole had aborted records, a transaction's marker, or records
   * that later ones replace. Those are common, and must not cost a reload each.
   */
  private boolean mayHaveMissed(int partition, long start) throws Interruption {
    if (sincePoll == null) {
      sincePoll = call(() -> describe(brokers, before.getTopic().getName()));
    }
    if (partition >= sincePoll.getPartitionsCount()
        || sincePoll.getErasureVersion() != before.getErasureVersion()) {
      return true;
    }
    PartitionStatus now = sincePoll.getPartitions(partition);
    return now.hasError()
        || start < Math.max(now.getTombstonesDroppedOffset(), now.getStartOffset());
  }

  /**
   * Notes that the load has skipped the offsets from start up to end. Tombstones that were dropped
   * before the scan opened do not matter, since no replica still had the values that they deleted.
   */
  private void noteHole(int partition, long start, long end) {
    long first = start;
    if (partition < before.getPartitionsCount()) {
      first = Math.max(start, before.getPartitions(partition).getTombstonesDroppedOffset());
    }
    if (first < end) {
      firstHoles.putIfAbsent(partition, first);
    }
  }

  private void advance(int partition, long offset) {
    Cursor cursor = cursors.get(partition);
    if (cursor != null) {
      cursor.next = Math.max(cursor.next, offset);
    }
  }

  /**
   * Returns whether the load may have read a key's value and then missed its tombstone. That takes
   * one of two things during the load: retention or a trim passed the reader, or tombstones were
   * dropped where it found a hole. A gap alone does not show the first, because a repair leaves a
   * gap that every load meets.
   */
  private boolean overtaken() throws Interruption {
    if (firstHoles.isEmpty()) {
      return false;
    }
    List<PartitionStatus> after =
        call(() -> describe(brokers, before.getTopic().getName())).getPartitionsList();
    if (after.size() != before.getPartitionsCount()) {
      return true;
    }
    for (var hole : firstHoles.entrySet()) {
      if (hole.getKey() >= after.size()) { // The broker that answered has yet to hear of it.
        return true;
      }
      PartitionStatus was = before.getPartitions(hole.getKey());
      PartitionStatus now = after.get(hole.getKey());
      boolean trimmed = sawGap && now.getStartOffset() != was.getStartOffset();
      if (trimmed || hole.getValue() < now.getTombstonesDroppedOffset() || now.hasError()) {
        return true;
      }
    }
    return false;
  }

  @Override
  public void close() {
    session.end(null);
  }
}
