package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.v1.Binding;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.GroupMode;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.Test;

class ExpiryTest extends QueueFixture {
  private static Producer<String, String> producer() {
    return Producer.builder(Serializer.string(), Serializer.string())
        .servers(BROKER.address())
        .build();
  }

  private ProducerRecord<String, String> job(String value) {
    return new ProducerRecord<>(name, value);
  }

  @Test
  void aRecordExpiresAndAnUrgentOneGoesFirst() throws Exception {
    String urgent = name + "-urgent";
    var admin = BROKER.admin();
    admin.createTopic(urgent, 1);
    admin.createGroup(
        CreateGroupRequest.newBuilder()
            .setName(name)
            .setMode(GroupMode.GROUP_MODE_QUEUE)
            .addBindings(Binding.newBuilder().setTopic(name))
            .addBindings(Binding.newBuilder().setTopic(urgent).setPriority(1))
            .build());
    try (var producer = producer()) {
      producer.send(job("stale").withTtl(Duration.ofNanos(1))).get();
      producer.send(job("fresh").withTtl(Duration.ofMillis(1)).withTtl(Duration.ofHours(1))).get();
      producer.send(new ProducerRecord<>(urgent, "urgent")).get();
    }
    await(() -> admin.describeGroup(name).getSummary().getDeadLetters() == 1);
    assertEquals(
        List.of("expired after its time to live of 1ms"),
        admin.listDeadLetters(name).map(letter -> letter.getError()).toList());
    runUntil(member().topics(name, urgent).prefetch(1).start(this::note), () -> story.size() == 2);
    assertEquals(List.of("urgent#1", "fresh#1"), story);
  }

  @Test
  void aBadTimeToLiveIsRefusedBeforeItIsSent() {
    for (Duration ttl : List.of(Duration.ZERO, Duration.ofMillis(-1), Duration.ofDays(3651))) {
      assertThrows(IllegalArgumentException.class, () -> job("v").withTtl(ttl));
    }
    try (var producer = producer()) {
      var sent = producer.send(job("v").withHeader(new Header("arus-ttl-ms", "1h")));
      var failure = assertThrows(ExecutionException.class, sent::get);
      assertEquals(Reason.INVALID_REQUEST, ((ArusException) failure.getCause()).reason());
    }
  }
}
