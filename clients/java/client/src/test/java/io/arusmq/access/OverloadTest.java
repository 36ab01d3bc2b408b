package io.arusmq.access;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.consumer.Reader;
import io.arusmq.junit.ArusBroker;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

@Timeout(60)
class OverloadTest {
  @RegisterExtension final ArusBroker broker = new ArusBroker("--max-streams=1");

  @Test
  void aFullBrokerSaysSoAndServesOnceItHasRoom() {
    broker.admin().createTopic("t", 1);
    var bytes = Deserializer.bytes();
    var reader = Reader.builder(bytes, bytes).servers(broker.address()).topics("t");
    try (var unused = reader.open()) {
      // A reader's timeout bounds only its retries, so it always hears the broker's answer.
      reader.requestTimeout(Duration.ofMillis(1));
      var refusal = assertThrows(ArusException.class, reader::open);
      assertEquals(Reason.OVERLOADED, refusal.reason());
      assertTrue(refusal.retryable());
    }
    assertEquals("u", broker.admin().createTopic("u", 1).getName());
  }
}
