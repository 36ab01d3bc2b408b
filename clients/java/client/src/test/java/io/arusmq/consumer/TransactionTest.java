package io.arusmq.consumer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.*;

import io.arusmq.ArusException;
import io.arusmq.CommitUnknownException;
import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.TransactionAbortedException;
import io.arusmq.consumer.CommitMeddler.Fate;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.TransactionalProducer;
import io.arusmq.v1.ListTransactionsRequest;
import io.arusmq.v1.TopicConfig;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Explicit transactions, and what each kind of consumer makes of them. */
@SuppressWarnings("FutureReturnValueIgnored") // A commit reports the failures of its sends.
class TransactionTest extends TransactionFixture {
  private static String checkpointOf(TransactionalProducer<?, ?> producer) {
    return producer.checkpoint().map(bytes -> new String(bytes, UTF_8)).orElse("none");
  }

  private void commit(TransactionalProducer<String, String> producer, String value) {
    try (var transaction = producer.begin()) {
      transaction.send(toOut(value));
      transaction.commit();
    }
  }

  @Test
  void onlyWhatIsCommittedIsRead() {
    try (var producer = producer().build()) {
      commit(producer, "a");
      try (var transaction = producer.begin()) {
        transaction.send(toOut("stored")).join();
        IntStream.range(0, 1000).forEach(n -> transaction.send(toOut("on its way")));
      }
      producer.begin().abort();
      producer.begin().commit();
      commit(producer, "b");
      producer.begin().send(toOut("left open")).join();
    }
    assertEquals(List.of("a", "b"), outputs());
    var all = ListTransactionsRequest.newBuilder().setWithIdle(true).build();
    var names = BROKER.admin().listTransactions(all).map(t -> t.getTransaction().getProducer());
    assertEquals(List.of(), names.filter(producer -> !producer.matches("t\\d+")).toList());
  }

  @Test
  void aNewHolderOfTheNameFencesTheLastAndGetsItsCheckpoint() {
    Properties properties = BROKER.properties();
    properties.setProperty("transactional.id", name);
    var refusal =
        assertThrows(
            IllegalArgumentException.class, () -> Producer.create(properties, STRING, STRING));
    assertTrue(refusal.getMessage().contains("TransactionalProducer"), refusal.getMessage());

    try (var old = TransactionalProducer.create(properties, STRING, STRING)) {
      assertEquals("none", checkpointOf(old));
      var first = old.begin();
      first.setCheckpoint("1".getBytes(UTF_8));
      first.commit();
      commit(old, "a");
      var open = old.begin();
      open.setCheckpoint("2".getBytes(UTF_8));
      open.send(toOut("fenced")).join();

      try (var next = producer().name(name).build()) {
        assertEquals("1", checkpointOf(next));
        var fenced = assertThrows(TransactionAbortedException.class, open::commit);
        assertEquals(Reason.PRODUCER_FENCED, fenced.reason());
        assertFalse(fenced.retryable());
        assertEquals(
            Reason.PRODUCER_FENCED, assertThrows(ArusException.class, old::begin).reason());
        commit(next, "b");
      }
    }
    assertTrue(BROKER.admin().deleteProducer(name));
    try (var afresh = producer().name(name).build()) {
      assertEquals("none", checkpointOf(afresh));
    }
    assertEquals(List.of("a", "b"), outputs());
  }

  @Test
  void aFailedSendAbortsItsTransaction() {
    try (var producer = producer().build()) {
      var transaction = producer.begin();
      transaction.send(toOut("lost"));
      transaction.send(new ProducerRecord<>("missing", "v"));
      assertTrue(transaction.send(toOut("refused")).isCompletedExceptionally());
      var aborted = assertThrows(TransactionAbortedException.class, transaction::commit);
      assertEquals(Reason.TOPIC_NOT_FOUND, ((ArusException) aborted.getCause()).reason());
      assertFalse(aborted.retryable());
      commit(producer, "kept");
    }
    assertEquals(List.of("kept"), outputs());
  }

  @Test
  void aProducerGoesOnAfterTheBrokerHasAbortedItsTransaction() throws Exception {
    try (var producer = producer().name(name).build()) {
      var transaction = producer.begin();
      transaction.send(toOut("lost")).join();
      var open = BROKER.admin().listTransactions().findAny().orElseThrow();
      assertEquals(name, open.getTransaction().getProducer());
      assertEquals(
          out, BROKER.admin().abortTransaction(name).orElseThrow().getTopics(0).getTopic());
      assertTrue(BROKER.admin().abortTransaction(name).isEmpty());
      transaction.send(toOut("late")).cancel(false);
      assertTrue(assertThrows(TransactionAbortedException.class, transaction::commit).retryable());
      commit(producer, "kept");
    }
    try (var producer = producer().transactionTimeout(Duration.ofMillis(100)).build()) {
      var transaction = producer.begin();
      transaction.send(toOut("slow")).exceptionally(timedOut -> null).join();
      assertEquals(List.of("kept"), outputs());
      assertTrue(assertThrows(TransactionAbortedException.class, transaction::commit).retryable());
    }
  }

