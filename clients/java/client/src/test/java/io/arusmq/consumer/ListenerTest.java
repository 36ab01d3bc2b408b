package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.GroupConfig;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.Test;

class ListenerTest extends BrokerFixture {
  private final List<String> seen = new CopyOnWriteArrayList<>();

  private Listener.Builder<String, String> listener() {
    return Listener.builder(Deserializer.string(), BrokerFixture::picky)
        .servers(BROKER.address())
        .group(name)
        .topics(name);
  }

  private void note(ConsumerRecord<String, String> record) {
    seen.add(String.valueOf(record.value()));
  }

  @Test
  void commitsAndResumes() throws Exception {
    createTopic(1);
    publish(0, "a", "b");
    runUntil(listener().start(this::note), () -> seen.size() == 2);
    assertEquals(2, committed(0));
    publish(0, "c");
    runUntil(listener().start(this::note), () -> seen.size() >= 3);
    assertEquals(List.of("a", "b", "c"), seen);
  }

  @Test
  void retriesThenDeadLettersThenRedrives() throws Exception {
    createTopic(1);
    publish(0, "ok", "retry", "reject", "last");
    Handler<String, String> handler =
        r -> {
          seen.add(r.value() + (r.redriven() ? " again " + r : " " + r.attempt()));
          if (!r.redriven() && "retry".equals(r.value())) {
            throw new RetryAfterException(Duration.ofMillis(1), "not yet");
          } else if (!r.redriven() && "reject".equals(r.value())) {
            throw new RejectException("never \ud800");
          }
        };
    runUntil(listener().start(handler), () -> seen.contains("last 1"));
    assertEquals(List.of("ok 1", "retry 1", "retry 2", "retry 3", "reject 1", "last 1"), seen);
    seen.clear();
    assertEquals(2, BROKER.admin().redriveDeadLetters(name));
    runUntil(listener().start(handler), () -> seen.size() >= 2);
    assertEquals(List.of("retry again " + name + "-0@1", "reject again " + name + "-0@2"), seen);
  }

  @Test
  void keepsALongDelayAndRefusesAZeroTimeout() throws Exception {
    createTopic(1);
    publish(0, "later");
    Handler<String, String> handler =
        r -> {
          seen.add(r.value());
          throw new RetryAfterException(Duration.ofDays(2), "not yet");
        };
    runUntil(listener().mode(Mode.QUEUE).start(handler), () -> !seen.isEmpty());
    var blocker = BROKER.admin().describeGroup(name).getPartitions(0).getBlocker();
    assertEquals(48, Math.round(blocker.getRetryIn().getSeconds() / 3600.0));
    assertThrows(IllegalArgumentException.class, () -> listener().sessionTimeout(Duration.ZERO));
  }

  @Test
  void deadLettersWhatCannotBeDeserialized() throws Exception {
    createTopic(1);
    var once = GroupConfig.newBuilder().setMaxAttempts(1);
    BROKER
        .admin()
        .createGroup(CreateGroupRequest.newBuilder().setName(name).setConfig(once).build());
    publish(0, "bad", "good");
    runUntil(listener().start(this::note), () -> seen.contains("good"));
    var errors = BROKER.admin().listDeadLetters(name).map(letter -> letter.getError()).toList();
    assertEquals(List.of("java.io.IOException: not a value of " + name), errors);
  }

  @Test
  void slowHandlerOutlivesTheSessionTimeoutAndHoldsUpNoOtherPartition() throws Exception {
    createTopic(2);
    publish(0, "slow");
    publish(1, "quick");
    var rebalances = new Rebalances();
    Handler<String, String> handler =
        r -> {
          if (r.partition() == 0) {
            await(() -> seen.contains("quick"));
            Thread.sleep(2500);
          }
          note(r);
        };
    var builder = listener().sessionTimeout(Duration.ofSeconds(1)).rebalanceListener(rebalances);
    runUntil(builder.start(handler), () -> seen.size() >= 2);
    assertEquals(List.of("quick", "slow"), seen);
    assertEquals(List.of("assigned", "assigned", "revoked", "revoked"), rebalances.events);
  }

  @Test
  void interruptAtTheDeadlineUsesNoAttempt() throws Exception {
    createTopic(1);
    publish(0, "a", "stuck");
    Listener listener =
        listener()
            .start(
                r -> {
                  note(r);
                  if (r.offset() == 1) {
                    new CountDownLatch(1).await();
                  }
                });
    await(() -> seen.size() == 2 && committed(0) == 1);
    listener.close(MOMENT);
    runUntil(listener().start(r -> seen.add(r.value() + " " + r.attempt())), () -> seen.size() > 2);
    assertEquals(List.of("a", "stuck", "stuck 1"), seen);
  }

  @Test
  void skipsNothingAcrossARestartAndACrash() throws Exception {
    createTopic(1);
    publish(0, numbers(0, 300));
    Listener listener =
        listener()
            .start(
                r -> {
                  note(r);
                  Thread.sleep(2);
                });
    await(() -> seen.size() > 20);
    BROKER.stop();
    BROKER.start();
    publish(0, numbers(300, 600));
    await(() -> seen.contains("320"));
    BROKER.kill();
    BROKER.start();
    runUntil(listener, () -> committed(0) == 600);
    assertEquals(List.of(numbers(0, 600)), seen.stream().distinct().toList());
  }

  @Test
  void endsWhenAnotherTakesItsMemberId() throws Exception {
    createTopic(1);
    try (Listener old = listener().memberId("m").start(this::note)) {
      runUntil(listener().memberId("m").start(this::note), () -> old.termination().isDone());
      var failure = assertThrows(ExecutionException.class, () -> old.termination().get());
      assertTrue(
          failure.getCause() instanceof ArusException e && e.reason() == Reason.MEMBER_REPLACED);
    }
  }

  @Test
  void failsAtOnceWithNoTopicOrNoBroker() {
    var unknown = assertThrows(ArusException.class, () -> listener().start(this::note));
    assertEquals(Reason.TOPIC_NOT_FOUND, unknown.reason());
    var builder = listener().requestTimeout(Duration.ofHours(1));
    BROKER.stop();
    try {
      var down = assertThrows(ArusException.class, () -> builder.start(this::note));
      assertTrue(down.getMessage().contains("cannot reach a broker"), down.getMessage());
    } finally {
      BROKER.start();
    }
  }
}
