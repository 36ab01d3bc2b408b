package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.arusmq.Reason;
import io.arusmq.v1.TopicConfig;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Records with no key, which a compacted topic refuses. */
class KeylessTest extends ProducerFixture {
  private static TopicConfig compact(boolean on) {
    return TopicConfig.newBuilder().setCompact(on).build();
  }

  private static void assertKeyless(CompletableFuture<Receipt> future) {
    assertContains("has no key", assertFails(Reason.INVALID_REQUEST, future).getMessage());
  }

  @Test
  void sendRefusesOneWhileTheTopicIsCompacted() {
    broker.admin().createTopic("t", compact(true));
    try (var producer = builder().build()) {
      var before = producer.send(new ProducerRecord<>("t", "a", "1"));
      var keyless = producer.send(new ProducerRecord<>("t", null, "refused"));
      var after = producer.send(new ProducerRecord<>("t", "", "an empty key"));
      assertKeyless(keyless);
      assertEquals(List.of(0L, 1L), List.of(before.join().offset(), after.join().offset()));

      broker.admin().updateTopic("t", compact(false));
      assertEquals(2, producer.send(new ProducerRecord<>("t", null, "stored")).join().offset());
    }
  }

  @Test
  void theyFailAloneAfterATopicBecomesCompacted() {
    broker.admin().createTopic("t", 1);
    try (var producer = builder().build()) {
      assertEquals(0, producer.send(new ProducerRecord<>("t", "k", "first")).join().offset());
      broker.admin().updateTopic("t", compact(true));

      // The records that are sent while the first is in flight share a batch.
      List<CompletableFuture<Receipt>> futures = new ArrayList<>();
      for (int n = 0; n < 50; n++) {
        futures.add(producer.send(new ProducerRecord<>("t", hasKey(n) ? "k" + n : null, "v")));
      }
      long offset = 1;
      for (int n = 0; n < 50; n++) {
        if (hasKey(n)) {
          assertEquals(offset++, futures.get(n).join().offset());
        } else {
          assertKeyless(futures.get(n));
        }
      }
    }
  }

  private static boolean hasKey(int n) {
    return n % 5 >= 2;
  }
}
