package io.arusmq.producer;

import io.arusmq.internal.Server;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.locks.Condition;

/**
 * The queues that are ready to send to one address, and the batches in flight to it. The producer
 * lock guards it.
 */
final class Destination {
  final Server server;

  /** Wakes its sender. */
  final Condition sendable;

  final Queue<PartitionQueue> ready =
      new ArrayDeque<>(); // the queues that may have a batch to send, in turn
  final Map<Long, ProducerBatch> inFlight = new HashMap<>(); // by the id of its Send

  Destination(Server server, Condition sendable) {
    this.server = server;
    this.sendable = sendable;
  }

  boolean idle() {
    return ready.isEmpty() && inFlight.isEmpty();
  }
}
