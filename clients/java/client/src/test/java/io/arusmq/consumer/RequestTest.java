package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.Reply;
import io.arusmq.Serializer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.Requester;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** What the conformance suite leaves to Java: the manual's code, bad arguments and closing. */
class RequestTest extends BrokerFixture {
  private final String servers = BROKER.address();

  @Test
  void theManualHasNoCodeAboutRequestsThatIsNotHere() throws IOException {
    String here = Files.readString(Path.of("src/test/java/io/arusmq/consumer/RequestTest.java"));
    List<String> blocks =
        Pattern.compile("(?s)```java\n(.*?)```")
            .matcher(Files.readString(Path.of("../../../docs/guides/java-consumer.md")))
            .results()
            .map(match -> match.group(1))
            .filter(code -> code.contains("Reply"))
            .toList();
    assertEquals(2, blocks.size());
    for (String code : blocks) {
      assertTrue(here.replaceAll("\\s", "").contains(code.replaceAll("\\s", "")), code);
    }
  }

  @Test
  void quoting() {
    BROKER.admin().createTopic("prices", 1);
    var prices = Map.of("tea", "4500");
    Listener listener =
        Listener.builder(Deserializer.string(), Deserializer.string())
            .servers(servers)
            .group("quoting")
            .topics("prices")
            .mode(Mode.QUEUE)
            .startReplying(Serializer.string(), item -> Reply.of(prices.get(item.value())));

    var requester =
        Requester.builder(Serializer.string(), Serializer.string(), Deserializer.string())
            .servers(servers)
            .build();
    Reply<String> reply =
        requester.request(new ProducerRecord<>("prices", "tea"), Duration.ofSeconds(20));

    try (listener;
        requester) {
      assertEquals(Reply.of("4500"), reply);
      assertEquals(Reply.of(null), requester.request(new ProducerRecord<>("prices", "caviar")));
    }
  }

  private Listener replier(
      Serializer<String> values, ReplyHandler<String, String, String> handler) {
    return Listener.builder(Deserializer.string(), Deserializer.string())
        .servers(servers)
        .group(name)
        .topics(name)
        .startReplying(values, handler);
  }

  private Requester<String, String, String> requester() {
    return Requester.builder(Serializer.string(), Serializer.string(), BrokerFixture::picky)
        .servers(servers)
        .build();
  }

  @Test
  void badArgumentsAndSerializersFailClearly() {
    createTopic(1);
    Serializer<String> values =
        (topic, text) -> Serializer.string().serialize(topic, text.substring(1));
    Listener listener = replier(values, request -> Reply.of(request.value()));
    try (listener;
        var requester = requester()) {
      var record = new ProducerRecord<String, String>(name, "x");
      for (Duration timeout : List.of(Duration.ZERO, Duration.ofMinutes(61))) {
        assertThrows(IllegalArgumentException.class, () -> requester.request(record, timeout));
      }
      assertThrows(
          IllegalArgumentException.class, () -> requester.request(record.withPartition(0)));

      var unsendable =
          assertThrows(
              ArusException.class, () -> requester.request(new ProducerRecord<>(name, "")));
      assertEquals(Reason.REQUEST_FAILED, unsendable.reason());
      assertTrue(unsendable.getMessage().contains("serializer failed"), unsendable.getMessage());
      assertFalse(unsendable.outcomeUnknown());

      var unreadable =
          assertThrows(
              ArusException.class, () -> requester.request(new ProducerRecord<>(name, "-bad")));
      assertEquals(Reason.SERIALIZATION, unreadable.reason());
      assertTrue(unreadable.outcomeUnknown());
    }
  }

  @Test
  void closingEndsAWaitingRequestWithAnUnknownOutcome() throws Exception {
    createTopic(1);
    var begun = new CountDownLatch(1);
    var ended = new CountDownLatch(1);
    ReplyHandler<String, String, String> slow =
        request -> {
          begun.countDown();
          ended.await();
          return null;
        };
    Listener listener = replier(Serializer.string(), slow);
    var requester = requester();
    var outcome =
        CompletableFuture.supplyAsync(() -> requester.request(new ProducerRecord<>(name, "x")));
    begun.await();
    requester.close();
    var failure = assertThrows(ExecutionException.class, outcome::get);
    assertTrue(failure.getCause() instanceof ArusException e && e.outcomeUnknown());
    ended.countDown();
    runUntil(listener, () -> committed(0) == 1);
  }
}
