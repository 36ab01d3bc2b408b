package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.v1.BrokerAddress;
import io.arusmq.v1.MetadataResponse;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadPoolExecutor;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Knows which addresses lead to which brokers, and chooses the one that calls go to.
 *
 * <p>A configured address is trusted. An advertised one may be unreachable from here, or lead to
 * some other server. So it is used only after it has answered with the right cluster id and node
 * id, and only for as long as that connection lasts.
 *
 * <p>No method waits for the network, or touches a channel under the monitor, so all but {@link
 * #answered} and {@link #close} may be called with other locks held.
 */
public final class Directory implements Probe.Owner {
  private static final Logger LOG = LoggerFactory.getLogger(Directory.class);

  /** Brokers past this many are reached by forwarding. */
  private static final int MAX_ADVERTISED = 256;

  /** How often the list is fetched again, for brokers that have joined or moved. */
  private static final long REFRESH_SECONDS = 30;

  /** A connection that lasts this long shows that the failures before it are over. */
  private static final long STEADY_NANOS = SECONDS.toNanos(10);

  /** The failures of one broker that another broker might not have. */
  private static final Set<Reason> BROKER_LOCAL_FAILURES =
      Set.of(Reason.UNAVAILABLE, Reason.DRAINING, Reason.OVERLOADED);

  private static final Comparator<Entry> BEST_FIRST =
      Comparator.<Entry, Boolean>comparing(e -> e.suspect).thenComparingLong(e -> e.lastFailure);

  /** The broker that a connection reaches, and when it first answered. */
  private record Identity(String cluster, long node, long since) {}

  private final class Entry {
    final Server server;
    final boolean configured;
    final Probe probe;
    @Nullable Identity identity; // null with no connection, or no answer on it yet
    boolean suspect; // it was lost, and has not answered a probe since
    long lastFailure; // orders it among the others

    Entry(String address, boolean configured) {
      this.server = new Server(address, transport);
      this.configured = configured;
      this.probe = new Probe(server, timers, Directory.this);
    }

    /** Returns the node of this cluster that it is known to reach, or 0. */
    long node() {
      return identity != null && identity.cluster().equals(cluster) ? identity.node() : 0;
    }

    boolean usable() {
      return configured || advertised.get(node()) == this;
    }
  }

  private final Transport transport;
  private final boolean useAdvertised;
  private final ScheduledThreadPoolExecutor timers;

  private final Map<String, Entry> entries = new LinkedHashMap<>(); // the configured ones first
  private Map<Long, Entry> advertised = new HashMap<>(); // by node id
  private String cluster = "";
  private Entry current;
  private long failures;

  Directory(List<String> addresses, boolean useAdvertised, Transport transport, String threadName) {
    this.transport = transport;
    this.useAdvertised = useAdvertised;
    this.timers =
        new ScheduledThreadPoolExecutor(
            1, Brokers.daemons(threadName), new ThreadPoolExecutor.DiscardPolicy());
    timers.setRemoveOnCancelPolicy(true);
    try {
      addresses.forEach(address -> entries.computeIfAbsent(address, a -> new Entry(a, true)));
    } catch (IllegalArgumentException e) {
      close();
      throw e;
    }
    this.current = entries.values().iterator().next();
  }

  /** Returns the broker to use for calls that any broker can serve. */
  public synchronized Server current() {
    return current.server;
  }

  /** Returns the node's own address if that is verified, and otherwise the current address. */
  public synchronized Server toward(long node) {
    Entry direct = advertised.get(node);
    return direct != null && direct.node() == node && current.node() != node
        ? direct.server
        : current.server;
  }

  /** Returns whether this is the current broker, or the way to some node. */
  public synchronized boolean inUse(Server server) {
    Entry entry = entryOf(server);
    return entry != null && toward(entry.node()) == server;
  }

  /** Notes that a node is known to be up, and probes for it now. */
  public synchronized void expect(long node) {
    if (useAdvertised && node != 0 && node != current.node()) {
      Entry direct = advertised.get(node);
      if (direct == null) {
        current.probe.soon();
      } else if (direct.node() != node) {
        direct.probe.soon();
      }
    }
  }

  /**
   * Stops using a broker after a failure that another broker might not have. A broker that is
   * unreachable or shutting down is tried last, until it answers a probe. A broker that only
   * refused the call, as when it is cut off from its peers, is tried after the others that are not
   * known to be down.
   */
  public synchronized void avoid(Server server, ArusException why) {
    Entry entry = entryOf(server);
    if (entry == null || !BROKER_LOCAL_FAILURES.contains(why.reason())) {
      return;
    }
    entry.lastFailure = ++failures;
    if (why.reason() == Reason.DRAINING || Errors.fromTransport(why)) {
      entry.suspect = true;
      distrust(entry);
    }
    if (entry == current) {
      moveOn();
    }
  }

  private void distrust(Entry entry) {
    if (entry.identity != null) {
      entry.probe.restartBackoff(System.nanoTime() - entry.identity.since() > STEADY_NANOS);
    }
    entry.identity = null;
    entry.probe.later();
  }

  /** Makes the best address the current one, and probes those that may be needed next. */
  private void moveOn() {
    Entry last = current;
    current = entries.values().stream().filter(Entry::usable).min(BEST_FIRST).orElseThrow();
    for (Entry entry : entries.values()) {
      if (entry != last && entry.node() == 0 && (entry.suspect || !entry.configured)) {
        entry.probe.soon();
      }
    }
  }

  /** Notes that a broker has answered a call, so a probe for its identity should succeed. */
  public synchronized void reached(Server server) {
    Entry entry = entryOf(server);
    if (entry != null && entry.identity == null) {
      entry.probe.later();
    }
  }

  /**
   * Returns whether to probe a server. The broker that the current address reaches needs no second
   * connection.
   */
  @Override
  public synchronized boolean wanted(Server server) {
    Entry entry = entryOf(server);
    return entry != null
        && (entry.configured || entry == current || advertised.get(current.node()) != entry);
  }

  /** Learns from the reply to any Metadata call. */
  @Override
  public void answered(Server server, MetadataResponse reply) {
    Identity identity;
    synchronized (this) {
      Entry entry = entryOf(server);
      if (entry == null) {
        return;
      }
      if (entry == current && !reply.getClusterId().isEmpty()) {
        updateBrokers(reply);
      }
      boolean known = entry.node() != 0 && entry.node() == reply.getNodeId();
      if (known && reply.getClusterId().equals(cluster)) {
        return;
      }
      identity = identify(entry, reply);
    }
    if (identity == null) {
      unanswered(server);
    } else {
      server.onDisconnect(() -> disconnected(server, identity));
    }
  }

  /** Returns the identity in a reply, or null if it is not the broker expected at the entry. */
  private @Nullable Identity identify(Entry entry, MetadataResponse reply) {
    boolean ours = reply.getClusterId().equals(cluster) && !cluster.isEmpty();
    if (!ours || !(entry.configured || advertised.get(reply.getNodeId()) == entry)) {
      LOG.debug("{} does not lead to the broker that is expected there", entry.server.address());
      entry.identity = null;
      if (entry == current && !entry.configured) {
        moveOn();
      }
      return null;
    }
    entry.identity = new Identity(cluster, reply.getNodeId(), System.nanoTime());
    entry.suspect = false;
    if (current.suspect) {
      moveOn();
    }
    return entry.identity;
  }

  @Override
  public void unanswered(Server server) {
    boolean idle;
    synchronized (this) {
      Entry entry = entryOf(server);
      if (entry == null) {
        return;
      }
      idle = entry != current;
      entry.probe.later();
    }
    if (idle) {
      server.disconnect(); // A connection that hangs would make every later probe hang too.
    }
  }

  private synchronized void disconnected(Server server, Identity identity) {
    Entry entry = entryOf(server);
    if (entry != null && identity.equals(entry.identity)) {
      distrust(entry);
      if (entry == current && !entry.configured) {
        moveOn();
      }
    }
  }

  /**
   * Takes the current broker's list of brokers. Only a configured address may set the cluster id.
   */
  private void updateBrokers(MetadataResponse reply) {
    if (cluster.isEmpty() && useAdvertised) {
      var unused =
          timers.scheduleWithFixedDelay(this::refresh, REFRESH_SECONDS, REFRESH_SECONDS, SECONDS);
    }
    if (current.configured) {
      cluster = reply.getClusterId();
    }
    if (!useAdvertised || !reply.getClusterId().equals(cluster)) {
      return;
    }
    advertised = new HashMap<>();
    reply.getBrokersList().stream().limit(MAX_ADVERTISED).forEach(this::list);
    for (Entry entry : List.copyOf(entries.values())) {
      if (!entry.configured && !advertised.containsValue(entry)) {
        entries.remove(entry.server.address());
        timers.execute(entry.server::retire);
      }
    }
    if (!current.usable()) {
      moveOn();
    }
  }

  private void list(BrokerAddress broker) {
    if (broker.getNodeId() == 0) {
      return;
    }
    try {
      Entry entry = entries.computeIfAbsent(broker.getAddress(), a -> new Entry(a, false));
      advertised.put(broker.getNodeId(), entry);
      if (entry != current && entry.node() == 0) {
        entry.probe.later();
      }
    } catch (IllegalArgumentException e) {
      LOG.debug("broker {} advertises an address that cannot be used", broker.getNodeId());
    }
  }

  private synchronized void refresh() {
    current.probe.soon();
  }

  private @Nullable Entry entryOf(Server server) {
    Entry entry = entries.get(server.address());
    return entry != null && entry.server == server && !timers.isShutdown() ? entry : null;
  }

  /** Ends every call and probe, and closes the connections. */
  void close() {
    List<Entry> all;
    synchronized (this) {
      timers.shutdownNow();
      all = List.copyOf(entries.values());
    }
    all.forEach(entry -> entry.server.close());
  }
}
