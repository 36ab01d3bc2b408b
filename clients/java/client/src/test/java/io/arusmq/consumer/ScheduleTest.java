package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.Receipt;
import io.arusmq.v1.ListScheduledRecordsRequest;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.Test;

class ScheduleTest extends QueueFixture {
  private static Producer<String, String> producer() {
    return Producer.builder(Serializer.string(), Serializer.string())
        .servers(BROKER.address())
        .build();
  }

  private ProducerRecord<String, String> job(String value) {
    return new ProducerRecord<>(name, value);
  }

  @Test
  void aRecordComesWhenItIsDueAndAnotherIsCancelled() throws Exception {
    Instant tomorrow = Instant.now().plus(Duration.ofDays(1)).truncatedTo(ChronoUnit.SECONDS);
    Duration delay = Duration.ofMillis(300);
    Receipt later;
    long sent;
    try (var producer = producer()) {
      later = producer.send(job("later").withDelay(delay).withDeliverAt(tomorrow)).get();
      sent = System.nanoTime();
      producer.send(job("soon").withDelay(delay)).get();
    }
    runUntil(member().topics(name).start(this::note), () -> !story.isEmpty());
    assertTrue(System.nanoTime() - sent >= delay.toNanos());
    assertEquals(List.of("soon#1"), story);

    var admin = BROKER.admin();
    var request = ListScheduledRecordsRequest.newBuilder().setTopic(name).build();
    assertEquals(
        List.of(tomorrow.getEpochSecond()),
        admin.listScheduledRecords(request).map(r -> r.getDueTime().getSeconds()).toList());
    assertTrue(admin.cancelScheduled(later.topic(), later.partition(), later.offset()));
    assertFalse(admin.cancelScheduled(later.topic(), later.partition(), later.offset()));
  }

  @Test
  void aBadScheduleIsRefusedBeforeItIsSent() {
    assertThrows(IllegalArgumentException.class, () -> job("v").withDelay(Duration.ofDays(367)));
    assertThrows(IllegalArgumentException.class, () -> job("v").withDeliverAt(Instant.MAX));
    try (var producer = producer()) {
      for (var record :
          List.of(
              job("v").withHeader(new Header("arus-delay-ms", "1h")),
              job("v").withHeader(new Header("arus-deliver-at-ms", "9000000000000000")),
              job("v").withDelay(Duration.ZERO).withHeader(new Header("arus-delay-ms", "1")))) {
        var failure = assertThrows(ExecutionException.class, producer.send(record)::get);
        assertEquals(Reason.INVALID_REQUEST, ((ArusException) failure.getCause()).reason());
      }
    }
  }
}
