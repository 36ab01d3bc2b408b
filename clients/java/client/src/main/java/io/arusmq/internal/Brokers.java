package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.MetadataRequest;
import io.arusmq.v1.MetadataResponse;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientInterceptor;
import io.grpc.ClientInterceptors;
import io.grpc.Deadline;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.trace.Span;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ThreadFactory;
import org.jspecify.annotations.Nullable;

/** One client's access to the brokers: its settings, its addresses, and unary calls that retry. */
public final class Brokers implements AutoCloseable {
  /** How long a stream may be silent: four of the heartbeats that a broker sends when idle. */
  public static final Duration SILENCE_LIMIT = Duration.ofSeconds(8);

  /** Whether a call is safe to repeat, and whether the request timeout bounds its answer. */
  private record Kind(boolean repeatable, boolean timed) {
    static final Kind QUERY = new Kind(true, true);
    static final Kind MUTATION = new Kind(false, true);
  }

  private final Directory directory;
  private final int configured;
  private final String clientId;
  private final Duration requestTimeout;
  private final @Nullable Tracing tracing;
  private final @Nullable Bearer bearer;
  private volatile boolean reached;
  private volatile boolean closed;

  /** Checks the addresses. Nothing connects until it is used. */
  public Brokers(Settings settings) {
    clientId =
        settings.clientId().replaceAll("[^\\w.-]", "_"); // It goes into a header and log lines.
    requestTimeout = settings.requestTimeout();
    configured = settings.servers().size();
    OpenTelemetry telemetry = settings.telemetry();
    tracing = telemetry == null ? null : new Tracing(telemetry, settings.clientId());

    TokenSource tokens = settings.tokens();
    bearer = tokens == null ? null : new Bearer(tokens, threadName("token"));
    Tls tls = settings.tls();
    if (tls == null && settings.servers().stream().anyMatch(Server::wantsTls)) {
      tls = Tls.DEFAULT;
    }
    var expiry = new CredentialExpiry(tokens != null && tokens.fixed);
    boolean loopbackOnly = tokens != null && tls == null && !settings.allowPlaintextTokens();
    var transport =
        new Transport(("arus-java " + clientId).strip(), tls, bearer, loopbackOnly, expiry);
    List<String> addresses = settings.servers().stream().map(Server::bare).toList();
    directory = new Directory(addresses, settings.useAdvertised(), transport, threadName("probe"));
  }

  static ThreadFactory daemons(String name) {
    return task -> {
      Thread thread = new Thread(task, name);
      thread.setDaemon(true);
      return thread;
    };
  }

  /** Returns the name for one of the client's threads. */
  public String threadName(String job) {
    return clientId.isEmpty() ? "arus-" + job : "arus-" + job + "-" + clientId;
  }

  /** Returns how long a call waits for a broker. */
  public Duration requestTimeout() {
    return requestTimeout;
  }

  /** Returns the tracer, or null if tracing is off. */
  public @Nullable Tracing tracing() {
    return tracing;
  }

  /** Returns the directory, which chooses the address for each call. */
  public Directory directory() {
    return directory;
  }

  /** Returns once a broker has answered and accepted the client's credentials, or throws. */
  public void verifyConnection() {
    call(BrokerServiceGrpc.getMetadataMethod(), MetadataRequest.getDefaultInstance(), Kind.QUERY);
  }

  /** Fails unless the broker lists a feature. An older one would ignore the fields that need it. */
  public void require(String feature, String what) {
    var metadata =
        query(BrokerServiceGrpc.getMetadataMethod(), MetadataRequest.getDefaultInstance());
    if (!metadata.getFeaturesList().contains(feature)) {
      throw new ArusException(
          Reason.UPGRADE_REQUIRED,
          what + " needs the feature \"" + feature + "\"; upgrade every broker of the cluster");
    }
  }

  /** Makes a call that is safe to repeat, for up to the request timeout. */
  public <Q, R> R query(MethodDescriptor<Q, R> method, Q request) {
    return traced(method, request, Kind.QUERY);
  }

  /** Makes a call that is retried only if it is certain to have had no effect. */
  public <Q, R> R mutate(MethodDescriptor<Q, R> method, Q request) {
    return traced(method, request, Kind.MUTATION);
  }

  /**
   * Makes a call that may take hours: a query if it is repeatable, and otherwise a mutation. The
   * request timeout bounds only its retries. The channel's keepalive ends it if the broker is lost.
   */
  public <Q, R> R callUntimed(MethodDescriptor<Q, R> method, Q request, boolean repeatable) {
    return traced(method, request, new Kind(repeatable, /* timed= */ false));
  }

  private <Q, R> R traced(MethodDescriptor<Q, R> method, Q request, Kind kind) {
    if (tracing == null) {
      return call(method, request, kind);
    }
    Span span = tracing.call(method.getFullMethodName());
    try {
      R reply = call(method, request, kind, Tracing.propagating(span));
      span.end();
      return reply;
    } catch (RuntimeException e) {
      Tracing.end(span, e);
      throw e;
    }
  }

  /**
   * Makes a call, trying the brokers in turn. Until one has answered this client, each is tried
   * just once, so that a wrong address fails at once.
   */
  private <Q, R> R call(
      MethodDescriptor<Q, R> method, Q request, Kind kind, ClientInterceptor... extras) {
    Deadline deadline = Deadline.after(NANOSECONDS.convert(requestTimeout), NANOSECONDS);
    CallOptions options = CallOptions.DEFAULT.withDeadline(kind.timed() ? deadline : null);
    Backoff backoff = new Backoff();
    for (int tries = 1; ; tries++) {
      try {
        return attempt(method, request, options, extras);
      } catch (ArusException failure) {
        Duration wait = backoff.next();
        if (!failure.retryable()
            || failure.reason() == Reason.DISK_FULL
            || failure.reason() == Reason.TOKEN_UNAVAILABLE
            || (failure.outcomeUnknown() && !kind.repeatable())
            || (!reached && tries >= configured)
            || deadline.timeRemaining(NANOSECONDS) <= wait.toNanos()) {
          throw failure;
        }
        sleep(wait);
      }
    }
  }

  /** Makes one attempt at a call, for a caller that does its own retrying. */
  public <Q, R> R callOnce(MethodDescriptor<Q, R> method, Q request, Deadline deadline) {
    return attempt(method, request, CallOptions.DEFAULT.withDeadline(deadline));
  }

  private <Q, R> R attempt(
      MethodDescriptor<Q, R> method, Q request, CallOptions options, ClientInterceptor... extras) {
    if (closed) {
      throw new ArusException(Reason.CLOSED, "the client is closed");
    }
    Server server = directory.current();
    try {
      Channel channel = ClientInterceptors.intercept(server.channel(), extras);
      R reply = ClientCalls.blockingUnaryCall(channel, method, options, request);
      reached = true;
      if (reply instanceof MetadataResponse metadata) {
        directory.answered(server, metadata);
      } else {
        directory.reached(server);
      }
      return reply;
    } catch (StatusRuntimeException e) {
      if (Errors.brokerError(e).isPresent()) {
        reached = true;
        directory.reached(server);
      }
      ArusException failure = Errors.from(e, server.address());
      directory.avoid(server, failure); // Helps the next call, even if this one ends.
      throw failure;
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
    if (bearer != null) {
      bearer.close();
    }
  }
}
