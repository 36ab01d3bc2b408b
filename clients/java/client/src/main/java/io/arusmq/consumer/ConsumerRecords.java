package io.arusmq.consumer;

import io.arusmq.TopicPartition;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * What one poll returned. Each partition's records are in order.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
public final class ConsumerRecords<K, V> implements Iterable<ConsumerRecord<K, V>> {
  private final List<ConsumerRecord<K, V>> records;

  ConsumerRecords(List<ConsumerRecord<K, V>> records) {
    this.records = Collections.unmodifiableList(records);
  }

  /** Returns the number of records. */
  public int count() {
    return records.size();
  }

  /** Returns whether there are no records. */
  public boolean isEmpty() {
    return records.isEmpty();
  }

  /** Returns the partitions that have records here. */
  public Set<TopicPartition> partitions() {
    return records.stream()
        .map(ConsumerRecord::topicPartition)
        .collect(Collectors.toUnmodifiableSet());
  }

  /** Returns the records of one partition, which may be none. */
  public List<ConsumerRecord<K, V>> records(TopicPartition partition) {
    return records.stream()
        .filter(r -> r.partition() == partition.partition() && r.topic().equals(partition.topic()))
        .toList();
  }

  @Override
  public Iterator<ConsumerRecord<K, V>> iterator() {
    return records.iterator();
  }
}
