package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.github.luben.zstd.Zstd;
import com.google.protobuf.ByteString;
import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Header;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.v1.Batch;
import io.arusmq.v1.Compression;
import java.io.IOException;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import net.jpountz.lz4.LZ4FrameOutputStream;
import org.junit.jupiter.api.Test;

class ReaderTest extends BrokerFixture {
  private Reader.Builder<String, String> reader() {
    return Reader.builder(Deserializer.string(), BrokerFixture::picky)
        .servers(BROKER.address())
        .topics(name);
  }

  @Test
  void resumesAcrossARestartWithNoGapOrRepeat() {
    createTopic(1);
    publish(0, "before");
    try (var reader = reader().from(Position.latest()).open()) {
      publish(0, numbers(0, 700));
      assertEquals(List.of(numbers(0, 500)), values(reader::poll, 500));
      BROKER.kill();
      BROKER.start();
      publish(0, numbers(700, 800));
      assertEquals(List.of(numbers(500, 800)), values(reader::poll, 300));
    }
  }

  @Test
  void startsInsideABatchAndReportsABadRecordOnce() {
    createTopic(2);
    publish(1, "a", "b", "bad", "c");
    try (var reader = reader().partitions(1).from(Position.atOffset(1)).open()) {
      assertEquals(List.of("b"), values(reader::poll, 1));
      var bad = assertThrows(DeserializationException.class, () -> reader.poll(PATIENCE));
      assertEquals(2, bad.record().offset());
      assertEquals(List.of("c"), values(reader::poll, 1));
    }
  }

  @Test
  void readsPastThePartitionWindow() {
    createTopic(1);
    try (var reader = reader().open()) {
      for (int i = 0; i < 8; i++) {
        publish(0, "x".repeat(900_000));
      }
      assertEquals(7, take(reader::poll, 8).get(7).offset());
    }
  }

  @Test
  void decodesEveryFieldUnderEachCompression() throws IOException {
    createTopic(1);
    Batch.Builder batch = Batch.newBuilder();
    var full =
        batch.addRecordsBuilder().setKey(ByteString.EMPTY).setRoute("a.b").setProducerTimeMs(7);
    full.setValue(ByteString.copyFromUtf8("nilai é"));
    full.addHeadersBuilder().setName("h").setValue(ByteString.copyFromUtf8("1"));
    full.addHeadersBuilder().setName("h");
    full.addHeadersBuilder().setName("h").setNullValue(true);
    batch.addRecordsBuilder();
    byte[] plain = batch.build().toByteArray();

    publish(0, batch.build());
    var zstd =
        ByteString.copyFrom(Zstd.compress(Arrays.copyOf(plain, 5)))
            .concat(ByteString.copyFrom(Zstd.compress(Arrays.copyOfRange(plain, 5, plain.length))));
    publish(0, compressed(Compression.COMPRESSION_ZSTD, zstd));
    var lz4 = ByteString.newOutput();
    try (var out = new LZ4FrameOutputStream(lz4)) {
      out.write(plain);
    }
    publish(0, compressed(Compression.COMPRESSION_LZ4, lz4.toByteString()));

    try (var reader = reader().open()) {
      var records = take(reader::poll, 6);
      for (int i = 0; i < 6; i += 2) {
        var r = records.get(i);
        assertEquals(List.of("", "nilai é", "a.b"), Arrays.asList(r.key(), r.value(), r.route()));
        assertEquals(
            List.of(new Header("h", "1"), new Header("h", ""), Header.ofNull("h")), r.headers());
        assertEquals(0, r.headers().get(2).value().length);
        assertEquals(Instant.ofEpochMilli(7), r.producerTime());
        assertEquals(0, r.attempt());
        var bare = records.get(i + 1);
        assertNull(bare.key());
        assertNull(bare.value());
        assertNull(bare.producerTime());
      }
    }
  }

  private static Batch compressed(Compression compression, ByteString records) {
    return Batch.newBuilder().setCompression(compression).setCompressedRecords(records).build();
  }

  @Test
  void endsWhenItsTopicIsDeleted() {
    createTopic(1);
    try (var reader = reader().open()) {
      BROKER.admin().deleteTopic(name);
      var failure = assertThrows(ArusException.class, () -> reader.poll(PATIENCE));
      assertEquals(Reason.TOPIC_NOT_FOUND, failure.reason());
    }
  }
}
