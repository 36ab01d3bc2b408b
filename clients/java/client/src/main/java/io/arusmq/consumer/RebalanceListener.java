package io.arusmq.consumer;

import io.arusmq.TopicPartition;
import java.util.Collection;

/**
 * Is told which partitions a member holds. Each assigned partition is later revoked or lost, once.
 *
 * <p>A {@link Consumer} calls it inside {@code poll} or {@code close}, on the caller's thread. A
 * {@link Listener} calls it for one partition at a time, never while that partition's handler runs.
 * A queue group's member holds no partitions, and never calls it.
 */
public interface RebalanceListener {
  /** Is called before the first record of these partitions. */
  default void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

  /** Is called before these partitions are handed back. Commits still work. */
  default void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

  /** Is called once these partitions are gone. Another member may have them, and commits fail. */
  default void onPartitionsLost(Collection<TopicPartition> partitions) {}
}
