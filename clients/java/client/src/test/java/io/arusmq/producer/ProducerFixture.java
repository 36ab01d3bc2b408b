package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.junit.ArusBroker;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Gives each test a broker, and checks that no producer's thread outlives it. */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class ProducerFixture {
  @RegisterExtension final ArusBroker broker = new ArusBroker();

  Producer.Builder<String, String> builder() {
    return Producer.builder(Serializer.string(), Serializer.string())
        .servers(broker.address())
        .clientId("under-test");
  }

  static ArusException assertFails(Reason reason, CompletableFuture<Receipt> future) {
    Throwable cause = assertThrows(CompletionException.class, future::join).getCause();
    ArusException failure = assertInstanceOf(ArusException.class, cause);
    assertEquals(reason, failure.reason(), failure.getMessage());
    return failure;
  }

  static void assertContains(String part, String text) {
    assertTrue(text.contains(part), text);
  }

  @AfterEach
  void threadsEnd() throws InterruptedException {
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (thread.getName().endsWith("-under-test")) {
        assertTrue(thread.isDaemon(), thread.getName());
        thread.join(10_000);
        assertEquals(Thread.State.TERMINATED, thread.getState(), thread.getName());
      }
    }
  }
}
