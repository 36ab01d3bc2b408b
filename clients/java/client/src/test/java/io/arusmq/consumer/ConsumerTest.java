package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.TopicPartition;
import io.arusmq.v1.GroupPartitionStatus;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class ConsumerTest extends BrokerFixture {
  private Consumer.Builder<String, String> builder() {
    return Consumer.builder(Deserializer.string(), BrokerFixture::picky)
        .servers(BROKER.address())
        .group(name);
  }

  private Consumer<String, String> subscribed(Consumer.Builder<String, String> builder) {
    Consumer<String, String> consumer = builder.build();
    consumer.subscribe(List.of(name));
    return consumer;
  }

  @Test
  void commitsOnlyWhatPollsReturnedAndResumes() throws Exception {
    createTopic(1);
    publish(0, numbers(0, 10));
    try (var consumer = subscribed(builder().maxPollRecords(3))) {
      consumer.commitSync(take(consumer::poll, 3).get(0));
      assertEquals(1, committed(0));
      consumer.commitSync(Map.of(first, 2L));
      assertEquals(2, committed(0));
      assertThrows(ArusException.class, () -> consumer.commitSync(Map.of(first, 4L)));
      consumer.commitSync();
      assertEquals(3, committed(0));
      take(consumer::poll, 3);
      consumer.commitAsync().get();
      take(consumer::poll, 3);
    }
    try (var consumer = subscribed(builder())) {
      assertEquals(List.of(numbers(6, 10)), values(consumer::poll, 4));
    }
  }

  @Test
  void autoCommitCoversOnlyEarlierPolls() {
    createTopic(1);
    publish(0, numbers(0, 6));
    try (var consumer = subscribed(builder().autoCommit(true).maxPollRecords(2))) {
      take(consumer::poll, 4);
    }
    assertEquals(2, committed(0));
  }

  @Test
  void seeksPausesAndResumes() {
    createTopic(2);
    publish(0, "a", "b", "c");
    try (var consumer = subscribed(builder())) {
      take(consumer::poll, 3);
      assertEquals(3, consumer.position(first));
      consumer.seek(first, 1);
      assertEquals(1, consumer.position(first));
      consumer.commitSync();
      assertEquals(1, committed(0));
      consumer.pause(List.of(first));
      assertEquals(Set.of(first), consumer.paused());
      publish(1, "other");
      assertEquals(List.of("other"), values(consumer::poll, 1));
      consumer.resume(List.of(first));
      assertEquals(List.of("b", "c"), values(consumer::poll, 2));
      var beyond = assertThrows(ArusException.class, () -> consumer.seek(first, 99));
      assertEquals(Reason.OFFSET_OUT_OF_RANGE, beyond.reason());
      consumer.seek(second, Position.earliest());
      assertEquals(List.of("other"), values(consumer::poll, 1));
    }
  }

  @Test
  void wakeupEndsOnePoll() throws Exception {
    createTopic(1);
    try (var consumer = subscribed(builder())) {
      Thread poller = Thread.currentThread();
      var waker =
          CompletableFuture.runAsync(
              () -> {
                while (poller.getState() != Thread.State.TIMED_WAITING) {
                  Thread.onSpinWait();
                }
                consumer.wakeup();
              });
      assertThrows(WakeupException.class, () -> consumer.poll(Duration.ofDays(1)));
      waker.get();
      publish(0, "a");
      assertEquals(List.of("a"), values(consumer::poll, 1));
    }
  }

  @Test
  void commitsInsideARevocation() throws Exception {
    createTopic(2);
    publish(0, "a");
    publish(1, "b");
    try (var one = builder().build();
        var two = builder().build()) {
      var rebalances =
          new Rebalances() {
            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
              super.onPartitionsRevoked(partitions);
              one.commitSync();
            }
          };
      one.subscribe(List.of(name), rebalances);
      take(one::poll, 2);
      two.subscribe(List.of(name));
      await(
          () -> {
            assertTrue(one.poll(MOMENT).isEmpty() && two.poll(MOMENT).isEmpty());
            return two.assignment().contains(first) || two.assignment().contains(second);
          });
      assertEquals(List.of("assigned", "assigned", "revoked"), rebalances.events);
      publish(two.assignment().contains(first) ? 0 : 1, "c");
      assertEquals(List.of("c"), values(two::poll, 1));
    }
  }

  @Test
  void commitFailsAfterAnEviction() throws Exception {
    createTopic(1);
    publish(0, "a");
    var rebalances = new Rebalances();
    try (var consumer = builder().progressTimeout(Duration.ofSeconds(1)).build()) {
      consumer.subscribe(List.of(name), rebalances);
      take(consumer::poll, 1);
      assertEquals(List.of("a"), values(consumer::poll, 1));
      assertEquals(List.of("assigned", "lost", "assigned"), rebalances.events);
      assertEquals(
          Reason.STALE_EPOCH, assertThrows(ArusException.class, consumer::commitSync).reason());
      consumer.commitSync();
      assertEquals(1, committed(0));
    }
  }

  @Test
  void badRecordWaitsUntilItIsFailed() {
    createTopic(1);
    publish(0, "a", "bad", "b");
    try (var consumer = subscribed(builder())) {
      assertEquals(List.of("a"), values(consumer::poll, 1));
      assertThrows(DeserializationException.class, () -> consumer.poll(PATIENCE));
      var bad = assertThrows(DeserializationException.class, () -> consumer.poll(PATIENCE));
      consumer.fail(bad.record(), new RejectException("unreadable"));
      assertEquals(List.of("b"), values(consumer::poll, 1));
      consumer.commitSync();
      assertEquals(3, committed(0));
      assertEquals(1, BROKER.admin().listDeadLetters(name).count());
    }
  }

  @Test
  void redrivenRecordIsCommittedByItsOwnOffset() {
    createTopic(1);
    publish(0, "a", "b", "c");
    try (var consumer = subscribed(builder())) {
      var records = take(consumer::poll, 3);
      consumer.fail(records.get(1), new RejectException("later"));
      consumer.commitSync(records.get(2));
      assertEquals(List.of("c"), values(consumer::poll, 1));
      BROKER.admin().redriveDeadLetters(name);
      var again = take(consumer::poll, 1).get(0);
      assertTrue(again.redriven());
      consumer.commitSync(Map.of(first, again.offset() + 1));
    }
    try (var consumer = subscribed(builder())) {
      assertEquals(List.of("c"), values(consumer::poll, 1));
    }
    var partitions = BROKER.admin().describeGroup(name).getPartitionsList();
    assertEquals(1, partitions.stream().mapToLong(GroupPartitionStatus::getLag).sum());
  }

  @Test
  void redrivenRecordsWaitForOneAnotherAndIgnoreSeeks() {
    createTopic(1);
    publish(0, "a", "b");
    try (var consumer = subscribed(builder().maxPollRecords(1))) {
      consumer.fail(take(consumer::poll, 1).get(0), new RejectException("later"));
      consumer.fail(take(consumer::poll, 1).get(0), new RejectException("later"));
      assertEquals(2, consumer.position(first));
      BROKER.admin().redriveDeadLetters(name);
      var redriven = take(consumer::poll, 1).get(0);
      consumer.assignment().forEach(partition -> consumer.seek(partition, Position.latest()));
      publish(0, "c");
      assertEquals(List.of("c"), values(consumer::poll, 1));
      consumer.commitSync(redriven);
      assertEquals(List.of("b"), values(consumer::poll, 1));
    }
  }

  @Test
  void commitsTheRestOfAMapThatNamesALostPartition() {
    createTopic(1);
    publish(0, "a");
    try (var consumer = subscribed(builder())) {
      take(consumer::poll, 1);
      var offsets = Map.of(first, 1L, second, 5L);
      var failure = assertThrows(ArusException.class, () -> consumer.commitSync(offsets));
      assertEquals(Reason.STALE_EPOCH, failure.reason());
      assertEquals(1, committed(0));
    }
  }

  @Test
  void commitsAfterARestart() {
    createTopic(1);
    publish(0, "a", "b");
    try (var consumer = subscribed(builder().maxPollRecords(1))) {
      take(consumer::poll, 1);
      BROKER.kill();
      BROKER.start();
      consumer.commitSync();
      assertEquals(1, committed(0));
      assertEquals(List.of("b"), values(consumer::poll, 1));
    }
  }

  @Test
  void takesKafkasProperties() {
    createTopic(1);
    publish(0, "old");
    Properties properties = BROKER.properties();
    properties.put("group.id", name);
    assertThrows(IllegalArgumentException.class, () -> Consumer.create(properties));
    properties.put("key.deserializer", "org.apache.kafka.common.serialization.StringDeserializer");
    properties.put("value.deserializer", properties.get("key.deserializer"));
    properties.put("max.poll.records", 1);
    properties.put("auto.offset.reset", "none");
    assertThrows(IllegalArgumentException.class, () -> Consumer.create(properties));
    properties.put("auto.offset.reset", "latest");
    try (Consumer<String, String> consumer = Consumer.create(properties)) {
      consumer.subscribe(List.of(name));
      publish(0, "new", "newer");
      assertEquals(List.of("new"), values(consumer::poll, 1));
    }
    assertEquals(1, committed(0));
  }
}
