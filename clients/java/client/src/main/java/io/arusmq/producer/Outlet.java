package io.arusmq.producer;

import io.arusmq.internal.Server;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.locks.Condition;

/** What is waiting to go to one address, and what has gone. The guard covers it. */
final class Outlet {
  final Server server;

  /** Wakes its sender. */
  final Condition sendable;

  final Queue<Lane> ready = new ArrayDeque<>(); // the lanes that may have a batch to send, in turn
  final Map<Long, Outgoing> inFlight = new HashMap<>(); // by the id of its Send

  Outlet(Server server, Condition sendable) {
    this.server = server;
    this.sendable = sendable;
  }

  boolean idle() {
    return ready.isEmpty() && inFlight.isEmpty();
  }
}
