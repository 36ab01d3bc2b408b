package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.Relay;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** The producer with a broker that goes away. */
class ProducerOutageTest extends ProducerFixture {
  private static ProducerRecord<String, String> record(String value) {
    return new ProducerRecord<>("t", value);
  }

  @Test
  void restartsLoseRepeatAndReorderNothing() {
    int partitions = 3;
    int total = 120_000;
    broker.admin().createTopic("t", partitions);
    List<CompletableFuture<Receipt>> futures = new ArrayList<>();
    try (var producer = builder().bufferBytes(1 << 20).build()) {
      for (int i = 0; i < total; i++) {
        futures.add(producer.send(record("" + i).withPartition(i % partitions)));
        if (i == 30_000 || i == 60_000) {
          broker.kill();
          broker.start();
        } else if (i == 90_000) {
          broker.stop();
          broker.start();
        }
        // No future completes before an earlier one of its partition.
        if (i >= 3000 && futures.get(i - 3000 + partitions).isDone()) {
          assertTrue(futures.get(i - 3000).isDone());
        }
      }
    }
    for (int i = 0; i < total; i++) {
      assertEquals(new Receipt("t", i % partitions, i / partitions), futures.get(i).getNow(null));
    }
    try (var stubs = new Stubs(broker.address())) {
      for (int p = 0; p < partitions; p++) {
        var sent = IntStream.iterate(p, i -> i < total, i -> i + partitions);
        assertEquals(sent.mapToObj(String::valueOf).toList(), stubs.values("t", p));
      }
    }
  }

  @Test
  void aLostAnswerIsAskedForAgainOrLeftInDoubt() throws IOException {
    broker.admin().createTopic("t", 2);
    try (var relay = new Relay(broker.address());
        var patient = builder().servers(relay.address()).build();
        var hasty = builder().servers(relay.address()).build();
        var stubs = new Stubs(broker.address())) {
      patient.send(record("heard").withPartition(0)).join();
      hasty.send(record("heard").withPartition(1)).join();
      relay.mute();
      var repeated = patient.send(record("unheard").withPartition(0));
      var dropped = hasty.send(record("unheard").withPartition(1));
      while (stubs.values("t", 0).size() + stubs.values("t", 1).size() < 4) {
        Thread.onSpinWait();
      }

      hasty.close(Duration.ZERO);
      assertTrue(assertFails(Reason.CLOSED, dropped).outcomeUnknown());
      assertEquals(new Receipt("t", 0, 1), repeated.join());
      assertEquals(List.of("heard", "unheard"), stubs.values("t", 0));
    }
  }

  @Test
  void closeGivesUpAtItsDeadline() {
    broker.admin().createTopic("t", 1);
    var producer = builder().bufferBytes(1).build();
    producer.send(record("stored")).join();
    broker.stop();
    var buffered = producer.send(record("buffered"));
    var blocked = CompletableFuture.supplyAsync(() -> producer.send(record("blocked")).join());

    producer.close(Duration.ofMillis(200));
    assertTrue(buffered.isDone());
    assertFails(Reason.CLOSED, buffered);
    assertFalse(assertFails(Reason.CLOSED, blocked).outcomeUnknown());
    producer.close();
  }

  @Test
  void recordsTimeOutAndTheProducerGoesOn() {
    broker.admin().createTopic("t", 1);
    Duration patience = Duration.ofSeconds(2);
    try (var producer = builder().deliveryTimeout(patience).maxBlock(patience).build()) {
      producer.send(record("before")).join();
      broker.stop();
      var late = producer.send(record("late"));
      var unknownTopic = producer.send(new ProducerRecord<>("other", "v"));
      assertFalse(assertFails(Reason.UNAVAILABLE, unknownTopic).outcomeUnknown());
      assertContains(broker.address(), assertFails(Reason.DELIVERY_TIMEOUT, late).getMessage());

      broker.start();
      while (producer.send(record("after")).handle((r, e) -> e != null).join()) {
        // Backing off may take as long as this producer's short delivery timeout.
      }
    }
    try (var stubs = new Stubs(broker.address())) {
      assertEquals(List.of("before", "after"), stubs.values("t", 0).stream().distinct().toList());
    }
  }

  @Test
  void buildSaysThatNoBrokerAnswers() {
    broker.stop();
    var failure = assertThrows(ArusException.class, builder()::build);
    assertContains("cannot reach a broker at " + broker.address(), failure.getMessage());
  }

  @Test
  void withNoBrokerTheHeapStaysAtTheBound() throws IOException, InterruptedException {
    broker.admin().createTopic("t", 12);
    List<String> sizes = List.of("0", "100", "10000");
    String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
    List<String> command = new ArrayList<>(List.of(java, "-Xmx96m", "-XX:+UseSerialGC"));
    command.addAll(List.of("-XX:MarkSweepDeadRatio=0")); // or the collector leaves garbage behind
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), Flood.class.getName()));
    command.add(broker.address());
    command.addAll(sizes);
    Process flood =
        new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    try (var out = flood.inputReader()) {
      assertEquals("ready", out.readLine());
      broker.stop();
      flood.getOutputStream().close();
      for (String size : sizes) {
        long grown = Long.parseLong(out.readLine());
        assertTrue(16 << 20 < grown && grown < 33 << 20, size + "-byte values took " + grown);
        String error = out.readLine();
        assertContains("buffer of 33554432 bytes is still full", error);
        assertContains(broker.address(), error);
      }
      assertEquals(0, flood.waitFor());
    } finally {
      flood.destroyForcibly();
    }
  }
}
