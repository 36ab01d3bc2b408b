package io.arusmq.producer;

import static com.google.protobuf.ByteString.copyFromUtf8;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.ByteString;
import io.arusmq.Header;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.v1.Batch;
import io.arusmq.v1.FetchRequest;
import io.arusmq.v1.Outcome;
import io.arusmq.v1.Partitioner;
import io.arusmq.v1.PublishRequest;
import io.arusmq.v1.Record;
import io.arusmq.v1.TopicConfig;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The producer with a broker that stays up. */
class ProducerTest extends ProducerFixture {
  @Test
  void everyFieldArrivesAsItWasSent() {
    broker.admin().createTopic("t", 1);
    try (var producer = builder().build();
        var stubs = new Stubs(broker.address())) {
      var full =
          new ProducerRecord<>("t", "注文", "😀")
              .withHeaders(List.of(new Header("h", "1"), new Header("", "")))
              .withHeader(new Header("h", "x".repeat(200)))
              .withHeader(Header.ofNull("null"))
              .withRoute("orders.😀")
              .withProducerTime(Instant.ofEpochMilli(-1));
      assertEquals(new Receipt("t", 0, 0), producer.send(full).join());
      producer.send(new ProducerRecord<>("t", null, null)).join();
      producer.send(new ProducerRecord<>("t", "", "").withProducerTime(Instant.EPOCH)).join();

      var first = Record.newBuilder().setKey(copyFromUtf8("注文")).setValue(copyFromUtf8("😀"));
      first.addHeadersBuilder().setName("h").setValue(copyFromUtf8("1"));
      first.addHeadersBuilder();
      first.addHeadersBuilder().setName("h").setValue(copyFromUtf8("x".repeat(200)));
      first.addHeadersBuilder().setName("null").setNullValue(true);
      var empty = Record.newBuilder().setKey(ByteString.EMPTY).setValue(ByteString.EMPTY);
      assertEquals(
          List.of(
              first.setRoute("orders.😀").setProducerTimeMs(-1).build(),
              Record.getDefaultInstance(),
              empty.setProducerTimeMs(0).build()),
          stubs.records("t", 0));
    }
  }

  @ParameterizedTest
  @EnumSource
  void batchesAreStoredCompressed(Compression compression) {
    broker.admin().createTopic("t", 1);
    List<String> values = new ArrayList<>(List.of("many blocks ".repeat(50_000), "x"));
    for (int i = 0; i < 5000; i++) {
      values.add("value " + i);
    }
    try (var producer = builder().compression(compression).build();
        var stubs = new Stubs(broker.address())) {
      var futures = values.stream().map(v -> producer.send(new ProducerRecord<>("t", v))).toList();
      producer.flush();
      assertTrue(futures.stream().allMatch(CompletableFuture::isDone));
      assertEquals(values, stubs.values("t", 0));
      var raw = stubs.broker.fetch(FetchRequest.newBuilder().setTopic("t").setRaw(true).build());
      assertEquals(
          "COMPRESSION_" + (compression == Compression.NONE ? "UNSPECIFIED" : compression),
          raw.getBatches(0).getCompression().name());
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"PARTITIONER_MURMUR2", "PARTITIONER_JAVA_HASHCODE"})
  void keysGoWhereTheBrokerPutsThem(Partitioner partitioner) {
    var config = TopicConfig.newBuilder().setPartitions(7).setPartitioner(partitioner);
    broker.admin().createTopic("t", config.build());
    List<byte[]> keys = new ArrayList<>();
    for (String key : List.of("", "polygenelubricants", "café", "注文-42", "😀", "\ufffd")) {
      keys.add(key.getBytes(UTF_8));
    }
    // The bytes at the edges of UTF-8's ranges, in every mixture.
    byte[] edges = HexFormat.of().parseHex("00417f808f909fa0bfc0c1c2dfe0e1edeff0f1f4f5f8ff");
    Random random = new Random(1);
    while (keys.size() < 20_000) {
      byte[] key = new byte[1 + random.nextInt(9)];
      for (int i = 0; i < key.length; i++) {
        key[i] = edges[random.nextInt(edges.length)];
      }
      keys.add(key);
    }
    var batch = Batch.newBuilder();
    keys.forEach(key -> batch.addRecordsBuilder().setKey(ByteString.copyFrom(key)));

    var bytes = Producer.builder(Serializer.bytes(), Serializer.bytes()).servers(broker.address());
    try (var producer = bytes.build();
        var stubs = new Stubs(broker.address())) {
      var futures = keys.stream().map(k -> producer.send(new ProducerRecord<>("t", k, k))).toList();
      var request = PublishRequest.newBuilder().setTopic("t").setBatch(batch).build();
      int compared = 0;
      for (Outcome outcome : stubs.broker.publish(request).getOutcomesList()) {
        for (int place : outcome.getPlacesList()) {
          assertEquals(
              outcome.getStored().getPartition(),
              futures.get(place).join().partition(),
              HexFormat.of().formatHex(keys.get(place)));
          compared++;
        }
      }
      assertEquals(keys.size(), compared);
    }
  }

