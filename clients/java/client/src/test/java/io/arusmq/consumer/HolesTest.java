package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.Position;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Every way of reading, on a topic with records at the offsets 2, 5 and 6 that ends at 9. */
class HolesTest extends CompactedFixture {
  private final List<Gap> gaps = new CopyOnWriteArrayList<>();

  @BeforeEach
  void makeHoles() {
    createWithHoles();
  }

  @AfterEach
  void noHoleIsAGap() {
    assertEquals(List.of(), gaps);
  }

  private static List<Long> offsets(List<ConsumerRecord<String, String>> records) {
    return records.stream().map(ConsumerRecord::offset).toList();
  }

  private Consumer<String, String> subscribed() {
    var consumer =
        Consumer.builder(TEXT, TEXT).servers(BROKER.address()).group(name).onGap(gaps::add).build();
    consumer.subscribe(List.of(name));
    return consumer;
  }

  private void pollToEnd(Consumer<String, String> consumer) throws InterruptedException {
    await(
        () -> {
          assertTrue(consumer.poll(MOMENT).isEmpty());
          return consumer.position(first) == 9;
        });
  }

  private long lag() {
    return BROKER.admin().describeGroup(name).getSummary().getLag();
  }

  @Test
  void aReaderStartsInAHoleAndResumesAfterTrailingOnes() {
    var builder = Reader.builder(TEXT, TEXT).servers(BROKER.address()).topics(name);
    try (var reader = builder.from(Position.atOffset(3)).onGap(gaps::add).open()) {
      assertEquals(List.of(5L, 6L), offsets(take(reader::poll, 2)));
      BROKER.kill();
      BROKER.start();
      put(0, "d=9");
      assertEquals(List.of(9L), offsets(take(reader::poll, 1)));
    }
  }

  @ParameterizedTest
  @EnumSource(Mode.class)
  void aListenerRetriesAndCommitsAcrossHoles(Mode mode) throws Exception {
    List<String> story = new CopyOnWriteArrayList<>();
    Handler<String, String> handler =
        r -> {
          story.add(r.offset() + "#" + r.attempt());
          if (r.offset() == 5 && r.attempt() == 1) {
            throw new RetryAfterException(Duration.ZERO, "not yet");
          }
        };
    var builder = Listener.builder(TEXT, TEXT).servers(BROKER.address()).group(name).topics(name);
    runUntil(builder.mode(mode).onGap(gaps::add).start(handler), () -> committed(0) == 9);
    assertEquals(List.of("2#1", "5#1", "5#2", "6#1"), story.stream().sorted().toList());
    assertEquals(0, lag());
  }

  @Test
  void aPollPassesHolesAndCommitsNoRecordUnasked() throws InterruptedException {
    try (var consumer = subscribed()) {
      var records = take(consumer::poll, 3);
      assertEquals(List.of(2L, 5L, 6L), offsets(records));
      pollToEnd(consumer);
      assertTrue(committed(0) <= 2, "the record at offset 2 was committed");
      assertEquals(3, lag());
      consumer.commitSync(records.get(0));
      assertTrue(committed(0) <= 5, "the record at offset 5 was committed");
      consumer.commitSync();
      assertEquals(9, committed(0));
      assertEquals(0, lag());
    }
  }

  @Test
  void aConsumerSeeksIntoHoles() throws InterruptedException {
    try (var consumer = subscribed()) {
      take(consumer::poll, 3);
      consumer.seek(first, 3);
      assertEquals(3, consumer.position(first));
      assertEquals(List.of(5L, 6L), offsets(take(consumer::poll, 2)));

      consumer.seek(first, 7);
      pollToEnd(consumer);
      await(() -> committed(0) == 9);
      put(0, "d=9");
      assertEquals(List.of(9L), offsets(take(consumer::poll, 1)));
    }
  }
}
