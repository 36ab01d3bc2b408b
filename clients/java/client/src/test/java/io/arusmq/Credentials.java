package io.arusmq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.time.Instant;
import java.util.Base64;
import java.util.List;
import java.util.UUID;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import okhttp3.tls.HeldCertificate;

/** An authority, an issuer of JWTs and access rules, all made afresh in a folder. */
public final class Credentials {
  private static final String RULES =
      """
      tokens: [{name: ops, file: ops.token}]
      issuers: [{name: login, issuer: test, audience: arus, secret-file: jwt.secret}]
      grants:
        - {to: ["token:ops", "login:app", "cert:app"], allow: [admin, produce, consume], topics: ["*"], groups: ["*"]}
        - {to: ["login:worker"], allow: [consume], topics: ["*"], groups: ["*"]}
        - {to: ["login:worker"], allow: [produce], topics: [results]}
      """;

  /** A static token that may do anything with topics and groups, as may the principals "app". */
  public final String ops = UUID.randomUUID().toString();

  public final HeldCertificate authority =
      new HeldCertificate.Builder().certificateAuthority(0).build();
  public final Path authorityFile;

  private final String secret = UUID.randomUUID().toString();
  private final Path folder;

  /** The files of a certificate and its key. */
  public record Pair(Path chain, Path key) {}

  public Credentials(Path folder) {
    this.folder = folder;
    authorityFile = write("ca.pem", authority.certificatePem());
    write("ops.token", ops);
    write("jwt.secret", secret);
    write("broker", named("broker").addSubjectAlternativeName("127.0.0.1").build());
    grant();
  }

  /** Returns the flags of a broker with TLS that takes tokens and client certificates. */
  public List<String> flags() {
    return List.of(
        "--tls-cert=" + folder.resolve("broker.pem"),
        "--tls-key=" + folder.resolve("broker.key"),
        "--tls-client-ca=" + authorityFile,
        "--auth-file=" + folder.resolve("rules.yaml"));
  }

  /** Writes the rules, with these grants besides the usual. */
  public void grant(String... grants) {
    StringBuilder rules = new StringBuilder(RULES);
    for (String grant : grants) {
      rules.append("  - ").append(grant).append('\n');
    }
    write("rules.yaml", rules.toString());
  }

  /** Begins a certificate from the authority. */
  public HeldCertificate.Builder named(String name) {
    return new HeldCertificate.Builder().commonName(name).signedBy(authority);
  }

  /** Returns a JWT that expires at the start of this many seconds from the present one. */
  public String jwt(String subject, long seconds) {
    String claims =
        "{\"iss\":\"test\",\"aud\":\"arus\",\"sub\":\"%s\",\"exp\":%d}"
            .formatted(subject, Instant.now().getEpochSecond() + seconds);
    String body =
        encode("{\"alg\":\"HS256\"}".getBytes(UTF_8)) + "." + encode(claims.getBytes(UTF_8));
    try {
      Mac mac = Mac.getInstance("HmacSHA256");
      mac.init(new SecretKeySpec(secret.getBytes(UTF_8), "HmacSHA256"));
      return body + "." + encode(mac.doFinal(body.getBytes(UTF_8)));
    } catch (GeneralSecurityException e) {
      throw new IllegalStateException(e);
    }
  }

  private static String encode(byte[] bytes) {
    return Base64.getUrlEncoder().withoutPadding().encodeToString(bytes);
  }

  public Pair write(String name, HeldCertificate certificate) {
    return new Pair(
        write(name + ".pem", certificate.certificatePem()),
        write(name + ".key", certificate.privateKeyPkcs8Pem()));
  }

  /** Replaces a file in one step. */
  public Path write(String name, String text) {
    try {
      Path draft = Files.writeString(folder.resolve(name + ".draft"), text);
      return Files.move(draft, folder.resolve(name), ATOMIC_MOVE);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
