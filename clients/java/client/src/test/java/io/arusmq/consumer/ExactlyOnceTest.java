package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.*;

import io.arusmq.ArusException;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.consumer.CommitMeddler.Fate;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.programs.Copier;
import io.arusmq.v1.*;
import java.lang.ProcessBuilder.Redirect;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.EnumSource;

/** Exactly-once handlers, in each mode of group. */
@ParameterizedClass
@EnumSource(Mode.class)
class ExactlyOnceTest extends TransactionFixture {
  @Parameter Mode mode;

  private CommitMeddler meddler;

  @BeforeEach
  void createGroup() throws Exception {
    meddler = new CommitMeddler(BROKER.address());
    var group =
        CreateGroupRequest.newBuilder()
            .setName(name)
            .setMode(GroupMode.valueOf("GROUP_MODE_" + mode))
            .addBindings(Binding.newBuilder().setTopic(name));
    var retries = group.getConfigBuilder().setMaxAttempts(2);
    retries.setBackoff(Commands.duration(Duration.ofMillis(1)));
    BROKER.admin().createGroup(group.build());
  }

  @AfterEach
  void stopMeddling() {
    meddler.close();
  }

  private Listener.Builder<String, String> meddled() {
    return worker(mode).servers(meddler.address());
  }

  private Listener copier(Listener.Builder<String, String> builder) {
    return builder.startExactlyOnce(STRING, STRING, this::copy);
  }

  /** Publishes the numbers below count, each with its remainder by keys as its key. */
  private void publishNumbers(int count, int keys) {
    try (var producer = Producer.builder(STRING, STRING).servers(BROKER.address()).build()) {
      for (int n = 0; n < count; n++) {
        var unused = producer.send(new ProducerRecord<>(name, "" + n % keys, "" + n));
      }
    }
  }

  /** Checks that the outputs have each number once, and those of each key in order. */
  private void assertCopied(int count, int keys) {
    List<Integer> copied = outputs().stream().map(Integer::valueOf).toList();
    int[] seen = new int[keys];
    for (int n : copied) {
      assertEquals(n % keys + keys * seen[n % keys]++, n);
    }
    assertEquals(count, copied.size());
  }

  private List<String> deadLetters() {
    return sorted(
        BROKER
            .admin()
            .listDeadLetters(name)
            .map(l -> l.getRecord().getValue().toStringUtf8())
            .toList());
  }

  @Test
  void recordsShareTransactionsAndKeepTheirOrder() throws Exception {
    publishNumbers(1000, 100);
    runUntil(copier(meddled().concurrency(4).prefetch(100)), this::drained);
    assertCopied(1000, 100);
    assertTrue(meddler.commits.get() < 500, meddler.commits + " commits");
  }

  @Test
  void aFailedHandlerTakesOnlyItsOwnSendsWithIt() throws Exception {
    publish(0, "a", "flaky", "silent", "b", "poison", "large", "missing", "c", "silent");
    var escaped = new AtomicReference<Output<String, String>>();
    Listener listener =
        worker(mode)
            .startExactlyOnce(
                STRING,
                STRING,
                (record, output) -> {
                  escaped.set(output);
                  if (!record.value().equals("silent")) {
                    output.send(toOut(record.value() + record.attempt()));
                  }
                  switch (record.value()) {
                    case "flaky" -> assertEquals(2, record.attempt());
                    case "poison" -> throw new RejectException("poison");
                    case "large" -> output.send(toOut("x".repeat(17 << 20)));
                    case "missing" ->
                        assertThrows(
                            ArusException.class,
                            () -> output.send(new ProducerRecord<>("missing", "v")));
                    default -> {}
                  }
                });
    runUntil(listener, () -> drained() && deadLetters().size() == 3);
    assertEquals(List.of("large", "missing", "poison"), deadLetters());
    assertEquals(List.of("a1", "b1", "c1", "flaky2"), sorted(outputs()));
    assertThrows(IllegalStateException.class, () -> escaped.get().send(toOut("late")));
  }

  @Test
  void aSendThatTheBrokerRefusesFailsOnlyItsRecord() throws Exception {
    String gone = name + "-gone";
    BROKER.admin().createTopic(gone, 1);
    var gate = new CountDownLatch(1);
    var handled = new CountDownLatch(5);
    meddler.plans.add(
        () -> {
          gate.countDown();
          handled.await(); // So the other records are in the next transaction together.
          BROKER.admin().deleteTopic(gone);
          return Fate.PASSED;
        });
    publish(0, "a", "b", "doomed", "c", "poison");
    Listener listener =
        meddled()
            .prefetch(10)
            .startExactlyOnce(
                STRING,
                STRING,
                (record, output) -> {
                  if (!record.value().equals("a")) {
                    gate.await();
                  }
                  output.send(toOut(record.value() + record.attempt()));
                  if (record.value().equals("doomed")) {
                    output.send(new ProducerRecord<>(gone, "v"));
                  }
                  handled.countDown();
                  if (record.value().equals("poison")) {
                    throw new RejectException("it must not commit the records before it");
                  }
                });
    runUntil(listener, () -> drained() && deadLetters().size() == 2);
    assertEquals(List.of("doomed", "poison"), deadLetters());
    assertEquals(List.of("a1", "b1", "c1"), outputs());
  }

