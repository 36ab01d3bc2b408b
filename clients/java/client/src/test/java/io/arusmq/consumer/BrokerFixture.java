package io.arusmq.consumer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.ByteString;
import io.arusmq.TopicPartition;
import io.arusmq.junit.ArusBroker;
import io.arusmq.v1.Batch;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.GroupPartitionStatus;
import io.arusmq.v1.PublishRequest;
import io.grpc.Deadline;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

/** A real broker for each test class, and a topic and a group of one name for each test. */
@Timeout(60)
abstract class BrokerFixture {
  @RegisterExtension static final ArusBroker BROKER = new ArusBroker();

  static final Duration PATIENCE = Duration.ofSeconds(20);
  static final Duration MOMENT = Duration.ofMillis(20);
  private static final AtomicInteger NAMES = new AtomicInteger();

  final String name = "t" + NAMES.incrementAndGet();
  final TopicPartition first = new TopicPartition(name, 0);
  final TopicPartition second = new TopicPartition(name, 1);

  void createTopic(int partitions) {
    BROKER.admin().createTopic(name, partitions);
  }

  void publish(int partition, String... values) {
    Batch.Builder batch = Batch.newBuilder();
    for (String value : values) {
      batch.addRecordsBuilder().setValue(ByteString.copyFromUtf8(value));
    }
    publish(partition, batch.build());
  }

  void publish(int partition, Batch batch) {
    ManagedChannel channel =
        Grpc.newChannelBuilder(BROKER.address(), InsecureChannelCredentials.create()).build();
    try {
      var request =
          PublishRequest.newBuilder().setTopic(name).setPartition(partition).setBatch(batch);
      var stub = BrokerServiceGrpc.newBlockingStub(channel);
      assertTrue(stub.publish(request.build()).getOutcomesCount() > 0);
    } finally {
      channel.shutdownNow();
    }
  }

  /** Publishes to the first partition, with each value as its record's route too. */
  void publishRouted(String... routes) {
    Batch.Builder batch = Batch.newBuilder();
    for (String route : routes) {
      batch.addRecordsBuilder().setRoute(route).setValue(ByteString.copyFromUtf8(route));
    }
    publish(0, batch.build());
  }

  long committed(int partition) {
    return BROKER.admin().describeGroup(name).getPartitionsList().stream()
        .filter(p -> p.getTopic().equals(name) && p.getPartition() == partition)
        .mapToLong(GroupPartitionStatus::getCommittedOffset)
        .sum();
  }

  static void await(BooleanSupplier condition) throws InterruptedException {
    Deadline deadline = Session.after(PATIENCE);
    while (!condition.getAsBoolean()) {
      assertFalse(deadline.isExpired(), "the condition never came true");
      Thread.sleep(5);
    }
  }

  /** Closes a listener once the condition is met, and checks that it ended cleanly. */
  static void runUntil(Listener listener, BooleanSupplier condition) throws Exception {
    try (listener) {
      await(() -> condition.getAsBoolean() || listener.termination().isDone());
    }
    listener.termination().get();
  }

  /** Polls until there are at least count records. */
  static <K, V> List<ConsumerRecord<K, V>> take(
      Function<Duration, ConsumerRecords<K, V>> poll, int count) {
    List<ConsumerRecord<K, V>> records = new ArrayList<>();
    while (records.size() < count) {
      ConsumerRecords<K, V> polled = poll.apply(PATIENCE);
      assertFalse(polled.isEmpty(), () -> "got only " + records);
      polled.forEach(records::add);
    }
    return records;
  }

  static List<String> values(Function<Duration, ConsumerRecords<String, String>> poll, int count) {
    return take(poll, count).stream().map(r -> String.valueOf(r.value())).toList();
  }

  static String[] numbers(int from, int to) {
    return IntStream.range(from, to).mapToObj(Integer::toString).toArray(String[]::new);
  }

  /** Reads text, and refuses "bad". */
  static String picky(String topic, byte[] data) throws IOException {
    String text = new String(data, UTF_8);
    if (text.equals("bad")) {
      throw new IOException("not a value of " + topic);
    }
    return text;
  }

  /** Notes what happens to this test's topic. */
  class Rebalances implements RebalanceListener {
    final List<String> events = new CopyOnWriteArrayList<>();

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
      note("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
      note("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
      note("lost", partitions);
    }

    private void note(String what, Collection<TopicPartition> partitions) {
      partitions.stream().filter(p -> p.topic().equals(name)).forEach(p -> events.add(what));
    }
  }
}
