package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.grpc.Channel;
import io.grpc.ChannelCredentials;
import io.grpc.ConnectivityState;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * An address and the channel to it, which connects when it is used. The methods that touch the
 * channel may run calls' listeners, so no lock may be held around them.
 */
public final class Server {
  private static final int MAX_MESSAGE_BYTES = 24 << 20;

  private static final Pattern ADDRESS =
      Pattern.compile("(\\[[0-9a-fA-F:.]+]|[\\w.-]+):(\\d{1,5})");

  private static final String HTTPS = "https://";

  private final String address;
  private final @Nullable Tls tls;
  private final ManagedChannel channel;

  /** Throws IllegalArgumentException if the address is invalid, or would expose the token. */
  Server(String address, Transport transport) {
    var parts = ADDRESS.matcher(address);
    if (!parts.matches() || Integer.parseInt(parts.group(2)) > 65535) {
      // An address that looks like a URL with credentials is left out of the error.
      String shown =
          address.matches("(?s).*[@?].*") ? "a URL with a user or a query" : '"' + address + '"';
      throw new IllegalArgumentException(
          shown + " is not a broker's address; use host:port or https://host:port");
    }
    if (transport.loopbackOnly() && !Loopback.is(parts.group(1))) {
      throw new IllegalArgumentException(
          "the token would travel in the clear to "
              + address
              + ", which is not a loopback address; use an https:// address,"
              + " or set allowPlaintextTokens (the property allow.plaintext.tokens)");
    }
    this.address = address;
    this.tls = transport.tls();
    ChannelCredentials security =
        tls == null ? InsecureChannelCredentials.create() : tls.credentials();
    // The target is a URI, whose path cannot have the brackets of an IPv6 address.
    String target = "dns:///" + address.replace("[", "%5B").replace("]", "%5D");
    this.channel =
        NettyChannelBuilder.forTarget(target, security)
            .intercept(new AuthInterceptor(this, transport))
            .proxyDetector(destination -> null)
            .disableRetry()
            .disableServiceConfigLookUp()
            .userAgent(transport.userAgent())
            .maxInboundMessageSize(MAX_MESSAGE_BYTES)
            .flowControlWindow(8 << 20)
            .withOption(ChannelOption.CONNECT_TIMEOUT_MILLIS, 3000)
            .keepAliveTime(10, SECONDS)
            .keepAliveTimeout(Brokers.SILENCE_LIMIT.toSeconds(), SECONDS)
            .build();
  }

  static boolean wantsTls(String address) {
    return address.startsWith(HTTPS);
  }

  /** Returns an https address as host:port, and any other as it is. */
  static String bare(String address) {
    if (!wantsTls(address)) {
      return address;
    }
    String rest = address.substring(HTTPS.length()).replaceFirst("/$", "");
    return ADDRESS.matcher(rest + ":443").matches() ? rest + ":443" : rest;
  }

  /** Returns its host:port. */
  public String address() {
    return address;
  }

  /** Returns the channel, ready to connect at once: the library does its own backing off. */
  public Channel channel() {
    ConnectivityState state = channel.getState(false);
    if (tls != null && state != ConnectivityState.READY) {
      tls.beforeConnect().run();
    }
    if (state == ConnectivityState.TRANSIENT_FAILURE) {
      disconnect(); // Otherwise calls would fail at once until gRPC's backoff is over.
    }
    return channel;
  }

  /** Makes the next call open a new connection. Calls that are under way keep the old one. */
  public void disconnect() {
    channel.enterIdle();
  }

  /** Runs the action once the present connection has ended, or soon if there is none. */
  void onDisconnect(Runnable action) {
    channel.notifyWhenStateChanged(ConnectivityState.READY, action);
  }

  /** Refuses new calls, and closes the connection after the last. */
  void retire() {
    channel.shutdown();
  }

  void close() {
    channel.shutdownNow();
  }

  /** Returns a transient failure that says what the broker did. */
  public ArusException unavailable(String what) {
    return transientFailure(Reason.UNAVAILABLE, what);
  }

  /** Returns the failure that a drain notice stands for. */
  public ArusException draining() {
    return transientFailure(Reason.DRAINING, "is shutting down");
  }

  /** Returns the failure of a stream on which not even heartbeats come. */
  public ArusException silent() {
    Status status = Status.UNAVAILABLE.withDescription("it has been silent too long");
    return Errors.from(status.asException(), address);
  }

  private ArusException transientFailure(Reason reason, String what) {
    return new ArusException(reason, "the broker at " + address + " " + what, true, false, null);
  }
}
