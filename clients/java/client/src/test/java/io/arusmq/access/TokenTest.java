package io.arusmq.access;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.parallel.ExecutionMode.CONCURRENT;

import io.arusmq.Deserializer;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.admin.Admin;
import io.arusmq.consumer.Consumer;
import io.arusmq.consumer.ConsumerRecord;
import io.arusmq.consumer.Mode;
import io.arusmq.consumer.Reader;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.Receipt;
import io.arusmq.v1.Binding;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.DeadLetter;
import io.arusmq.v1.GroupConfig;
import io.arusmq.v1.PartitionStatus;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;

class TokenTest extends AccessFixture {
  private static final int KEYS = 8;

  /** Gives JWTs that last under a second, and remembers them. */
  private static final class Brief implements Supplier<String> {
    final Set<String> given = ConcurrentHashMap.newKeySet();

    @Override
    public String get() {
      String token = credentials.jwt("app", 1);
      given.add(token);
      return token;
    }
  }

  private ProducerRecord<String, String> record(int n) {
    return new ProducerRecord<>(topic, "key" + n % KEYS, Integer.toString(n));
  }

  @Test
  @Execution(CONCURRENT)
  void tokensExpireUnderLoadWithNothingLostRepeatedOrBlamed() throws Exception {
    List<Brief> suppliers = IntStream.range(0, 5).mapToObj(i -> new Brief()).toList();
    List<ConsumerRecord<String, String>> streamed = new CopyOnWriteArrayList<>();
    List<ConsumerRecord<String, String>> queued = new CopyOnWriteArrayList<>();
    List<ConsumerRecord<String, String>> polled = new ArrayList<>();
    List<ConsumerRecord<String, String>> read = new ArrayList<>();
    List<CompletableFuture<Receipt>> sent = new ArrayList<>();
    var text = Deserializer.string();
    try (var producer = producer().token(suppliers.get(0)).build();
        var stream = listener("s").token(suppliers.get(1)).start(r -> slowly(streamed, r));
        var queue =
            listener("q")
                .token(suppliers.get(2))
                .mode(Mode.QUEUE)
                .concurrency(4)
                .start(r -> slowly(queued, r));
        var consumer =
            trusting(Consumer.builder(text, text)).token(suppliers.get(3)).group(topic).build();
        var reader =
            trusting(Reader.builder(text, text)).token(suppliers.get(4)).topics(topic).open()) {
      consumer.subscribe(List.of(topic));
      await(
          () -> {
            boolean enough = suppliers.stream().allMatch(s -> s.given.size() > 3);
            for (int i = 0; i < 3 && !enough; i++) {
              sent.add(producer.send(record(sent.size())));
            }
            consumer.poll(Duration.ZERO).forEach(polled::add);
            var unused = consumer.commitAsync();
            reader.poll(Duration.ZERO).forEach(read::add);
            return enough
                && List.of(streamed, queued, polled, read).stream()
                    .allMatch(got -> got.size() >= sent.size());
          });
      consumer.commitSync();
      assertFalse(stream.termination().isDone() || queue.termination().isDone());
    }
    sent.forEach(CompletableFuture::join);
    var partitions = ops.describeTopic(topic).getPartitionsList();
    assertEquals(sent.size(), partitions.stream().mapToLong(PartitionStatus::getEndOffset).sum());
    for (var got : List.of(streamed, queued, polled, read)) {
      assertEquals(sent.size(), got.size());
      assertEquals(List.of(), got.stream().filter(r -> r.attempt() > 1).toList());
      for (int k = 0; k < KEYS; k++) {
        String key = "key" + k;
        assertEquals(
            IntStream.iterate(k, n -> n < sent.size(), n -> n + KEYS)
                .mapToObj(Integer::toString)
                .toList(),
            got.stream().filter(r -> key.equals(r.key())).map(ConsumerRecord::value).toList());
      }
    }
  }

  /** Takes long enough that records are in hand whenever a token expires. */
  private static <T> void slowly(List<T> seen, T record) throws InterruptedException {
    seen.add(record);
    Thread.sleep(3);
  }