  @Test
  void misuseIsAnError() {
    assertThrows(
        IllegalArgumentException.class, () -> producer().transactionTimeout(Duration.ZERO));
    var producer = producer().build();
    try (producer) {
      assertThrows(IllegalStateException.class, producer::settle);
      var transaction = producer.begin();
      assertThrows(IllegalStateException.class, producer::begin);
      assertThrows(IllegalStateException.class, () -> transaction.setCheckpoint(new byte[1]));
      assertThrows(IllegalArgumentException.class, () -> transaction.setCheckpoint(new byte[4097]));
      transaction.commit();
      assertThrows(IllegalStateException.class, transaction::commit);
      assertThrows(IllegalStateException.class, transaction::abort);
      assertThrows(IllegalStateException.class, () -> transaction.send(toOut("late")));
    }
    assertEquals(Reason.CLOSED, assertThrows(ArusException.class, producer::begin).reason());
  }

  @Test
  void anOlderBrokerIsNotSentATransaction() throws Exception {
    try (var meddler = new CommitMeddler(BROKER.address())) {
      meddler.hidesFeature = true;
      var producer = producer().servers(meddler.address()).serversOnly(true);
      assertEquals(
          Reason.UPGRADE_REQUIRED, assertThrows(ArusException.class, producer::build).reason());
      var worker = worker(Mode.STREAM).servers(meddler.address());
      var refusal =
          assertThrows(
              ArusException.class, () -> worker.startExactlyOnce(STRING, STRING, this::copy));
      assertEquals(Reason.UPGRADE_REQUIRED, refusal.reason());
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"REQUEST_LOST", "ANSWER_LOST"})
  void aCommitIsRepeatedAndThenSettled(Fate fate) throws Exception {
    try (var meddler = new CommitMeddler(BROKER.address());
        var producer = producer().servers(meddler.address()).serversOnly(true).name(name).build()) {
      meddler.plans.add(() -> fate);
      commit(producer, "a");
      assertEquals(2, meddler.commits.get());

      // An interrupt ends the retries as the request timeout would.
      Thread committing = Thread.currentThread();
      meddler.plans.add(() -> fate);
      meddler.plans.add(
          () -> {
            committing.interrupt();
            return Fate.REQUEST_LOST;
          });
      try (var transaction = producer.begin()) {
        transaction.send(toOut("b"));
        transaction.setCheckpoint("b".getBytes(UTF_8));
        assertTrue(
            assertThrows(CommitUnknownException.class, transaction::commit).outcomeUnknown());
        assertTrue(Thread.interrupted());
      }
      assertThrows(IllegalStateException.class, producer::begin);
      assertThrows(IllegalStateException.class, producer::checkpoint);
      boolean committed = fate == Fate.ANSWER_LOST;
      assertEquals(committed, producer.settle());
      assertEquals(committed ? "b" : "none", checkpointOf(producer));
      commit(producer, "c");
      assertEquals(committed ? List.of("a", "b", "c") : List.of("a", "c"), outputs());
    }
  }

  @Test
  void aConsumerWaitsForAnOpenTransactionAndCommitsPastAbortedRecords() {
    try (var producer = producer().build();
        var consumer =
            Consumer.builder(Deserializer.string(), Deserializer.string())
                .servers(BROKER.address())
                .group(name)
                .build()) {
      publish(0, "before");
      var transaction = producer.begin();
      transaction.send(new ProducerRecord<>(name, 0, null, "aborted")).join();
      publish(0, "behind");
      consumer.subscribe(List.of(name));
      assertEquals(List.of("before"), values(consumer::poll, 1));
      assertEquals(1, consumer.position(first));

      transaction.abort();
      assertEquals(List.of("behind"), values(consumer::poll, 1));
      consumer.commitSync();
      assertEquals(3, committed(0));
    }
  }

  @Test
  void aTableWaitsForAnOpenTransactionAndDoesNotReloadForAbortedRecords() throws Exception {
    String topic = name + "-table";
    BROKER
        .admin()
        .createTopic(topic, TopicConfig.newBuilder().setPartitions(1).setCompact(true).build());
    var reads = new AtomicInteger();
    Deserializer<String> counting =
        (from, data) -> {
          reads.incrementAndGet();
          return new String(data, UTF_8);
        };
    try (var producer = producer().build();
        var plain = Producer.builder(STRING, STRING).servers(BROKER.address()).build()) {
      var transaction = producer.begin();
      transaction.send(new ProducerRecord<>(topic, "a", "aborted")).join();
      plain.send(new ProducerRecord<>(topic, "b", "behind")).join();
      transaction.send(new ProducerRecord<>(topic, "b", "aborted")).join();
      try (var table =
          Table.builder(counting, Deserializer.string())
              .servers(BROKER.address())
              .clientId(name)
              .topic(topic)
              .open()) {
        var loaded = table.caughtUp().thenApply(done -> table.snapshot());
        await(
            () ->
                Thread.getAllStackTraces().keySet().stream()
                    .anyMatch(t -> t.getName().equals("arus-session-" + name)));
        transaction.abort();
        assertEquals(Map.of("b", "behind"), loaded.get());

        try (var another = producer.begin()) {
          another.send(new ProducerRecord<>(topic, "b", null)).join();
        }
        plain.send(new ProducerRecord<>(topic, "c", "later")).join();
        await(() -> table.size() == 2);
        assertEquals(2, reads.get());
      }
    }
  }
}
