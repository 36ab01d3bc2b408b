package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.MetadataRequest;
import io.arusmq.v1.MetadataResponse;
import io.grpc.stub.StreamObserver;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledFuture;
import org.jspecify.annotations.Nullable;

/**
 * Asks an address in the background which broker is there. At most one call is scheduled or in
 * flight at a time. It calls its owner with no lock held.
 */
final class Probe {
  private static final long TIMEOUT_MILLIS = 3000;
  private static final long LEAST_GAP_MILLIS = 100;
  private static final long MOST_GAP_MILLIS = 30_000;

  /** Receives a probe's results. */
  interface Owner {
    /** Returns whether a call that is due is still of use. */
    boolean wanted(Server server);

    void answered(Server server, MetadataResponse reply);

    void unanswered(Server server);
  }

  private final Server server;
  private final ScheduledExecutorService timers;
  private final Owner owner;

  private @Nullable ScheduledFuture<?> planned;
  private boolean inFlight;
  private long lastCall = System.nanoTime() - MILLISECONDS.toNanos(LEAST_GAP_MILLIS);
  private long backoffMillis;
  private long firstBackoffMillis; // after the last connection was lost

  Probe(Server server, ScheduledExecutorService timers, Owner owner) {
    this.server = server;
    this.timers = timers;
    this.owner = owner;
  }

  /** Plans a call, if there is none, after a wait that doubles each time. */
  synchronized void later() {
    if (planned == null && !inFlight) {
      plan(Math.max(Backoff.jitter(backoffMillis).toNanos(), untilAllowed()));
      backoffMillis = doubled(backoffMillis);
    }
  }

  /** Brings the next call forward, since the answer matters now or has probably changed. */
  synchronized void soon() {
    long wait = untilAllowed();
    if (planned != null && planned.getDelay(NANOSECONDS) > wait && planned.cancel(false)) {
      planned = null;
    }
    if (planned == null && !inFlight) {
      plan(wait);
    }
  }

  /**
   * Restarts the backoff after a connection is lost. It starts higher after each short-lived
   * connection. Otherwise an address that passes probes and fails streams would keep holding
   * records up.
   */
  synchronized void restartBackoff(boolean wasSteady) {
    firstBackoffMillis = wasSteady ? 0 : doubled(firstBackoffMillis);
    backoffMillis = firstBackoffMillis;
  }

  private static long doubled(long millis) {
    return Math.min(Math.max(2 * millis, LEAST_GAP_MILLIS), MOST_GAP_MILLIS);
  }

  private long untilAllowed() {
    return Math.max(lastCall + MILLISECONDS.toNanos(LEAST_GAP_MILLIS) - System.nanoTime(), 0);
  }

  private void plan(long nanos) {
    planned = timers.schedule(this::call, nanos, NANOSECONDS);
  }

  private synchronized boolean begin() {
    planned = null;
    if (inFlight) {
      return false; // It was cancelled too late.
    }
    inFlight = true;
    lastCall = System.nanoTime();
    return true;
  }

  private synchronized void end() {
    inFlight = false;
  }

  private void call() {
    if (!begin()) {
      return;
    }
    if (!owner.wanted(server)) {
      end();
      return;
    }
    BrokerServiceGrpc.newStub(server.channel())
        .withDeadlineAfter(TIMEOUT_MILLIS, MILLISECONDS)
        .metadata(MetadataRequest.getDefaultInstance(), new Answer());
  }

  private final class Answer implements StreamObserver<MetadataResponse> {
    private MetadataResponse reply = MetadataResponse.getDefaultInstance();

    @Override
    public void onNext(MetadataResponse response) {
      reply = response;
    }

    @Override
    public void onCompleted() {
      end();
      owner.answered(server, reply);
    }

    @Override
    public void onError(Throwable error) {
      end();
      owner.unanswered(server);
    }
  }
}
