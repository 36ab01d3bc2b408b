package io.arusmq.consumer;

import io.arusmq.TopicPartition;
import java.util.List;

/** The user's callbacks for rebalances and gaps. */
record Callbacks(RebalanceListener rebalances, java.util.function.Consumer<Gap> onGap) {
  static final RebalanceListener IGNORE_REBALANCES = new RebalanceListener() {};

  void onRebalance(Partition.Step step, List<TopicPartition> partitions) {
    switch (step) {
      case ASSIGNED -> rebalances.onPartitionsAssigned(partitions);
      case REVOKED -> rebalances.onPartitionsRevoked(partitions);
      case LOST -> rebalances.onPartitionsLost(partitions);
      default -> throw new IllegalArgumentException(step + " is not a rebalance");
    }
  }
}