  @Test
  void addedPartitionsMoveKeysButNotPinnedRecords() {
    broker.admin().createTopic("t", 2);
    try (var producer = builder().compression(Compression.LZ4).build();
        var stubs = new Stubs(broker.address())) {
      List<CompletableFuture<Receipt>> futures = new ArrayList<>();
      for (int i = 0; i < 20_000; i++) {
        if (i == 10_000) {
          broker.admin().updateTopic("t", TopicConfig.newBuilder().setPartitions(5).build());
        }
        Integer pin = i % 50 == 0 ? 1 : null;
        futures.add(producer.send(new ProducerRecord<>("t", pin, "k" + i % 50, "" + i)));
      }
      producer.flush();

      List<List<String>> stored = new ArrayList<>();
      for (int partition = 0; partition < 5; partition++) {
        stored.add(stubs.values("t", partition));
      }
      assertEquals(futures.size(), stored.stream().mapToInt(List::size).sum());
      for (int i = 0; i < futures.size(); i++) {
        Receipt receipt = futures.get(i).join();
        assertEquals("" + i, stored.get(receipt.partition()).get((int) receipt.offset()));
        if (i >= 10_000) {
          byte[] key = ("k" + i % 50).getBytes(UTF_8);
          int home = Partitioners.partition(Partitioner.PARTITIONER_MURMUR2, key, 5);
          assertEquals(i % 50 == 0 ? 1 : home, receipt.partition());
        }
        Receipt earlier = futures.get(Math.max(i - 50, 0)).join();
        if (i >= 50 && earlier.partition() == receipt.partition()) {
          assertTrue(earlier.offset() < receipt.offset());
        }
      }

      broker.admin().updateTopic("t", TopicConfig.newBuilder().setPartitions(6).build());
      var toNew = new ProducerRecord<>("t", "k", "v").withPartition(5);
      assertEquals(new Receipt("t", 5, 0), producer.send(toNew).join());
    }
  }

  @Test
  void theLimitIsStoredAndOneOverFailsAlone() {
    broker.admin().createTopic("t", 1);
    try (var producer = builder().build();
        var stubs = new Stubs(broker.address())) {
      var atLimit =
          new ProducerRecord<>("t", "k", "v".repeat((1 << 20) - 4))
              .withHeader(new Header("h", "v"))
              .withRoute("r");
      var before = producer.send(atLimit);
      var over = producer.send(atLimit.withRoute("rr"));
      assertTrue(over.isDone());
      assertContains("1048577 bytes", assertFails(Reason.RECORD_TOO_LARGE, over).getMessage());
      assertEquals(1, producer.send(atLimit).join().offset());
      assertEquals(0, before.join().offset());

      // Now only the broker knows the limit.
      broker.admin().updateTopic("t", TopicConfig.newBuilder().setMaxRecordBytes(2048).build());
      List<CompletableFuture<Receipt>> futures = new ArrayList<>();
      for (String value : List.of("a", "b", "c".repeat(2049), "d")) {
        futures.add(producer.send(new ProducerRecord<>("t", value)));
      }
      assertFalse(assertFails(Reason.RECORD_TOO_LARGE, futures.get(2)).outcomeUnknown());
      producer.flush();
      assertEquals(List.of("a", "b", "d"), stubs.values("t", 0).stream().skip(2).toList());
    }
  }