  @Test
  @Execution(CONCURRENT)
  void aFixedTokenThatHasExpiredIsFinal() {
    String expired = credentials.jwt("app", -60);
    String words = "use a new one";
    assertFalse(fails(Reason.TOKEN_EXPIRED, words, () -> call(admin().token(expired))).retryable());
    fails(Reason.TOKEN_EXPIRED, words, () -> producer().token(expired).build());
    fails(Reason.TOKEN_EXPIRED, words, () -> listener("g").token(expired).start(r -> {}));
  }

  /** These all take seconds, so they share them. */
  @Test
  @Execution(CONCURRENT)
  void clientsGiveUpOnTokensThatAreNotRenewed() {
    var stale = admin().token(() -> credentials.jwt("app", -60));
    var stuck = new CompletableFuture<String>();
    AtomicInteger asked = new AtomicInteger();
    var hung =
        admin()
            .token(
                () -> {
                  asked.incrementAndGet();
                  return stuck.join();
                });
    var staleCall = CompletableFuture.runAsync(() -> call(stale), task -> new Thread(task).start());
    var hungCall = CompletableFuture.runAsync(() -> call(hung), task -> new Thread(task).start());

    // The transport's threads are shared, and these clients go on while the supplier hangs.
    String brief = credentials.jwt("app", 5);
    try (var producer = producer().token(brief).build();
        var listener = listener("g").token(brief).start(r -> {})) {
      producer.send(record(0)).join();
      fails(Reason.TOKEN_EXPIRED, "use a new one", listener.termination()::join);
      fails(Reason.TOKEN_EXPIRED, "no fresh one came", staleCall::join);
      // The first may have set out on the stream that expired, and so be in doubt.
      fails(Reason.TOKEN_EXPIRED, "use a new one", producer.send(record(1))::join);
      var late = fails(Reason.TOKEN_EXPIRED, "use a new one", producer.send(record(2))::join);
      assertFalse(late.outcomeUnknown());
      fails(Reason.TOKEN_UNAVAILABLE, "did not answer within 5 s", hungCall::join);
      assertEquals(1, asked.get());
    } finally {
      stuck.complete("");
    }
  }

  @Test
  @Execution(CONCURRENT)
  void aSupplierRunsOnItsOwnThreadAndItsFailureIsTheCause() {
    var down = new IllegalStateException("the login service is down");
    Set<String> threads = ConcurrentHashMap.newKeySet();
    Supplier<String> supplier =
        () -> {
          threads.add(Thread.currentThread().getName());
          throw down;
        };
    String words = down.getMessage();
    assertSame(
        down,
        fails(Reason.TOKEN_UNAVAILABLE, words, () -> call(admin().token(supplier))).getCause());
    fails(Reason.TOKEN_UNAVAILABLE, words, () -> listener("g").token(supplier).start(r -> {}));
    assertEquals(Set.of("arus-token"), threads);
  }

  @Test
  @Execution(CONCURRENT)
  void aRunningListenerOutlastsItsSuppliersFailure() throws Exception {
    AtomicBoolean down = new AtomicBoolean();
    AtomicInteger failures = new AtomicInteger();
    Supplier<String> supplier =
        () -> {
          if (down.get() && failures.incrementAndGet() <= 3) {
            throw new IllegalStateException("the login service is down");
          }
          return credentials.jwt("app", 1);
        };
    var handled = new CompletableFuture<String>();
    try (var producer = producer().token(credentials.ops).build();
        var listener = listener("g").token(supplier).start(r -> handled.complete(r.value()))) {
      down.set(true);
      await(() -> failures.get() >= 3);
      producer.send(record(7)).join();
      assertEquals("7", handled.join());
      assertFalse(listener.termination().isDone());
    }
  }

  @Test
  @Execution(CONCURRENT)
  void aTokenFileIsReadAgain() {
    Path file = credentials.write("app.token", "not-a-token-that-it-knows\n");
    Properties properties = broker.properties();
    properties.setProperty("ssl.ca.location", credentials.authorityFile.toString());
    properties.setProperty("token.file", file.toString());
    try (Admin admin = Admin.create(properties)) {
      fails(
          Reason.UNAUTHENTICATED,
          "not one that this broker knows",
          () -> admin.describeTopic(topic));
      credentials.write("app.token", credentials.ops + "\n");
      assertEquals(2, admin.describeTopic(topic).getPartitionsCount());
    }
  }

