package io.arusmq.consumer;

import com.google.protobuf.ByteString;
import io.arusmq.Deserializer;
import io.arusmq.v1.Backlog;
import io.arusmq.v1.Batch;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.BeforeEach;

/** A topic of one partition, and listeners that take it as a queue. */
abstract class QueueFixture extends BrokerFixture {
  /** Each call of a handler, as "value#attempt". */
  final List<String> story = new CopyOnWriteArrayList<>();

  final CountDownLatch gate = new CountDownLatch(1);

  @BeforeEach
  final void createOnePartition() {
    createTopic(1);
  }

  Listener.Builder<String, String> member() {
    return Listener.builder(Deserializer.string(), Deserializer.string())
        .servers(BROKER.address())
        .serversOnly(true)
        .group(name)
        .topics(name)
        .mode(Mode.QUEUE);
  }

  /** Publishes each value under its first letter as the key. */
  void publishKeyed(String... values) {
    Batch.Builder batch = Batch.newBuilder();
    for (String value : values) {
      batch
          .addRecordsBuilder()
          .setKey(ByteString.copyFromUtf8(value.substring(0, 1)))
          .setValue(ByteString.copyFromUtf8(value));
    }
    publish(0, batch.build());
  }

  void note(ConsumerRecord<String, String> record) {
    story.add(record.value() + "#" + record.attempt());
  }

  void noteAndWait(ConsumerRecord<String, String> record) throws InterruptedException {
    note(record);
    gate.await();
  }

  List<String> sortedStory() {
    return story.stream().sorted().toList();
  }

  Backlog backlog() {
    return BROKER.admin().describeGroup(name).getSummary().getBacklog();
  }
}
