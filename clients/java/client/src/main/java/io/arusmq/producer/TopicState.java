package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Backoff;
import io.arusmq.v1.Partitioner;
import io.arusmq.v1.Topic;
import io.arusmq.v1.TopicConfig;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/**
 * What a producer knows about a topic, with a queue for each partition. The producer lock guards
 * it.
 *
 * <p>All its buffered records are partitioned with one partition count, so the records of a key are
 * in one queue. When the count proves stale, the queues stop and resolve the batches that may be
 * stored. Every record that is left is then repartitioned.
 */
final class TopicState {
  final String name;
  final String id;
  final boolean hasCuts; // a refusal of the partition count covers every copy of the batch
  private final Partitioner partitioner;
  final List<PartitionQueue> queues = new ArrayList<>(); // at least count
  int count; // the partition count that keys are hashed with
  int maxRecordBytes;
  boolean canExpire; // its cluster lets records expire
  boolean compacted; // it refuses records with no key
  int keyless; // the partition that takes records with no key
  boolean canClose; // its cluster has CloseProducers
  boolean canSchedule; // its cluster keeps scheduled records

  boolean stale; // a refusal has shown that the settings changed
  @Nullable TopicConfig fresh; // the new ones, once they are known
  final Backoff pause = new Backoff(); // between refreshes

  TopicState(String name, Topic topic, boolean hasCuts) {
    this.name = name;
    this.id = topic.getId();
    this.hasCuts = hasCuts;
    this.partitioner = topic.getConfig().getPartitioner();
    this.count = topic.getConfig().getPartitions();
    this.keyless = ThreadLocalRandom.current().nextInt(count);
  }

  /** Takes the settings that can change without moving any record. */
  void update(TopicConfig config) {
    maxRecordBytes = config.getMaxRecordBytes();
    compacted = config.getCompact();
    while (queues.size() < config.getPartitions()) {
      queues.add(new PartitionQueue(this, queues.size()));
    }
  }

  /** Sets the leaders of the partitions whose queues know of none, from a broker's metadata. */
  void hint(List<Long> leaders) {
    for (int p = 0; p < Math.min(leaders.size(), queues.size()); p++) {
      if (queues.get(p).leader == 0) {
        queues.get(p).leader = leaders.get(p);
      }
    }
  }

  PartitionQueue queueOf(byte[] key) {
    return queues.get(Partitioners.partition(partitioner, key, count));
  }

  /** Returns why the topic's settings rule a record out, if they do. */
  @Nullable ArusException refusal(RawRecord record, @Nullable Integer partition) {
    if (record.hasTtl && !canExpire) {
      return TimeToLive.unsupported();
    }
    if (record.scheduled && !canSchedule) {
      return Schedule.unsupported();
    }
    if (record.size > maxRecordBytes) {
      return new ArusException(
          Reason.RECORD_TOO_LARGE,
          "the record has %d bytes, over the limit of %d of the topic \"%s\"; send less or raise its max-record-bytes"
              .formatted(record.size, maxRecordBytes, name));
    }
    if (partition != null && (partition < 0 || partition >= queues.size())) {
      return new ArusException(
          Reason.PARTITION_NOT_FOUND,
          "the topic \"%s\" has no partition %d; use 0 to %d"
              .formatted(name, partition, queues.size() - 1));
    }
    return compacted && record.key == null ? keylessRefusal() : null;
  }

  ArusException keylessRefusal() {
    return new ArusException(
        Reason.INVALID_REQUEST,
        "the record has no key, which the topic \"%s\" needs because it is compacted"
            .formatted(name));
  }
}