  @Test
  @Execution(CONCURRENT)
  void aForbiddenTopicFailsAloneAndALostGrantEndsTheRest() throws Exception {
    String other = topic + "-other";
    ops.createTopic(other, 1);
    String grant = "{to: [\"login:shop\"], allow: [produce], topics: [%s]}";
    credentials.grant(grant.formatted(topic + ", " + other));
    String token = credentials.jwt("shop", 600);
    try (Admin shop = admin().token(token).build()) {
      await(
          () ->
              CompletableFuture.runAsync(() -> shop.describeTopic(other))
                  .handle((ok, e) -> e == null)
                  .join());
    }
    try (var producer = producer().token(token).build()) {
      fails(
          Reason.FORBIDDEN, "login:shop", producer.send(new ProducerRecord<>("secret", "x"))::join);
      fails(Reason.FORBIDDEN, "login:shop", () -> listener("g").token(token).start(r -> {}));
      Supplier<CompletableFuture<Receipt>> toOther =
          () -> producer.send(new ProducerRecord<>(other, "x"));
      toOther.get().join();

      credentials.grant(grant.formatted(topic));
      await(() -> producer.send(record(0)).join() != null && failed(toOther.get()));
      assertFalse(fails(Reason.FORBIDDEN, other, toOther.get()::join).outcomeUnknown());
      producer.send(record(0)).join();

      credentials.grant();
      await(() -> failed(producer.send(record(0))));
      assertFalse(
          fails(Reason.FORBIDDEN, "login:shop", producer.send(record(0))::join).outcomeUnknown());
    }
  }

  @Test
  @Execution(CONCURRENT)
  void aForbiddenSendFailsOnlyTheRecordThatMadeIt() throws Exception {
    ops.createTopic("results", 1);
    ops.createTopic("read-only", 1);
    try (var producer = producer().token(credentials.ops).build()) {
      for (String to : List.of("results", "read-only", "results")) {
        producer.send(new ProducerRecord<>(topic, 0, null, to)).join();
      }
    }
    String token = credentials.jwt("worker", 600);
    String group = topic + "-g";
    var config = GroupConfig.newBuilder().setMaxAttempts(1);
    ops.createGroup(
        CreateGroupRequest.newBuilder()
            .setName(group)
            .setConfig(config)
            .addBindings(Binding.newBuilder().setTopic(topic))
            .build());
    try (var listener =
        listener("g")
            .token(token)
            .startExactlyOnce(
                Serializer.string(),
                Serializer.string(),
                (record, output) -> output.send(new ProducerRecord<>(record.value(), "v")))) {
      await(
          () ->
              listener.termination().isDone()
                  || ops.describeGroup(group).getSummary().getLag() == 0);
    }
    assertEquals(List.of(1L), ops.listDeadLetters(group).map(DeadLetter::getSourceOffset).toList());
  }

  private static boolean failed(CompletableFuture<?> future) {
    return future.handle((value, failure) -> failure != null).join();
  }

  @Test
  @Execution(CONCURRENT)
  void noMistakeShowsTheToken() {
    String token = credentials.ops;
    fails(Reason.UNAUTHENTICATED, "no token", () -> call(admin()));
    fails(Reason.UNAUTHENTICATED, "not one that", () -> call(admin().token(token + "x")));
    for (String bad :
        List.of(token + "\r\nx: y", "Bearer " + token, token + "é", token.repeat(500))) {
      refused("printable ASCII", () -> admin().token(bad));
      fails(Reason.TOKEN_UNAVAILABLE, "printable ASCII", () -> call(admin().token(() -> bad)));
    }
    refused("empty", () -> admin().token(" "));
    fails(Reason.TOKEN_UNAVAILABLE, "empty", () -> call(admin().token(() -> null)));
    fails(
        Reason.TOKEN_UNAVAILABLE,
        "NoSuchFile",
        () -> call(admin().tokenFile(folder.resolve(token))));
    refused(
        "not a broker's address",
        () -> admin().servers("https://me:" + token + "@" + broker.address()).build());

    var builder = producer().token(token);
    try (var producer = builder.build()) {
      assertFalse(List.of(builder, producer).toString().contains(token));
    }
  }
}
