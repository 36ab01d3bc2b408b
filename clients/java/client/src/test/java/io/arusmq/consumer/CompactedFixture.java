package io.arusmq.consumer;

import com.google.protobuf.ByteString;
import io.arusmq.Deserializer;
import io.arusmq.v1.Batch;
import io.arusmq.v1.CompactTopicRequest;
import io.arusmq.v1.EraseKeyRequest;
import io.arusmq.v1.TopicConfig;
import java.time.Duration;

/** A compacted topic for each test, and ways to make holes in it. */
abstract class CompactedFixture extends BrokerFixture {
  static final Deserializer<String> TEXT = Deserializer.string();

  void createCompacted(int partitions, Duration tombstoneRetention) {
    var config =
        TopicConfig.newBuilder()
            .setPartitions(partitions)
            .setCompact(true)
            .setTombstoneRetention(Commands.duration(tombstoneRetention));
    BROKER.admin().createTopic(name, config.build());
  }

  /** Publishes a record for each "key=value", and a tombstone for each "key". */
  void put(int partition, String... records) {
    Batch.Builder batch = Batch.newBuilder();
    for (String text : records) {
      String[] parts = text.split("=", 2);
      var record = batch.addRecordsBuilder().setKey(ByteString.copyFromUtf8(parts[0]));
      if (parts.length == 2) {
        record.setValue(ByteString.copyFromUtf8(parts[1]));
      }
    }
    publish(partition, batch.build());
  }

  void compact() {
    BROKER.admin().compactTopic(CompactTopicRequest.newBuilder().setName(name).build());
  }

  void erase(String key) {
    BROKER.admin().eraseKey(EraseKeyRequest.newBuilder().setName(name).setKey(key).build());
  }

  /** Makes a topic that ends at offset 9, and has records only at the offsets 2, 5 and 6. */
  void createWithHoles() {
    createCompacted(1, Duration.ofHours(1));
    put(0, "a=0", "b=1", "a=2", "b=3", "c=4", "b=5", "c=6", "x=7", "x=8");
    compact();
    erase("x");
  }
}
