package io.arusmq.producer;

import static io.arusmq.producer.Cluster.await;
import static io.arusmq.producer.ProducerFixture.assertContains;
import static io.arusmq.producer.ProducerFixture.assertFails;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.consumer.Consumer;
import io.arusmq.consumer.ConsumerRecords;
import io.arusmq.consumer.Listener;
import io.arusmq.consumer.Reader;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntPredicate;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;

/** Brokers die and restart under clients that were each given one address. */
class FailoverTest extends ClusterFixture {
  private static final Deserializer<String> TEXT = Deserializer.string();
  private static final Duration MOMENT = Duration.ofMillis(20);

  /** Something that is done to one broker. */
  private interface Fault {
    void strike(Cluster.Node node) throws Exception;
  }

  /** A thread that polls and commits until it is stopped. */
  private static final class Loop {
    final Tally tally = new Tally();
    final CompletableFuture<Void> done;
    volatile boolean stopping;

    Loop(Supplier<ConsumerRecords<String, String>> poll, Runnable commit) {
      Runnable loop =
          () -> {
            while (!stopping) {
              poll.get().forEach(record -> tally.add(record.value()));
              commit.run();
            }
          };
      done = CompletableFuture.runAsync(loop, task -> ProducerLock.daemon("loop", task).start());
    }

    /** Throws what the loop threw, if it did. */
    int count() {
      done.getNow(null);
      return tally.count();
    }

    void assertEndsWith(int total) {
      stopping = true;
      done.join();
      tally.assertHas(total);
    }
  }

  @Test
  void killedBrokersGoUnnoticed() throws Exception {
    strikeEachUnderLoad(Cluster.Node::kill);
  }

  @Test
  void aRollingRestartGoesUnnoticed() throws Exception {
    strikeEachUnderLoad(Cluster.Node::stop);
  }

  /** In turn, that hits the dialled broker, leaders, the controller and the coordinator. */
  private void strikeEachUnderLoad(Fault fault) throws Exception {
    String address = cluster.node(1).address;
    Tally handled = new Tally();
    var listening = Listener.builder(TEXT, TEXT).servers(address).group(topic + "-handler");
    String copies = topic + "-copies";
    cluster.admin.createTopic(copies, 3);
    try (var listener = listening.topics(topic).start(record -> handled.add(record.value()));
        var copier = copyExactlyOnce(address, copies);
        var consumer = Consumer.builder(TEXT, TEXT).servers(address).group(topic).build();
        var reader = Reader.builder(TEXT, TEXT).servers(address).topics(topic).open();
        var copiesReader = Reader.builder(TEXT, TEXT).servers(address).topics(copies).open();
        var producer = builder(address).build()) {
      consumer.subscribe(List.of(topic));
      Loop polled = new Loop(() -> consumer.poll(MOMENT), consumer::commitSync);
      Loop read = new Loop(() -> reader.poll(MOMENT), () -> {});
      Loop copied = new Loop(() -> copiesReader.poll(MOMENT), () -> {});
      Load load = new Load(producer, topic);
      var terminated = CompletableFuture.anyOf(listener.termination(), copier.termination());
      IntPredicate allHave =
          n -> {
            terminated.getNow(null);
            return handled.count() >= n
                && polled.count() >= n
                && read.count() >= n
                && copied.count() >= n;
          };
      for (Cluster.Node node : cluster.nodes) {
        int before = load.awaitProgress();
        await("the consumers keep up", () -> allHave.test(before));
        fault.strike(node);
        int without = load.awaitProgress();
        await("the consumers go on without broker " + node.id, () -> allHave.test(without));
        cluster.heal();
      }
      int total = load.stop();
      await("the consumers have everything", () -> allHave.test(total));
      handled.assertHas(total);
      polled.assertEndsWith(total);
      read.assertEndsWith(total);
      copied.assertEndsWith(total);
    }
    for (String group : List.of(topic, topic + "-handler", copies)) {
      var described = cluster.admin.describeGroup(group);
      assertEquals(0, described.getMembersCount());
      described.getPartitionsList().forEach(p -> assertEquals(0, p.getLag()));
    }
  }

  private Listener copyExactlyOnce(String address, String to) {
    return Listener.builder(TEXT, TEXT)
        .servers(address)
        .group(to)
        .topics(topic)
        .startExactlyOnce(
            Serializer.string(),
            Serializer.string(),
            (record, output) ->
                output.send(
                    new ProducerRecord<>(to, record.partition(), record.key(), record.value())));
  }

  @Test
  void withNoMajoritySendsSayWhyAndAllResumes() throws Exception {
    String address = cluster.node(1).address;
    Tally handled = new Tally();
    var listening = Listener.builder(TEXT, TEXT).servers(address).group(topic).topics(topic);
    try (var listener = listening.start(record -> handled.add(record.value()));
        var patient = builder(address).build();
        var hasty = builder(address).deliveryTimeout(Duration.ofSeconds(3)).build()) {
      String other = topic + "-hasty";
      cluster.createTopic(other);
      var record = new ProducerRecord<String, String>(other, "v");
      hasty.send(record).join();
      Load load = new Load(patient, topic);
      load.awaitProgress();

      cluster.node(1).kill();
      cluster.node(2).kill();
      var failures =
          List.of(0, 1, 2).stream().map(p -> hasty.send(record.withPartition(p))).toList();
      var causes = failures.stream().map(f -> assertFails(Reason.DELIVERY_TIMEOUT, f)).toList();

      cluster.heal();
      for (var cause : causes) {
        assertContains("broker 1 or broker 2", cause.getMessage());
      }
      load.awaitProgress();
      hasty.send(record).join();
      int total = load.stop();
      await("the listener has everything", () -> handled.count() >= total);
      handled.assertHas(total);
      assertFalse(listener.termination().isDone());
    }
  }
}
