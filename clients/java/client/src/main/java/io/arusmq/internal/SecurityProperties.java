package io.arusmq.internal;

import io.arusmq.ClientBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.util.Map;
import java.util.Optional;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.TrustManager;
import org.jspecify.annotations.Nullable;

/** Takes the properties for TLS and tokens: Kafka's for key stores, and librdkafka's for PEM. */
final class SecurityProperties {
  private final KafkaProperties settings;
  private final ClientBuilder<?> builder;

  SecurityProperties(KafkaProperties settings, ClientBuilder<?> builder) {
    this.settings = settings;
    this.builder = builder;
  }

  void apply() {
    settings.refuseBoth("token", "token.file");
    settings.string("token").ifPresent(builder::token);
    path("token.file").ifPresent(builder::tokenFile);
    settings.flag("allow.plaintext.tokens").ifPresent(builder::allowPlaintextTokens);

    var protocol = settings.choice("security.protocol", Map.of("plaintext", false, "ssl", true));
    if (protocol.equals(Optional.of(false))) {
      settings.refuse("ssl.", "security.protocol is PLAINTEXT; make it SSL");
      return;
    }
    protocol.ifPresent(ssl -> builder.tls());
    takeTrust();
    takeKeys();
    settings.choice("ssl.endpoint.identification.algorithm", Map.of("https", true));
    settings.refuse("ssl.", "give the builder trust or key managers of your own");
  }

  private void takeTrust() {
    settings.refuseBoth("ssl.ca.location", "ssl.truststore.location");
    path("ssl.ca.location").ifPresent(builder::tlsAuthority);
    try {
      KeyStore store = store("ssl.truststore", password("ssl.truststore.password"));
      if (store != null) {
        builder.tlsTrustManagers(Pem.trusting(store).toArray(TrustManager[]::new));
      }
    } catch (IOException | GeneralSecurityException e) {
      throw new IllegalArgumentException("cannot use ssl.truststore.location: " + e, e);
    }
  }

  private void takeKeys() {
    settings.refuseBoth("ssl.certificate.location", "ssl.keystore.location");
    Optional<Path> chain = path("ssl.certificate.location");
    Optional<Path> key = path("ssl.key.location");
    if (chain.isPresent() != key.isPresent()) {
      throw new IllegalArgumentException("set both ssl.certificate.location and ssl.key.location");
    }
    chain.ifPresent(file -> builder.tlsCertificate(file, key.orElseThrow()));

    char[] storePassword = password("ssl.keystore.password");
    char[] keyPassword = password("ssl.key.password");
    try {
      KeyStore store = store("ssl.keystore", storePassword);
      if (store != null) {
        var factory = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
        factory.init(store, keyPassword == null ? storePassword : keyPassword);
        builder.tlsKeyManagers(factory.getKeyManagers());
      }
    } catch (IOException | GeneralSecurityException e) {
      throw new IllegalArgumentException("cannot use ssl.keystore.location: " + e, e);
    }
  }

  private @Nullable KeyStore store(String prefix, char @Nullable [] password)
      throws IOException, GeneralSecurityException {
    settings.choice(prefix + ".type", Map.of("jks", true, "pkcs12", true)); // The file says which.
    Optional<Path> file = path(prefix + ".location");
    return file.isEmpty() ? null : KeyStore.getInstance(file.get().toFile(), password);
  }

  private char @Nullable [] password(String name) {
    return settings.string(name).map(String::toCharArray).orElse(null);
  }

  private Optional<Path> path(String name) {
    return settings.string(name).filter(text -> !text.isEmpty()).map(Path::of);
  }
}
