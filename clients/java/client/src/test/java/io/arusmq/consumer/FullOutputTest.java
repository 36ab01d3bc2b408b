package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.arusmq.producer.Producer;
import io.arusmq.v1.Retention;
import io.arusmq.v1.TopicConfig;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

/** An exactly-once member of a stream group, whose outputs cannot be stored for now. */
class FullOutputTest extends TransactionFixture {
  private long deadLetters() {
    return BROKER.admin().listDeadLetters(name).count();
  }

  @Test
  void recordsAreNotDeadLetteredWhileTheirOutputsTopicIsFull() throws Exception {
    var small =
        TopicConfig.newBuilder()
            .setRetention(Retention.newBuilder().setUntilAcked(true))
            .setRetentionBytes(64 << 10);
    BROKER.admin().updateTopic(out, small.build());
    try (var producer = Producer.builder(STRING, STRING).servers(BROKER.address()).build()) {
      producer.send(toOut("x".repeat(128 << 10))).get();
    }
    publish(0, "a");
    var deliveries = new AtomicInteger(); // There is another after each eviction.
    Listener listener =
        worker(Mode.STREAM)
            .progressTimeout(Duration.ofMillis(100))
            .startExactlyOnce(
                STRING,
                STRING,
                (record, output) -> {
                  copy(record, output);
                  deliveries.incrementAndGet();
                });
    try {
      await(() -> deliveries.get() > 6 || deadLetters() > 0);
      assertEquals(0, deadLetters());
    } finally {
      listener.close(Duration.ZERO);
    }
  }
}