  @Test
  void commitsThatAreLostOrAbortedAreMadeAgainWithoutTheHandler() throws Exception {
    meddler.plans.add(() -> Fate.REQUEST_LOST);
    meddler.plans.add(() -> Fate.ANSWER_LOST);
    meddler.plans.add(
        () -> {
          assertTrue(BROKER.admin().abortTransaction(name).isPresent());
          return Fate.PASSED;
        });
    var calls = new AtomicInteger();
    Listener listener =
        meddled()
            .producerName(name)
            .startExactlyOnce(
                STRING,
                STRING,
                (record, output) -> {
                  calls.incrementAndGet();
                  copy(record, output);
                });
    publish(0, "0");
    await(this::drained);
    publish(0, "1");
    runUntil(listener, this::drained);
    assertCopied(2, 1);
    assertEquals(2, calls.get());
    assertTrue(meddler.plans.isEmpty());
  }

  @Test
  void theGroupSettlesACommitThatTheBrokerHasForgotten() throws Exception {
    meddler.plans.add(
        () -> {
          assertTrue(BROKER.admin().deleteProducer(name));
          return Fate.REQUEST_LOST;
        });
    publishNumbers(20, 5);
    runUntil(copier(meddled().producerName(name)), this::drained);
    assertCopied(20, 5);
    assertTrue(meddler.plans.isEmpty());
  }

  @Test
  void recordsThatASeekSkipsLeaveNoOutput() throws Exception {
    publish(0, "skipped");
    meddler.plans.add(
        () -> {
          var seek = SeekGroupRequest.newBuilder().setName(name).setTo(Position.latest().toProto());
          BROKER.admin().seekGroup(seek.build());
          publish(0, "later");
          return Fate.PASSED;
        });
    Listener listener = copier(meddled());
    await(() -> meddler.commits.get() > 1);
    runUntil(listener, this::drained);
    assertEquals(List.of("later"), outputs());
  }

  @Test
  void membersComeAndGoAndTheBrokerRestarts() throws Exception {
    publishNumbers(600, 50);
    var calls = new AtomicInteger();
    ExactlyOnceHandler<String, String, String, String> slow =
        (record, output) -> {
          calls.incrementAndGet();
          Thread.sleep(1);
          copy(record, output);
        };
    Listener leaver = worker(mode).startExactlyOnce(STRING, STRING, slow);
    await(() -> calls.get() > 50);
    Listener stayer = worker(mode).startExactlyOnce(STRING, STRING, slow);
    await(() -> calls.get() > 150);
    BROKER.kill();
    BROKER.start();
    runUntil(leaver, () -> calls.get() > 350);
    runUntil(stayer, this::drained);
    assertCopied(600, 50);
  }

  @Test
  void closeCommitsWhatTheHandlersHaveFinished() throws Exception {
    publishNumbers(500, 500);
    List<String> handled = new CopyOnWriteArrayList<>();
    Listener listener =
        worker(mode)
            .startExactlyOnce(
                STRING,
                STRING,
                (record, output) -> {
                  copy(record, output);
                  handled.add(record.value());
                });
    runUntil(listener, () -> !handled.isEmpty());
    assertEquals(sorted(handled), sorted(outputs()));
  }

  @Test
  void aListenerEndsWhenItsProducerIsFenced() throws Exception {
    assertThrows(IllegalStateException.class, () -> worker(mode).producerName(name).start(r -> {}));
    try (Listener listener = copier(worker(mode).producerName(name))) {
      producer().name(name).build().close();
      publish(0, "a");
      var failure = assertThrows(ExecutionException.class, listener.termination()::get);
      assertEquals(Reason.PRODUCER_FENCED, ((ArusException) failure.getCause()).reason());
    }
    assertEquals(List.of(), outputs());
    assertFalse(drained());
  }

  /** The worker dies with one transaction committed, and the next one's records stored. */
  @Test
  void aWorkerThatIsKilledLeavesNoDuplicate() throws Exception {
    publish(0, numbers(0, 100));
    var midway = new CountDownLatch(1);
    meddler.plans.add(
        () -> {
          publish(0, numbers(100, 200));
          return Fate.PASSED;
        });
    var worker = new CompletableFuture<Process>();
    meddler.plans.add(
        () -> {
          worker.get().destroyForcibly().waitFor();
          midway.countDown();
          return Fate.REQUEST_LOST;
        });
    String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
    var command = new ArrayList<>(List.of(java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"));
    command.addAll(List.of("-cp", System.getProperty("java.class.path"), Copier.class.getName()));
    command.addAll(List.of(meddler.address(), mode.name(), name, out));
    worker.complete(new ProcessBuilder(command).redirectError(Redirect.INHERIT).start());
    try {
      midway.await();
    } finally {
      worker.get().destroyForcibly();
    }
    assertTrue(BROKER.admin().describeTopic(out).getPartitions(0).hasHeldBack());

    runUntil(copier(worker(mode).memberId(name).producerName(name)), this::drained);
    assertEquals(sorted(List.of(numbers(0, 200))), sorted(outputs()));
  }
}
