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
 * What a producer knows of a topic, and its records' way there. The guard covers it.
 *
 * <p>All its buffered records are placed with one partition count, so those of a key are in one
 * lane. When the count proves stale, the lanes stop, settle what may be stored, and everything that
 * is left is placed again.
 */
final class TopicState {
  final String name;
  final String id;
  private final Partitioner partitioner;
  final List<Lane> lanes = new ArrayList<>(); // at least count
  int count; // what keys are placed with
  int maxRecordBytes;
  int keyless; // the partition that takes records with no key
  boolean canClose; // its cluster has CloseProducers

  boolean stale; // a refusal has shown that the settings changed
  @Nullable TopicConfig fresh; // the new ones, once they are known
  final Backoff pause = new Backoff(); // between refreshes

  TopicState(String name, Topic topic) {
    this.name = name;
    this.id = topic.getId();
    this.partitioner = topic.getConfig().getPartitioner();
    this.count = topic.getConfig().getPartitions();
    this.keyless = ThreadLocalRandom.current().nextInt(count);
  }

  /** Takes the settings that can change without moving any record. */
  void learn(TopicConfig config) {
    maxRecordBytes = config.getMaxRecordBytes();
    while (lanes.size() < config.getPartitions()) {
      lanes.add(new Lane(this, lanes.size()));
    }
  }

  /** Takes a broker's word for who leads the partitions whose lanes have no better. */
  void hint(List<Long> leaders) {
    for (int p = 0; p < Math.min(leaders.size(), lanes.size()); p++) {
      if (lanes.get(p).leader == 0) {
        lanes.get(p).leader = leaders.get(p);
      }
    }
  }

  Lane laneOf(byte[] key) {
    return lanes.get(Partitioners.partition(partitioner, key, count));
  }

  /** Returns why the topic's settings rule a record out, if they do. */
  @Nullable ArusException refusal(RawRecord record, @Nullable Integer partition) {
    if (record.size > maxRecordBytes) {
      return new ArusException(
          Reason.RECORD_TOO_LARGE,
          "the record has %d bytes, over the limit of %d of the topic \"%s\"; send less or raise its max-record-bytes"
              .formatted(record.size, maxRecordBytes, name));
    }
    if (partition != null && (partition < 0 || partition >= lanes.size())) {
      return new ArusException(
          Reason.PARTITION_NOT_FOUND,
          "the topic \"%s\" has no partition %d; use 0 to %d"
              .formatted(name, partition, lanes.size() - 1));
    }
    return null;
  }
}
