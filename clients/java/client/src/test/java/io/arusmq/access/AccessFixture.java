package io.arusmq.access;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.ClientBuilder;
import io.arusmq.Credentials;
import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.admin.Admin;
import io.arusmq.consumer.Listener;
import io.arusmq.junit.ArusBroker;
import io.arusmq.producer.Producer;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CompletionException;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

/**
 * A real broker with TLS and access rules for each test class, and a topic for each test. A class's
 * tests mostly wait for expiries, and so run together. The classes share these fields, and may not.
 */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class AccessFixture {
  static final Duration PATIENCE = Duration.ofSeconds(20);

  @TempDir static Path folder;
  static Credentials credentials;
  static ArusBroker broker;
  static Admin ops;

  String topic;

  // The broker's flags name files in the folder, so it cannot be an extension in a field.
  @BeforeAll
  static void start() throws Exception {
    credentials = new Credentials(folder);
    broker = new ArusBroker(credentials.flags().toArray(String[]::new));
    broker.beforeAll(null);
    ops = admin().token(credentials.ops).build();
  }

  @AfterAll
  static void stop() throws Exception {
    ops.close();
    broker.afterAll(null);
  }

  @BeforeEach
  void createTopic(TestInfo test) {
    topic = test.getTestMethod().orElseThrow().getName();
    ops.createTopic(topic, 2);
  }

  static <B extends ClientBuilder<B>> B trusting(B builder) {
    return builder.servers(broker.address()).tlsAuthority(credentials.authorityFile);
  }

  static Admin.Builder admin() {
    return trusting(Admin.builder());
  }

  static Producer.Builder<String, String> producer() {
    return trusting(Producer.builder(Serializer.string(), Serializer.string()));
  }

  Listener.Builder<String, String> listener(String group) {
    return trusting(Listener.builder(Deserializer.string(), Deserializer.string()))
        .topics(topic)
        .group(topic + "-" + group);
  }

  /** Makes one call with a client of these settings. */
  void call(Admin.Builder builder) {
    try (Admin admin = builder.build()) {
      assertEquals(topic, admin.describeTopic(topic).getTopic().getName());
    }
  }

  /** Checks the failure of a call or a join, and that no JWT or static token shows in it. */
  static ArusException fails(Reason reason, String words, Executable action) {
    Throwable thrown = assertThrows(RuntimeException.class, action);
    var failure =
        assertInstanceOf(
            ArusException.class,
            thrown instanceof CompletionException ? thrown.getCause() : thrown);
    assertEquals(reason, failure.reason(), failure.getMessage());
    assertTrue(failure.getMessage().contains(words), failure.getMessage());
    assertHides(failure, "eyJ");
    assertHides(failure, credentials.ops);
    return failure;
  }

  static IllegalArgumentException refused(String words, Executable action) {
    var refusal = assertThrows(IllegalArgumentException.class, action);
    assertTrue(refusal.getMessage().contains(words), refusal.getMessage());
    assertHides(refusal, credentials.ops);
    return refusal;
  }

  private static void assertHides(Throwable failure, String secret) {
    StringWriter trace = new StringWriter();
    failure.printStackTrace(new PrintWriter(trace));
    assertFalse(trace.toString().contains(secret), trace.toString());
  }

  static void await(BooleanSupplier condition) throws InterruptedException {
    long deadline = System.nanoTime() + PATIENCE.toNanos();
    while (!condition.getAsBoolean()) {
      assertTrue(System.nanoTime() - deadline < 0, "the condition never came true");
      Thread.sleep(5);
    }
  }
}
