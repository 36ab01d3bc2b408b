package io.arusmq.consumer;

import static io.arusmq.v1.Command.KindCase.ACK;
import static io.arusmq.v1.Command.KindCase.COMMIT;
import static io.arusmq.v1.Command.KindCase.FAIL;
import static io.arusmq.v1.Command.KindCase.LEAVE;
import static io.arusmq.v1.Command.KindCase.RELEASE;
import static io.arusmq.v1.Command.KindCase.SEEK;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.Deserializer;
import io.arusmq.consumer.Meddler.Mishap;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** A retryable error in reply to a command, or in a stall, never reaches the user. */
class PassingErrorsTest extends BrokerFixture {
  private static final Deserializer<String> TEXT = Deserializer.string();

  private Meddler meddler;

  @BeforeEach
  void meddle() throws IOException {
    meddler = new Meddler(BROKER.address());
  }

  @AfterEach
  void everyMishapHappened() {
    meddler.close();
    assertTrue(meddler.allHappened());
  }

  /** Its session timeout is one that no test outlasts, so only a Leave removes it. */
  private <B extends MemberBuilder<B>> B member(B builder) {
    return builder.servers(meddler.address()).group(name).sessionTimeout(Duration.ofHours(1));
  }

  private void assertLeftAt(long offset) {
    assertEquals(offset, committed(0));
    assertEquals(List.of(), BROKER.admin().describeGroup(name).getMembersList());
  }

  @ParameterizedTest
  @EnumSource
  void aListenerCommitsFailsAndLeaves(Mishap mishap) throws InterruptedException {
    createTopic(1);
    List.of(COMMIT, FAIL, LEAVE).forEach(kind -> meddler.plan(kind, mishap));
    List<String> story = new CopyOnWriteArrayList<>();
    Handler<String, String> handler =
        record -> {
          story.add(record.value() + "#" + record.attempt());
          if (record.value().equals("b") && record.attempt() == 1) {
            throw new RetryAfterException(Duration.ZERO, "not yet");
          }
        };
    try (var listener = member(Listener.builder(TEXT, TEXT)).topics(name).start(handler)) {
      publish(0, "a", "b", "c");
      await(() -> story.size() >= 4 || listener.termination().isDone());
    }
    assertEquals(List.of("a#1", "b#1", "b#2", "c#1"), story);
    assertLeftAt(3);
  }

  @ParameterizedTest
  @EnumSource
  void aQueueMemberAcksFailsAndLeaves(Mishap mishap) throws InterruptedException {
    createTopic(1);
    List<String> story = new CopyOnWriteArrayList<>();
    Handler<String, String> handler =
        record -> {
          story.add(record.value() + "#" + record.attempt());
          if (record.value().equals("b") && record.attempt() == 1) {
            throw new RetryAfterException(Duration.ZERO, "not yet");
          }
        };
    var builder = member(Listener.builder(TEXT, TEXT)).topics(name).mode(Mode.QUEUE);
    try (var listener = builder.start(handler)) {
      meddler.plan(ACK, mishap);
      publish(0, "a");
      await(() -> committed(0) == 1 || listener.termination().isDone());
      meddler.plan(FAIL, mishap);
      publish(0, "b");
      await(() -> committed(0) == 2 || listener.termination().isDone());
      meddler.plan(LEAVE, mishap);
    }
    assertEquals(List.of("a#1", "b#1", "b#2"), story);
    assertLeftAt(2);
  }

  @ParameterizedTest
  @EnumSource
  void aConsumerCommitsFailsSeeksAndLeaves(Mishap mishap) {
    createTopic(1);
    publish(0, "a", "b", "c");
    List.of(COMMIT, FAIL, SEEK, LEAVE).forEach(kind -> meddler.plan(kind, mishap));
    try (var consumer = member(Consumer.builder(TEXT, TEXT)).build()) {
      consumer.subscribe(List.of(name));
      var records = take(consumer::poll, 3);
      consumer.commitSync(records.get(0));
      assertEquals(1, committed(0));

      consumer.fail(records.get(1), new RetryAfterException(Duration.ZERO, "not yet"));
      var again = take(consumer::poll, 2).get(0);
      assertEquals("b#2", again.value() + "#" + again.attempt());

      consumer.seek(first, 0);
      assertEquals(List.of("a", "b", "c"), values(consumer::poll, 3));
      consumer.commitSync();
    }
    assertLeftAt(3);
  }

  @ParameterizedTest
  @EnumSource
  void aRevokedPartitionIsReleased(Mishap mishap) throws InterruptedException {
    createTopic(2);
    meddler.plan(RELEASE, mishap);
    Rebalances giver = new Rebalances();
    Rebalances taker = new Rebalances();
    var builder = member(Listener.builder(TEXT, TEXT)).topics(name);
    try (var giving = builder.rebalanceListener(giver).start(record -> {});
        var taking = builder.rebalanceListener(taker).start(record -> {})) {
      await(() -> !taker.events.isEmpty() && meddler.allHappened());
      await(() -> giver.events.size() >= 3);
      assertEquals(List.of("assigned"), taker.events);
      assertEquals(
          List.of("assigned", "assigned", "revoked"), giver.events.stream().sorted().toList());
      assertTrue(!giving.termination().isDone() && !taking.termination().isDone());
    }
  }
}
