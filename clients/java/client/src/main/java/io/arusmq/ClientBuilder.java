package io.arusmq;

import static java.util.Objects.requireNonNull;

import io.arusmq.internal.Brokers;
import io.arusmq.internal.Tracing;
import io.opentelemetry.api.OpenTelemetry;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The settings that every kind of client has.
 *
 * @param <B> the builder's own type
 */
public abstract class ClientBuilder<B extends ClientBuilder<B>> {
  private List<String> servers = List.of("127.0.0.1:7450");
  private boolean serversOnly;
  private String clientId = "";
  private Duration requestTimeout = Duration.ofSeconds(30);
  private @Nullable OpenTelemetry telemetry;

  /** Only the library's builders extend this. */
  protected ClientBuilder() {}

  /**
   * Sets the brokers to try in turn, as {@code host:port}. An argument may be a list with commas.
   * The default is {@code 127.0.0.1:7450}.
   */
  public final B servers(String... addresses) {
    servers = Arrays.stream(String.join(",", addresses).split(",", -1)).map(String::strip).toList();
    return self();
  }

  /**
   * Keeps the client to its {@link #servers}. By default it also uses the addresses that brokers
   * advertise, once they have proved to lead to the right ones: to send straight to partitions'
   * leaders, and when the servers fail.
   */
  public final B serversOnly(boolean only) {
    serversOnly = only;
    return self();
  }

  /** Sets a name for this client, which its threads, its log lines and its user agent carry. */
  public final B clientId(String id) {
    clientId = id;
    return self();
  }

  /** Sets how long a call waits for a broker that has answered before. The default is 30 s. */
  public final B requestTimeout(Duration timeout) {
    if (timeout.isNegative() || timeout.isZero()) {
      throw new IllegalArgumentException("the request timeout must be positive, not " + timeout);
    }
    requestTimeout = timeout;
    return self();
  }

  /**
   * Turns tracing on. Sends, handlers, polls and an admin's calls get spans, and records carry
   * their context in the headers {@code traceparent} and {@code tracestate}.
   */
  public final B tracing(OpenTelemetry openTelemetry) {
    telemetry = requireNonNull(openTelemetry, "the OpenTelemetry");
    return self();
  }

  /** Returns this builder. */
  protected abstract B self();

  /** Returns connections with these settings, which the caller must close. */
  protected final Brokers brokers() {
    Tracing tracing = telemetry == null ? null : new Tracing(telemetry, clientId);
    return new Brokers(servers, !serversOnly, clientId, requestTimeout, tracing);
  }
}
