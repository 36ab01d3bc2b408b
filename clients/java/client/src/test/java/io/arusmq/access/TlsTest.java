package io.arusmq.access;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.parallel.ExecutionMode.CONCURRENT;

import io.arusmq.Reason;
import io.arusmq.admin.Admin;
import io.arusmq.junit.ArusBroker;
import io.arusmq.producer.ProducerRecord;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.time.Instant;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import okhttp3.tls.HandshakeCertificates;
import okhttp3.tls.HeldCertificate;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.parallel.Execution;

class TlsTest extends AccessFixture {
  @RegisterExtension static final ArusBroker CLEARTEXT = new ArusBroker();

  /** Makes one call with a client of these names and values. */
  private void callWith(Object... settings) {
    Properties properties = broker.properties();
    for (int i = 0; i < settings.length; i += 2) {
      properties.put(settings[i], settings[i + 1]);
    }
    try (Admin admin = Admin.create(properties)) {
      assertEquals(2, admin.describeTopic(topic).getPartitionsCount());
    }
  }

  @Test
  @Execution(CONCURRENT)
  void aCertificateIsAPrincipal() {
    var ec = credentials.write("ec", credentials.named("app").build());
    var rsa = credentials.write("rsa", credentials.named("app").rsa2048().build());
    var guest = credentials.write("guest", credentials.named("guest").build());
    call(admin().tlsCertificate(ec.chain(), ec.key()).servers("https://" + broker.address() + "/"));
    callWith(
        "ssl.ca.location",
        credentials.authorityFile,
        "ssl.certificate.location",
        rsa.chain(),
        "ssl.key.location",
        rsa.key());
    fails(
        Reason.FORBIDDEN,
        "cert:guest",
        () -> call(admin().tlsCertificate(guest.chain(), guest.key())));
  }

  @Test
  @Execution(CONCURRENT)
  void theJvmsManagersAndStoresServeToo() throws Exception {
    HeldCertificate app = credentials.named("app").build();
    var managers =
        new HandshakeCertificates.Builder()
            .addTrustedCertificate(credentials.authority.certificate())
            .heldCertificate(app)
            .build();
    call(
        Admin.builder()
            .servers(broker.address())
            .tlsTrustManagers(managers.trustManager())
            .tlsKeyManagers(managers.keyManager()));

    char[] password = "changeit".toCharArray();
    KeyStore store = KeyStore.getInstance("JKS");
    store.load(null, null);
    store.setCertificateEntry("ca", credentials.authority.certificate());
    store.setKeyEntry(
        "app", app.keyPair().getPrivate(), password, new Certificate[] {app.certificate()});
    Path file = folder.resolve("app.jks");
    try (var out = Files.newOutputStream(file)) {
      store.store(out, password);
    }
    callWith(
        "security.protocol",
        "SSL",
        "ssl.truststore.location",
        file,
        "ssl.keystore.location",
        file,
        "ssl.keystore.password",
        "changeit");
    refused(
        "ssl.keystore.location",
        () -> callWith("ssl.keystore.location", file, "ssl.keystore.password", credentials.ops));
  }

  @Test
  @Execution(CONCURRENT)
  void aRenewedCertificateTakesOverWhenTheOldExpires() throws Exception {
    long expiry = (Instant.now().getEpochSecond() + 4) * 1000;
    var pair =
        credentials.write("brief", credentials.named("app").validityInterval(0, expiry).build());
    var handled = new CompletableFuture<String>();
    try (var producer = producer().tlsCertificate(pair.chain(), pair.key()).build();
        var listener =
            listener("g")
                .tlsCertificate(pair.chain(), pair.key())
                .start(r -> handled.complete(r.value()))) {
      credentials.write("brief", credentials.named("app").build());
      await(() -> System.currentTimeMillis() > expiry);
      producer.send(new ProducerRecord<>(topic, "renewed")).join();
      assertEquals("renewed", handled.join());
      assertFalse(listener.termination().isDone());
    }
  }

  @Test
  @Execution(CONCURRENT)
  void eachMistakeInConnectingIsNamed() {
    String address = broker.address();
    var stranger =
        credentials.write("stranger", new HeldCertificate.Builder().commonName("app").build());
    var expired =
        credentials.write("expired", credentials.named("app").validityInterval(0, 1000).build());

    unavailable("cannot verify the certificate", Admin.builder().servers("https://" + address));
    unavailable("cannot verify the certificate", admin().tlsAuthority(stranger.chain()));
    unavailable("localhost found", admin().servers(address.replace("127.0.0.1", "localhost")));
    unavailable("does not speak TLS", admin().servers(CLEARTEXT.address()));
    unavailable("use https://" + address, Admin.builder().servers(address));
    unavailable(
        "the client's certificate", admin().tlsCertificate(stranger.chain(), stranger.key()));
    unavailable("the client's certificate", admin().tlsCertificate(expired.chain(), expired.key()));
    fails(
        Reason.UNAVAILABLE,
        "cannot verify",
        () -> producer().tlsAuthority(stranger.chain()).build());
    fails(
        Reason.UNAVAILABLE,
        "cannot verify",
        () -> listener("g").tlsAuthority(stranger.chain()).start(r -> {}));
  }

  private void unavailable(String words, Admin.Builder builder) {
    fails(Reason.UNAVAILABLE, words, () -> call(builder));
  }

  @Test
  @Execution(CONCURRENT)
  void eachMistakeInTheSettingsIsNamed() {
    var one = credentials.write("one", credentials.named("app").build());
    var two = credentials.write("two", credentials.named("app").build());
    Path pkcs1 =
        credentials.write(
            "old.key", credentials.named("app").rsa2048().build().privateKeyPkcs1Pem());

    refused("cannot read", () -> admin().tlsAuthority(folder.resolve("missing")));
    refused(
        "must hold PEM certificates", () -> admin().tlsAuthority(credentials.write("empty", "")));
    refused("must hold PEM certificates", () -> admin().tlsCertificate(one.key(), one.chain()));
    refused("is not the key of", () -> admin().tlsCertificate(one.chain(), two.key()));
    refused("openssl pkey", () -> admin().tlsCertificate(one.chain(), pkcs1));
    refused("set both", () -> callWith("ssl.key.location", one.key()));
    refused(
        "make it SSL",
        () -> callWith("security.protocol", "PLAINTEXT", "ssl.ca.location", one.chain()));
    refused("ssl.cipher.suites is not supported", () -> callWith("ssl.cipher.suites", "NULL"));
    refused("not both", () -> callWith("token", credentials.ops, "token.file", "token"));
  }
}
