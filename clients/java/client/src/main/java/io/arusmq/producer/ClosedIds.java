package io.arusmq.producer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.internal.Server;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.CloseProducersRequest;
import io.arusmq.v1.ClosedProducer;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;

/** The producer ids of a producer that is closing, which a broker can then stop remembering. */
record ClosedIds(List<ClosedProducer> ids) {
  /** The feature that a broker lists if it supports CloseProducers. */
  static final String FEATURE = "close-producers";

  /** The longest that CloseProducers may add to a close. The broker finishes the work by itself. */
  private static final long TIMEOUT_NANOS = Duration.ofMillis(250).toNanos();

  private static final int MAX_IN_REQUEST = 4096;

  /** Takes the ids from the queues that have no batches left. The caller holds the lock. */
  static ClosedIds takeFrom(Collection<TopicState> topics) {
    List<ClosedProducer> ids = new ArrayList<>();
    for (TopicState topic : topics) {
      for (PartitionQueue queue : topic.queues) {
        if (topic.canClose && queue.producerId != 0 && queue.batches.isEmpty()) {
          ids.add(
              ClosedProducer.newBuilder()
                  .setTopic(topic.name)
                  .setTopicId(topic.id)
                  .setPartition(queue.partition)
                  .setProducerId(queue.producerId)
                  .setAllAnswered(!queue.unanswered)
                  .build());
          queue.renumber();
        }
      }
    }
    return new ClosedIds(ids);
  }

  /** Tells a broker once, and waits for no longer than the given time. */
  void send(Server server, long nanos) {
    var broker =
        BrokerServiceGrpc.newBlockingStub(server.channel())
            .withDeadlineAfter(Math.min(nanos, TIMEOUT_NANOS), NANOSECONDS);
    try {
      for (int from = 0; from < ids.size(); from += MAX_IN_REQUEST) {
        var some = ids.subList(from, Math.min(from + MAX_IN_REQUEST, ids.size()));
        var unused =
            broker.closeProducers(CloseProducersRequest.newBuilder().addAllProducers(some).build());
      }
    } catch (StatusRuntimeException ignored) {
      // The partitions forget the ids in time anyway.
    }
  }
}