  @Test
  void badRecordsFailThroughTheirFutures() {
    broker.admin().createTopic("t", 1);
    var good = new ProducerRecord<>("t", "k", "v");
    try (var producer = builder().build()) {
      for (var bad :
          List.of(
              good.withRoute("a\ud83d"),
              good.withRoute("é".repeat(128)),
              good.withHeader(new Header("\ude00", "")),
              good.withHeaders(Collections.nCopies(1025, new Header("h", ""))),
              good.withProducerTime(Instant.MAX))) {
        assertFails(Reason.INVALID_REQUEST, producer.send(bad));
      }
      assertFails(Reason.PARTITION_NOT_FOUND, producer.send(good.withPartition(1)));
      assertFails(Reason.PARTITION_NOT_FOUND, producer.send(good.withPartition(-1)));
      assertFails(Reason.TOPIC_NOT_FOUND, producer.send(new ProducerRecord<>("typo", "v")));
      assertFails(Reason.INVALID_NAME, producer.send(new ProducerRecord<>("", "v")));
      assertFails(Reason.INVALID_NAME, producer.send(new ProducerRecord<>("a b", "v")));
      assertEquals(0, producer.send(good).join().offset());
    }

    var fault = new IllegalStateException("no schema");
    Serializer<String> broken =
        (topic, data) -> {
          throw fault;
        };
    try (var producer = Producer.create(broker.properties(), Serializer.string(), broken)) {
      assertSame(fault, assertFails(Reason.SERIALIZATION, producer.send(good)).getCause());
    }
  }

  @Test
  void aTopicMadeAgainIsNoticed() {
    broker.admin().createTopic("t", 1);
    var record = new ProducerRecord<>("t", "k", "v");
    try (var producer = builder().build()) {
      producer.send(record).join();
      broker.admin().deleteTopic("t");
      broker.admin().createTopic("t", 1);
      assertFails(Reason.TOPIC_NOT_FOUND, producer.send(record));
      assertEquals(0, producer.send(record).join().offset());
    }
  }

  @Test
  void aSendThatMayNotBlockStillLearnsTheTopic() {
    broker.admin().createTopic("t", 1);
    try (var producer = builder().maxBlock(Duration.ZERO).build()) {
      var future = producer.send(new ProducerRecord<>("t", "v"));
      while (future.isCompletedExceptionally()) {
        assertFalse(assertFails(Reason.TIMEOUT, future).outcomeUnknown());
        future = producer.send(new ProducerRecord<>("t", "v"));
      }
      assertEquals(0, future.join().offset());
    }
  }

  @Test
  void aStageMaySendFlushAndClose() {
    broker.admin().createTopic("t", 1);
    var record = new ProducerRecord<>("t", "k", "v");
    var producer = builder().bufferBytes(4096).build();
    producer.send(record).join();
    broker.stop(); // So that the stage is added before its future completes.
    List<CompletableFuture<Receipt>> inner = new ArrayList<>();
    var thread =
        producer
            .send(record)
            .thenApply(
                receipt -> {
                  for (int i = 0; i < 100; i++) {
                    inner.add(producer.send(record));
                  }
                  producer.flush();
                  producer.close();
                  return Thread.currentThread().getName();
                });
    var result = new CompletableFuture<String>(); // A thread that joins a stage may run it.
    var unused = thread.whenComplete((name, failure) -> result.complete(name + " " + failure));
    broker.start();
    assertEquals("arus-producer-futures-under-test null", result.join());
    assertEquals(2, inner.get(0).join().offset());
    assertFails(Reason.BUFFER_FULL, inner.get(99));
    assertFails(Reason.CLOSED, producer.send(record));
  }

  @Test
  void kafkasNamesAreUnderstoodAndOthersWarn() {
    broker.admin().createTopic("t", 1);
    Properties properties = broker.properties();
    properties.putAll(
        Map.of(
            "key.serializer", "org.apache.kafka.common.serialization.StringSerializer",
            "value.serializer", "org.apache.kafka.common.serialization.ByteArraySerializer",
            "compression.type", "zstd",
            "acks", "0",
            "buffer.memory", 1 << 20,
            "max.block.ms", "30000",
            "delivery.timeout.ms", 30_000,
            "enable.idempotence", false,
            "linger.sm", "5"));
    PrintStream stderr = System.err;
    var log = new ByteArrayOutputStream();
    System.setErr(new PrintStream(log, true, UTF_8));
    try (Producer<String, byte[]> producer = Producer.create(properties)) {
      assertEquals(0, producer.send(new ProducerRecord<>("t", "k", new byte[1])).join().offset());
    } finally {
      System.setErr(stderr);
    }
    List<String> warnings = log.toString(UTF_8).lines().filter(l -> l.contains("setting")).toList();
    assertEquals(1, warnings.size(), warnings.toString());
    assertContains("linger.sm", warnings.get(0));

    Map.of(
            "transactional.id", "tx",
            "compression.type", "gzip",
            "acks", "2",
            "delivery.timeout.ms", "900001",
            "key.serializer", "com.example.Missing")
        .forEach(
            (name, value) -> {
              Properties bad = new Properties();
              bad.putAll(properties);
              bad.put(name, value);
              var e = assertThrows(IllegalArgumentException.class, () -> Producer.create(bad));
              assertContains(name, e.getMessage());
            });
  }
}
