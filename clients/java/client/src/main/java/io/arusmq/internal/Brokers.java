package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ConnectivityState;
import io.grpc.Deadline;
import io.grpc.ManagedChannel;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import io.grpc.stub.ClientCalls;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.regex.Pattern;

/** One client's connections: a channel for each address, of which one is in use at a time. */
public final class Brokers implements AutoCloseable {
  /** The largest message in either direction. */
  public static final int MAX_MESSAGE_BYTES = 24 << 20;

  /** How long a stream may be silent: four of the heartbeats that a broker sends when idle. */
  public static final Duration SILENCE_LIMIT = Duration.ofSeconds(8);

  private static final Pattern ADDRESS =
      Pattern.compile("(\\[[0-9a-fA-F:.]+]|[\\w.-]+):(\\d{1,5})");

  /** A broker's address and the channel to it. */
  public record Server(String address, ManagedChannel managed) {
    /** Returns the channel, ready to connect at once: the library does its own backing off. */
    public Channel channel() {
      if (managed.getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
        managed.enterIdle(); // Or the call would fail without trying to connect.
      }
      return managed;
    }
  }

  private final List<Server> servers;
  private final String clientId;
  private final Duration requestTimeout;
  private final AtomicInteger turn = new AtomicInteger();
  private volatile boolean reached;
  private volatile boolean closed;

  /** Checks the addresses. Nothing connects until it is used. */
  public Brokers(List<String> addresses, String clientId, Duration requestTimeout) {
    for (String address : addresses) {
      var parts = ADDRESS.matcher(address);
      if (!parts.matches() || Integer.parseInt(parts.group(2)) > 65535) {
        throw new IllegalArgumentException(
            "\"%s\" is not a broker's address; use host:port".formatted(address));
      }
    }
    this.clientId = clientId.replaceAll("[^\\w.-]", "_"); // It goes into a header and log lines.
    this.requestTimeout = requestTimeout;
    this.servers = addresses.stream().map(this::open).toList();
  }

  private Server open(String address) {
    ManagedChannel channel =
        NettyChannelBuilder.forTarget("dns:///" + address)
            .usePlaintext()
            .proxyDetector(target -> null)
            .disableRetry()
            .disableServiceConfigLookUp()
            .userAgent(("arus-java " + clientId).strip())
            .maxInboundMessageSize(MAX_MESSAGE_BYTES)
            .flowControlWindow(8 << 20)
            .withOption(ChannelOption.CONNECT_TIMEOUT_MILLIS, 3000)
            .keepAliveTime(10, SECONDS)
            .keepAliveTimeout(SILENCE_LIMIT.toSeconds(), SECONDS)
            .build();
    return new Server(address, channel);
  }

  /** Returns the name for one of the client's threads. */
  public String threadName(String job) {
    return clientId.isEmpty() ? "arus-" + job : "arus-" + job + "-" + clientId;
  }

  /** Returns how long a call waits for a broker. */
  public Duration requestTimeout() {
    return requestTimeout;
  }

  /** Returns the broker to use now. */
  public Server current() {
    return servers.get(turn.get());
  }

  /** Moves on from a broker that failed, unless another caller has already. */
  public void avoid(Server server) {
    int failed = servers.indexOf(server);
    turn.compareAndSet(failed, (failed + 1) % servers.size());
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
      Server server = current();
      try {
        R reply = ClientCalls.blockingUnaryCall(server.channel(), method, options, request);
        reached = true;
        return reply;
      } catch (StatusRuntimeException e) {
        if (Errors.verdict(e).isPresent()) {
          reached = true;
        }
        ArusException failure = Errors.from(e, server.address());
        Duration wait = backoff.next();
        if (!failure.retryable()
            || failure.reason() == Reason.DISK_FULL
            || (failure.outcomeUnknown() && !repeatable)
            || (!reached && tries >= servers.size())
            || deadline.timeRemaining(NANOSECONDS) < wait.toNanos()) {
          throw failure;
        }
        avoid(server);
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
    servers.forEach(server -> server.managed().shutdownNow());
  }
}
