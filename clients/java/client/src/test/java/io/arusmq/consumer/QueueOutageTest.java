package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import io.arusmq.Relay;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** A queue's member whose stream breaks. */
class QueueOutageTest extends QueueFixture {
  /** Waits at the gate, and then fails the first attempt at "fails". */
  private void gated(ConsumerRecord<String, String> record) throws InterruptedException {
    noteAndWait(record);
    if (record.value().equals("fails") && record.attempt() == 1) {
      throw new RetryAfterException(Duration.ZERO, "not yet");
    }
  }

  /** Returns a member that runs "fails" and "ok", and has prefetched "waits". */
  private Listener holdingThree(String server) throws InterruptedException {
    publish(0, "fails", "ok", "waits");
    Listener listener = member().servers(server).concurrency(2).prefetch(3).start(this::gated);
    await(() -> story.size() == 2 && backlog().getInFlight() == 3);
    return listener;
  }

  private void assertEachRanOnce(Listener listener) throws Exception {
    runUntil(listener, () -> committed(0) == 3);
    assertEquals(List.of("fails#1", "fails#2", "ok#1", "waits#1"), sortedStory());
  }

  @Test
  void outcomesThatFindNoStreamGoOnTheNext() throws Exception {
    try (var relay = new Relay(BROKER.address())) {
      Listener listener = holdingThree(relay.address());
      relay.hang(BROKER.address());
      await(() -> relay.connections.get() > 1);
      gate.countDown();
      relay.leadTo(BROKER.address());
      assertEachRanOnce(listener);
    }
  }

  @Test
  void aFailureWhoseReplyIsLostIsCountedOnce() throws Exception {
    try (var relay = new Relay(BROKER.address())) {
      Listener listener = holdingThree(relay.address());
      relay.mute();
      gate.countDown();
      await(() -> story.size() == 3 && failuresOfTheFirst() == 1);
      relay.leadTo(BROKER.address());
      assertEachRanOnce(listener);
    }
  }

  private int failuresOfTheFirst() {
    return BROKER.admin().describeGroup(name).getPartitionsList().stream()
        .mapToInt(partition -> partition.getBlocker().getFailures())
        .sum();
  }

  @Test
  void runningHandlersKeepTheirRecordsThroughACrash() throws Exception {
    Listener listener = holdingThree(BROKER.address());
    BROKER.kill();
    BROKER.start();
    await(() -> backlog().getInFlight() == 3);
    gate.countDown();
    assertEachRanOnce(listener);
  }

  @Test
  void aDrainTakesThePrefetchedBackAndWaitsForTheRest() throws Exception {
    Listener listener = holdingThree(BROKER.address());
    var stopped = CompletableFuture.runAsync(BROKER::stop);
    await(() -> backlog().getInFlight() == 2);
    assertFalse(stopped.isDone());
    gate.countDown();
    stopped.get();
    assertEquals(2, story.size());
    BROKER.start();
    assertEachRanOnce(listener);
  }

  @Test
  void aLostHandlerIsInterruptedAndNothingRunsBesideIt() throws Exception {
    publish(0, "lost", "other");
    var released = new CompletableFuture<Void>();
    Handler<String, String> handler =
        r -> {
          if (released.isDone()) {
            note(r);
            return;
          }
          try {
            noteAndWait(r);
          } catch (InterruptedException e) {
            story.add("interrupted");
            released.join();
            throw e;
          }
        };
    try (var relay = new Relay(BROKER.address())) {
      var builder = member().servers(relay.address()).sessionTimeout(Duration.ofSeconds(1));
      Listener listener = builder.concurrency(3).start(handler);
      await(() -> story.size() == 2);
      relay.close();
      await(() -> story.size() == 4);
      relay.leadTo(BROKER.address());
      publish(0, "new");
      await(() -> connected() && backlog().getInFlight() > 0);
      assertEquals(List.of("interrupted", "interrupted", "lost#1", "other#1"), sortedStory());
      story.clear();
      released.complete(null);
      runUntil(listener, () -> committed(0) == 3);
    }
    assertEquals(List.of("lost#1", "new#1", "other#1"), sortedStory());
  }

  private boolean connected() {
    return BROKER.admin().describeGroup(name).getMembersList().stream()
        .anyMatch(member -> member.getConnected());
  }
}
