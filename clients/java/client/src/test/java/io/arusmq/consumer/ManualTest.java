package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.Deserializer;
import io.arusmq.Serializer;
import io.arusmq.admin.Admin;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.TransactionalProducer;
import io.arusmq.v1.TransactionStatus;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** Runs the manual's code about transactions, and checks that the manual has that very code. */
@SuppressWarnings("FutureReturnValueIgnored") // A commit reports the failures of its sends.
class ManualTest extends BrokerFixture {
  private final String servers = BROKER.address();
  private final Admin admin = BROKER.admin();

  @Test
  void theManualHasNoCodeAboutTransactionsThatIsNotHere() throws IOException {
    String here = Files.readString(Path.of("src/test/java/io/arusmq/consumer/ManualTest.java"));
    for (String page : List.of("java-client.md", "java-producer.md", "java-consumer.md")) {
      List<String> blocks =
          Pattern.compile("(?s)```java\n(.*?)```")
              .matcher(Files.readString(Path.of("../../../docs/guides", page)))
              .results()
              .map(match -> match.group(1))
              .filter(code -> code.contains("Transaction") || code.contains("ExactlyOnce"))
              .toList();
      assertFalse(blocks.isEmpty(), page);
      for (String code : blocks) {
        assertTrue(here.replaceAll("\\s", "").contains(code.replaceAll("\\s", "")), code);
      }
    }
  }

  private List<String> read(int count, String... topics) {
    try (var reader =
        Reader.builder(Deserializer.string(), Deserializer.string())
            .servers(servers)
            .topics(topics)
            .open()) {
      return values(reader::poll, count);
    }
  }

  @Test
  void aTransfer() {
    admin.createTopic("debits", 1);
    admin.createTopic("credits", 1);
    try (var producer =
            TransactionalProducer.builder(Serializer.string(), Serializer.string())
                .servers(servers)
                .name("transfers")
                .build();
        var transaction = producer.begin()) {
      transaction.send(new ProducerRecord<>("debits", "ayu", "10"));
      transaction.send(new ProducerRecord<>("credits", "budi", "10"));
      transaction.commit();
    }

    assertEquals(List.of("10", "10"), read(2, "debits", "credits"));
  }

  private void load(List<String> lines) {
    try (var producer =
        TransactionalProducer.builder(Serializer.string(), Serializer.string())
            .servers(servers)
            .name("loader")
            .build()) {
      int next = producer.checkpoint().map(saved -> ByteBuffer.wrap(saved).getInt()).orElse(0);
      while (next < lines.size()) {
        try (var transaction = producer.begin()) {
          for (int end = Math.min(next + 1000, lines.size()); next < end; next++) {
            transaction.send(new ProducerRecord<>("lines", lines.get(next)));
          }
          transaction.setCheckpoint(ByteBuffer.allocate(4).putInt(next).array());
          transaction.commit();
        }
      }
    }
  }

  @Test
  void aLoadGoesOnFromItsCheckpointUntilItsNameIsDeleted() {
    admin.createTopic("lines", 1);
    load(List.of(numbers(0, 1100)));
    load(List.of(numbers(0, 1200)));
    assertEquals(List.of(numbers(0, 1200)), read(1200, "lines"));

    try (var stuck =
        TransactionalProducer.builder(Serializer.string(), Serializer.string())
            .servers(servers)
            .build()) {
      stuck.begin().send(new ProducerRecord<>("lines", "aborted")).join();
      for (TransactionStatus open : admin.listTransactions().toList()) {
        admin.abortTransaction(open.getTransaction().getProducer());
      }
      admin.deleteProducer("loader");

      load(List.of("again"));
      assertEquals("again", read(1201, "lines").get(1200));
    }
  }

  @Test
  void invoicing() {
    admin.createTopic("orders", 1);
    admin.createTopic("invoices", 1);
    Listener listener =
        Listener.builder(Deserializer.string(), Deserializer.string())
            .servers(servers)
            .group("invoicing")
            .topics("orders")
            .startExactlyOnce(
                Serializer.string(),
                Serializer.string(),
                (order, output) ->
                    output.send(
                        new ProducerRecord<>("invoices", order.key(), "for " + order.value())));

    try (listener;
        var producer =
            Producer.builder(Serializer.string(), Serializer.string()).servers(servers).build()) {
      producer.send(new ProducerRecord<>("orders", "ayu", "tea"));
      assertEquals(List.of("for tea"), read(1, "invoices"));
    }
  }
}
