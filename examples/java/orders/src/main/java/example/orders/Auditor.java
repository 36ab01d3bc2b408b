package example.orders;

import io.arusmq.consumer.Consumer;
import io.arusmq.consumer.ConsumerRecord;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;

/** Reads orders as a program written for kafka-clients would. */
public final class Auditor {
  private Auditor() {}

  /** Returns the next orders, once there are at least this many. */
  public static List<String> audit(String server, int count) {
    Properties props = new Properties();
    props.put("bootstrap.servers", server);
    props.put("group.id", "auditor");
    props.put("key.deserializer", "org.apache.kafka.common.serialization.StringDeserializer");
    props.put("value.deserializer", "org.apache.kafka.common.serialization.StringDeserializer");

    List<String> seen = new ArrayList<>();
    try (Consumer<String, String> consumer = Consumer.create(props)) {
      consumer.subscribe(List.of("orders"));
      while (seen.size() < count) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofSeconds(1))) {
          seen.add(record.value());
        }
        consumer.commitSync();
      }
    }
    return seen;
  }
}
