package io.arusmq.internal;

import io.grpc.ChannelCredentials;
import io.grpc.TlsChannelCredentials;
import java.util.List;
import javax.net.ssl.KeyManager;
import javax.net.ssl.TrustManager;

/**
 * How a client speaks TLS.
 *
 * @param trust verifies brokers; with none, the JVM's authorities do
 * @param keys shows the client's certificate, if it has one
 * @param beforeConnect brings the keys up to date
 */
public record Tls(List<TrustManager> trust, List<KeyManager> keys, Runnable beforeConnect) {
  /** Trusts the JVM's authorities, and shows no certificate. */
  public static final Tls DEFAULT = new Tls(List.of(), List.of(), () -> {});

  /** Returns a copy that verifies brokers with these trust managers. */
  public Tls trusting(List<TrustManager> managers) {
    return new Tls(managers, keys, beforeConnect);
  }

  /** Returns a copy that presents the certificate that these key managers choose. */
  public Tls showing(List<KeyManager> managers) {
    return new Tls(trust, managers, () -> {});
  }

  /** Returns a copy that shows this certificate. */
  public Tls showing(ClientCertificate certificate) {
    return new Tls(trust, List.of(certificate.manager()), certificate::refresh);
  }

  ChannelCredentials credentials() {
    var builder = TlsChannelCredentials.newBuilder();
    if (!trust.isEmpty()) {
      builder.trustManager(trust.toArray(TrustManager[]::new));
    }
    if (!keys.isEmpty()) {
      builder.keyManager(keys.toArray(KeyManager[]::new));
    }
    return builder.build();
  }
}
