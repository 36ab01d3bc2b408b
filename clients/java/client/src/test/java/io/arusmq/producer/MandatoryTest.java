package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.Filter;
import io.arusmq.Reason;
import io.arusmq.Relay;
import io.arusmq.v1.Binding;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.TopicConfig;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class MandatoryTest extends ProducerFixture {
  @BeforeEach
  void bind() {
    broker.admin().createTopic("t", 1);
    var yes = Binding.newBuilder().setTopic("t").setFilter(Filter.all().withRoute("yes").toProto());
    broker
        .admin()
        .createGroup(CreateGroupRequest.newBuilder().setName("g").addBindings(yes).build());
  }

  private static ProducerRecord<String, String> record(String value, boolean routable) {
    return new ProducerRecord<>("t", "k", value).withRoute(routable ? "yes" : "no");
  }

  /** A culprit alone at the start, scattered ones, and a run that fills whole batches. */
  private static boolean routable(int i) {
    return i % 97 != 0 && (i < 1000 || i > 1700);
  }

  @Test
  void onlyTheCulpritsFailWithBatchesInFlight() {
    List<CompletableFuture<Receipt>> futures = new ArrayList<>();
    List<String> expected = new ArrayList<>();
    try (var producer = builder().mandatory(true).compression(Compression.LZ4).build()) {
      for (int i = 0; i < 3000; i++) {
        futures.add(producer.send(record(i + "x".repeat(1000), routable(i))));
      }
    }
    for (int i = 0; i < futures.size(); i++) {
      if (routable(i)) {
        assertEquals(new Receipt("t", 0, expected.size()), futures.get(i).getNow(null));
        expected.add(i + "x".repeat(1000));
      } else {
        assertFalse(assertFails(Reason.UNROUTABLE, futures.get(i)).outcomeUnknown());
      }
    }
    try (var stubs = new Stubs(broker.address())) {
      assertEquals(expected, stubs.values("t", 0));
    }
  }

  @Test
  void recordsThatArePlacedAgainKeepTheirOwnFutures() {
    List<CompletableFuture<Receipt>> futures = new ArrayList<>();
    try (var producer = builder().mandatory(true).build();
        var stubs = new Stubs(broker.address())) {
      for (int i = 0; i < 3000; i++) {
        futures.add(producer.send(record(i + "x".repeat(500), i % 7 != 0)));
        if (i == 2000) {
          broker.admin().updateTopic("t", TopicConfig.newBuilder().setPartitions(2).build());
        }
      }
      producer.flush();
      var stored = List.of(stubs.values("t", 0), stubs.values("t", 1));
      for (int i = 0; i < futures.size(); i++) {
        if (i % 7 == 0) {
          assertFails(Reason.UNROUTABLE, futures.get(i));
        } else {
          Receipt at = futures.get(i).getNow(null);
          assertEquals(i + "x".repeat(500), stored.get(at.partition()).get((int) at.offset()));
        }
      }
    }
  }

  @Test
  void aRefusalAfterALostAnswerEndsAsUnknown() throws IOException {
    try (var relay = new Relay(broker.address());
        var producer =
            builder().servers(relay.address()).serversOnly(true).mandatory(true).build()) {
      producer.send(record("heard", true)).join();
      relay.mute();
      long before = relay.sent.get();
      var unheard = producer.send(record("x".repeat(1000), false));
      while (relay.sent.get() < before + 1000) {
        Thread.onSpinWait();
      }
      relay.leadTo(broker.address());
      assertTrue(assertFails(Reason.OUTCOME_UNKNOWN, unheard).outcomeUnknown());
      assertEquals(1, producer.send(record("next", true)).join().offset());
    }
  }
}
