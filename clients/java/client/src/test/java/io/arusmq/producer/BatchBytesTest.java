package io.arusmq.producer;

import static io.arusmq.producer.ProducerBatch.FULL_BYTES;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotSame;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.ByteString;
import io.arusmq.v1.Send;
import io.arusmq.v1.Topic;
import io.arusmq.v1.TopicConfig;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What becomes of a batch's array, which no caller can see. */
class BatchBytesTest {
  private final ProducerLock lock = new ProducerLock("timers");
  private final Buffer buffer = new Buffer(lock, 2L * FULL_BYTES, "completer");
  private final Topic topic =
      Topic.newBuilder().setConfig(TopicConfig.newBuilder().setPartitions(1)).build();
  private final PartitionQueue queue = new PartitionQueue(new TopicState("t", topic, true), 0);

  private ProducerBatch open(int size) {
    ProducerBatch batch = new ProducerBatch(queue, 0, 0, buffer.newArray(size));
    buffer.hold(batch);
    return batch;
  }

  private byte[] released(int attempts, boolean stored) {
    ProducerBatch batch = open(FULL_BYTES);
    for (int i = 1; i <= attempts; i++) {
      queue.launch(batch, i);
    }
    batch.stored = stored;
    lock.run(() -> buffer.release(batch));
    return batch.bytes;
  }

  @Test
  void aStoredBatchsArrayIsReusedOnce() {
    byte[] array = released(1, true);
    assertSame(array, buffer.newArray(FULL_BYTES));
    assertNotSame(array, buffer.newArray(FULL_BYTES));
  }

  @ParameterizedTest
  @CsvSource({"1, false", "2, true"})
  void anArrayThatASenderMayStillReadIsNotReused(int attempts, boolean stored) {
    assertNotSame(released(attempts, stored), buffer.newArray(FULL_BYTES));
  }

  @Test
  void spareArraysGiveWayToRecords() {
    byte[] array = released(1, true);
    open(FULL_BYTES + 1);
    assertNotSame(array, buffer.newArray(FULL_BYTES));
  }

  @Test
  void aSendLeavesRoomForTheStoredHeader() throws IOException {
    ProducerBatch batch = open(0);
    var record = new RawRecord(null, new byte[] {7}, List.of(), null, "");
    batch.add(record, false, new CompletableFuture<>());
    Send send = new Attempt(batch, null).toSend(new SendOptions(Compression.NONE, false));

    var sent = send.getUnknownFields().toByteString();
    assertTrue(sent.endsWith(ByteString.copyFrom(batch.bytes, 0, batch.size)));
    assertTrue(sent.size() - batch.size >= 86);
    var records = Send.parseFrom(send.toByteString()).getBatch().getRecordsList();
    assertEquals(1, records.size());
    assertEquals(ByteString.copyFrom(new byte[] {7}), records.get(0).getValue());
  }
}
