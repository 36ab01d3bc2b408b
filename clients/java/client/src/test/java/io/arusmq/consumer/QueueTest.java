package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.GroupConfig;
import io.arusmq.v1.GroupMode;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class QueueTest extends QueueFixture {
  private void createQueue(Duration backoff) {
    var config = GroupConfig.newBuilder().setBackoff(Commands.duration(backoff));
    var request = CreateGroupRequest.newBuilder().setName(name).setConfig(config);
    BROKER.admin().createGroup(request.setMode(GroupMode.GROUP_MODE_QUEUE).build());
  }

  @Test
  void keysStayInOrderAndInOneHandThroughFailures() throws Exception {
    int keys = 26;
    int total = 40 * keys;
    int concurrency = 8;
    Set<String> inHand = ConcurrentHashMap.newKeySet();
    List<String> overlaps = new CopyOnWriteArrayList<>();
    Map<String, List<Long>> done = new ConcurrentHashMap<>();
    var together = new CountDownLatch(2 * concurrency);
    var most = new AtomicInteger();
    Handler<String, String> handler =
        r -> {
          if (!inHand.add(r.key())) {
            overlaps.add(r.toString());
          }
          most.accumulateAndGet(inHand.size(), Math::max);
          together.countDown();
          together.await();
          inHand.remove(r.key());
          if (r.offset() % 199 == 0 && r.attempt() == 1) {
            throw new RetryAfterException(Duration.ZERO, "not yet");
          }
          done.computeIfAbsent(r.key(), key -> new CopyOnWriteArrayList<>()).add(r.offset());
        };
    var builder = member().concurrency(concurrency).prefetch(keys / 2);
    try (Listener other = builder.start(handler)) {
      Listener listener = builder.start(handler);
      publishKeyed(
          IntStream.range(0, total)
              .mapToObj(i -> Character.toString('a' + i % keys))
              .toArray(String[]::new));
      runUntil(listener, () -> committed(0) == total || other.termination().isDone());
    }
    assertEquals(List.of(), overlaps);
    assertEquals(2 * concurrency, most.get());
    for (int k = 0; k < keys; k++) {
      var offsets = IntStream.iterate(k, i -> i < total, i -> i + keys).asLongStream();
      assertEquals(offsets.boxed().toList(), done.get(Character.toString('a' + k)));
    }
  }

  @Test
  void aKeyInBackoffHoldsUpOnlyItself() throws Exception {
    createQueue(Duration.ofHours(1));
    publishKeyed("a1", "a2", "b1", "b2");
    Handler<String, String> handler =
        r -> {
          note(r);
          if (r.value().equals("a1")) {
            throw new IllegalStateException("not yet");
          }
        };
    runUntil(member().start(handler), () -> story.contains("b2#1"));
    assertEquals(List.of("a1#1", "b1#1", "b2#1"), story);
    assertEquals(List.of(1L, 1L), List.of(backlog().getWaiting(), backlog().getBlocked()));
  }

  @Test
  void retriesRejectsDeadLettersAndRedrives() throws Exception {
    createQueue(Duration.ofMillis(1));
    publishKeyed("a-retry", "a-reject", "a-last");
    Handler<String, String> handler =
        r -> {
          story.add(r.value() + "#" + r.attempt() + (r.redriven() ? " again " + r : ""));
          if (!r.redriven() && r.value().equals("a-retry")) {
            throw new IllegalStateException("not yet");
          } else if (!r.redriven() && r.value().equals("a-reject")) {
            throw new RejectException("never");
          }
        };
    var rebalances = new Rebalances();
    var asItIs = Listener.builder(Deserializer.string(), Deserializer.string());
    asItIs.servers(BROKER.address()).group(name).topics(name).rebalanceListener(rebalances);
    runUntil(asItIs.concurrency(4).start(handler), () -> committed(0) == 3);
    assertEquals(List.of("a-retry#1", "a-retry#2", "a-retry#3", "a-reject#1", "a-last#1"), story);
    assertEquals(List.of(), rebalances.events);

    story.clear();
    assertEquals(2, BROKER.admin().redriveDeadLetters(name));
    runUntil(member().start(handler), () -> story.size() >= 2);
    assertEquals(
        List.of("a-retry#1 again " + name + "-0@0", "a-reject#1 again " + name + "-0@1"), story);
    assertEquals(0, BROKER.admin().describeGroup(name).getSummary().getLag());
  }

  @Test
  void closeGivesBackThePrefetchedAtOnceAndFinishesTheRest() throws Exception {
    publish(0, numbers(0, 5));
    Listener closing = member().prefetch(5).start(this::noteAndWait);
    await(() -> story.size() == 1 && backlog().getInFlight() == 5);
    var closed = CompletableFuture.runAsync(closing::close);
    runUntil(member().start(this::note), () -> story.size() >= 5);
    gate.countDown();
    closed.get();
    assertEquals(List.of("0#1", "1#1", "2#1", "3#1", "4#1"), story);
    assertEquals(5, committed(0));
  }

  @Test
  void interruptAtTheDeadlineUsesNoAttempt() throws Exception {
    publish(0, "stuck");
    Listener listener = member().start(this::noteAndWait);
    await(() -> story.size() == 1);
    listener.close(MOMENT);
    runUntil(member().start(this::note), () -> story.size() >= 2);
    assertEquals(List.of("stuck#1", "stuck#1"), story);
  }

  @Test
  void aSlowHandlerOutlivesItsLeaseAndHoardsNothing() throws Exception {
    Duration lease = Duration.ofMillis(900);
    publish(0, "slow", "behind");
    Handler<String, String> slowly =
        r -> {
          note(r);
          Thread.sleep(2 * lease.toMillis());
          gate.await();
        };
    try (Listener slow = member().progressTimeout(lease).prefetch(2).start(slowly)) {
      await(() -> story.size() == 1 && backlog().getInFlight() == 2);
      runUntil(member().start(this::note), () -> story.size() >= 2);
      gate.countDown();
      await(() -> committed(0) == 2 || slow.termination().isDone());
    }
    assertEquals(List.of("slow#1", "behind#1"), story);
  }

  @Test
  void theWrongModeIsRefusedClearly() {
    createQueue(Duration.ZERO);
    var stream = member().mode(Mode.STREAM);
    var refusal = assertThrows(ArusException.class, () -> stream.start(this::note));
    assertEquals(Reason.MODE_MISMATCH, refusal.reason());

    var builder = Consumer.builder(Deserializer.string(), Deserializer.string());
    try (var consumer = builder.servers(BROKER.address()).group(name).build()) {
      refusal = assertThrows(ArusException.class, () -> consumer.subscribe(List.of(name)));
      assertEquals(Reason.MODE_MISMATCH, refusal.reason());
      assertTrue(refusal.getMessage().contains("use a Listener"), refusal.getMessage());
    }
  }

  @Test
  void settingsAreBounded() {
    assertThrows(IllegalArgumentException.class, () -> member().concurrency(10_001));
    assertThrows(IllegalArgumentException.class, () -> member().prefetch(0));
  }
}
