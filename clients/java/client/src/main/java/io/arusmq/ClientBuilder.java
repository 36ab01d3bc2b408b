package io.arusmq;

import static java.util.Objects.requireNonNull;

import io.arusmq.internal.Brokers;
import io.arusmq.internal.ClientCertificate;
import io.arusmq.internal.Pem;
import io.arusmq.internal.Settings;
import io.arusmq.internal.Tls;
import io.arusmq.internal.TokenSource;
import io.opentelemetry.api.OpenTelemetry;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.function.Supplier;
import javax.net.ssl.KeyManager;
import javax.net.ssl.TrustManager;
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
  private @Nullable Tls tls;
  private @Nullable TokenSource tokens;
  private boolean allowPlaintextTokens;
  private @Nullable OpenTelemetry telemetry;

  /** Only the library's builders extend this. */
  protected ClientBuilder() {}

  /**
   * Sets the brokers to try in turn, as {@code host:port}. An argument may be a list with commas.
   * If any is {@code https://host[:port]}, all connections use TLS. The default is {@code
   * 127.0.0.1:7450}.
   */
  public final B servers(String... addresses) {
    servers = Arrays.stream(String.join(",", addresses).split(",", -1)).map(String::strip).toList();
    return self();
  }

  /**
   * Restricts the client to its {@link #servers}. By default it also uses the addresses that
   * brokers advertise, after checking that each reaches the right broker. It uses those to send
   * directly to partitions' leaders, and as fallbacks when the servers fail.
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

  /** Uses TLS, with the JVM's authorities unless others are set. Each TLS setting implies it. */
  public final B tls() {
    return secure(tlsSoFar());
  }

  /**
   * Trusts only the authorities in this PEM file.
   *
   * @throws IllegalArgumentException if the file cannot be used
   */
  public final B tlsAuthority(Path file) {
    return secure(tlsSoFar().trusting(Pem.trusting(file)));
  }

  /**
   * Shows brokers this PEM certificate chain, whose key is unencrypted PKCS #8. The files are read
   * again for each new connection, so they may be renewed in place.
   *
   * @throws IllegalArgumentException if the files cannot be used
   */
  public final B tlsCertificate(Path chain, Path key) {
    return secure(tlsSoFar().showing(new ClientCertificate(chain, key)));
  }

  /** Verifies brokers' certificates with these managers, in place of {@link #tlsAuthority}. */
  public final B tlsTrustManagers(TrustManager... managers) {
    return secure(tlsSoFar().trusting(List.of(managers)));
  }

  /** Chooses the client's certificate with these managers, in place of {@link #tlsCertificate}. */
  public final B tlsKeyManagers(KeyManager... managers) {
    return secure(tlsSoFar().showing(List.of(managers)));
  }

  private Tls tlsSoFar() {
    return tls == null ? Tls.DEFAULT : tls;
  }

  private B secure(Tls settings) {
    tls = settings;
    return self();
  }

  /**
   * Sends this token with every call. Should it expire, the client fails with {@link
   * Reason#TOKEN_EXPIRED}.
   *
   * @throws IllegalArgumentException if it is empty, over 16 KiB or not printable ASCII
   */
  public final B token(String token) {
    tokens = TokenSource.fixed(token);
    return self();
  }

  /**
   * Asks the supplier for the token of each new call or stream, so it should cache. It runs on a
   * thread of the client's, one call at a time, and has 5 s to answer. When a token expires, the
   * client goes on with the next, and nothing is lost or repeated.
   */
  public final B token(Supplier<String> supplier) {
    tokens = TokenSource.of(requireNonNull(supplier, "the token supplier"));
    return self();
  }

  /** Reads the token from this file for each new call or stream, so it may be renewed in place. */
  public final B tokenFile(Path file) {
    tokens = TokenSource.file(requireNonNull(file, "the token file"));
    return self();
  }

  /**
   * Allows sending the token without TLS to addresses other than loopback. By default the builder
   * refuses such {@link #servers}, and the client does not use such advertised addresses.
   */
  public final B allowPlaintextTokens(boolean allow) {
    allowPlaintextTokens = allow;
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
    return new Brokers(
        new Settings(
            servers,
            !serversOnly,
            clientId,
            requestTimeout,
            tls,
            tokens,
            allowPlaintextTokens,
            telemetry));
  }
}
