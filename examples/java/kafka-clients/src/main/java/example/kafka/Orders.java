package example.kafka;

import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends orders and reads them in a group, with Kafka's own client. Nothing here knows of Arus. */
public final class Orders {
  private Orders() {}

  /** Takes the broker's address, the group protocol (classic or consumer), and customer=item. */
  public static void main(String[] args) throws ExecutionException, InterruptedException {
    List<String> orders = List.of(args).subList(2, args.length);
    send(args[0], orders);
    read(args[0], args[1], orders.size());
  }

  private static void send(String server, List<String> orders)
      throws ExecutionException, InterruptedException {
    Properties props = new Properties();
    props.put("bootstrap.servers", server);
    props.put("key.serializer", StringSerializer.class);
    props.put("value.serializer", StringSerializer.class);

    try (KafkaProducer<String, String> producer = new KafkaProducer<>(props)) {
      for (String order : orders) {
        String[] parts = order.split("=", 2);
        producer.send(new ProducerRecord<>("orders", parts[0], parts[1])).get();
      }
    }
  }

  private static void read(String server, String protocol, int count) {
    Properties props = new Properties();
    props.put("bootstrap.servers", server);
    props.put("group.id", "billing");
    props.put("group.protocol", protocol);
    props.put("enable.auto.commit", "false");
    props.put("auto.offset.reset", "earliest");
    props.put("key.deserializer", StringDeserializer.class);
    props.put("value.deserializer", StringDeserializer.class);

    try (KafkaConsumer<String, String> consumer = new KafkaConsumer<>(props)) {
      consumer.subscribe(List.of("orders"));
      int seen = 0;
      while (seen < count) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofSeconds(1))) {
          System.out.println(record.key() + "=" + record.value());
          seen++;
        }
        consumer.commitSync();
      }
    }
  }
}
