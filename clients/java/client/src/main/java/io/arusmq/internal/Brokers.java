package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.v1.MetadataResponse;
import io.grpc.CallOptions;
import io.grpc.Deadline;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import java.time.Duration;
import java.util.List;

/** One client's way to the brokers: its settings, its addresses, and unary calls that retry. */
public final class Brokers implements AutoCloseable {
  /** How long a stream may be silent: four of the heartbeats that a broker sends when idle. */
  public static final Duration SILENCE_LIMIT = Duration.ofSeconds(8);

  private final Directory directory;
  private final int configured;
  private final String clientId;
  private final Duration requestTimeout;
  private volatile boolean reached;
  private volatile boolean closed;

  /** Checks the addresses. Nothing connects until it is used. */
  public Brokers(
      List<String> addresses, boolean useAdvertised, String clientId, Duration requestTimeout) {
    this.clientId = clientId.replaceAll("[^\\w.-]", "_"); // It goes into a header and log lines.
    this.requestTimeout = requestTimeout;
    this.configured = addresses.size();
    String userAgent = ("arus-java " + this.clientId).strip();
    this.directory = new Directory(addresses, useAdvertised, userAgent, threadName("probe"));
  }

  /** Returns the name for one of the client's threads. */
  public String threadName(String job) {
    return clientId.isEmpty() ? "arus-" + job : "arus-" + job + "-" + clientId;
  }

  /** Returns how long a call waits for a broker. */
  public Duration requestTimeout() {
    return requestTimeout;
  }

  /** Returns what chooses among the addresses. */
  public Directory directory() {
    return directory;
  }

  /** Makes a call that is safe to repeat, for up to the request timeout. */
  public <Q, R> R query(MethodDescriptor<Q, R> method, Q request) {
    return call(method, request, true, requestTimeout);
  }

  /** Makes a call that is repeated only while it surely had no effect. */
  public <Q, R> R mutate(MethodDescriptor<Q, R> method, Q request) {
    return call(method, request, false, requestTimeout);
  }

  /**
   * Makes a call, trying the brokers in turn. Until one has answered this client, each is tried
   * just once, so that a wrong address fails at once.
   */
  public <Q, R> R call(
      MethodDescriptor<Q, R> method, Q request, boolean repeatable, Duration timeout) {
    Deadline deadline = Deadline.after(NANOSECONDS.convert(timeout), NANOSECONDS);
    CallOptions options = CallOptions.DEFAULT.withDeadline(deadline);
    Backoff backoff = new Backoff();
    for (int tries = 1; ; tries++) {
      if (closed) {
        throw new ArusException(Reason.CLOSED, "the client is closed");
      }
      Server server = directory.current();
      try {
        R reply = ClientCalls.blockingUnaryCall(server.channel(), method, options, request);
        reached = true;
        if (reply instanceof MetadataResponse metadata) {
          directory.answered(server, metadata);
        } else {
          directory.reached(server);
        }
        return reply;
      } catch (StatusRuntimeException e) {
        if (Errors.verdict(e).isPresent()) {
          reached = true;
          directory.reached(server);
        }
        ArusException failure = Errors.from(e, server.address());
        directory.avoid(server, failure); // Even if this call ends here, for the sake of the next.
        Duration wait = backoff.next();
        if (!failure.retryable()
            || failure.reason() == Reason.DISK_FULL
            || (failure.outcomeUnknown() && !repeatable)
            || (!reached && tries >= configured)
            || deadline.timeRemaining(NANOSECONDS) <= wait.toNanos()) {
          throw failure;
        }
        sleep(wait);
      }
    }
  }

  private static void sleep(Duration wait) {
    try {
      Thread.sleep(wait.toMillis());
    } catch (InterruptedException e) {
      throw Errors.interrupted(e);
    }
  }

  /** Ends every call, and closes the connections. */
  @Override
  public void close() {
    closed = true;
    directory.close();
  }
}
