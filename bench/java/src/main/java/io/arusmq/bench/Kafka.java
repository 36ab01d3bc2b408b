package io.arusmq.bench;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's client, with batches, lingering and buffers raised for throughput. */
record Kafka(String server) implements Driver.Client {
  @Override
  public void produce(String topic, Load load) {
    Map<String, Object> settings =
        Map.ofEntries(
            Map.entry("bootstrap.servers", server),
            Map.entry("batch.size", 256 << 10),
            Map.entry("linger.ms", 10),
            Map.entry("send.buffer.bytes", -1));
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
      producer.partitionsFor(topic);
      load.produce(value -> producer.send(new ProducerRecord<>(topic, value)), producer::flush);
    }
  }

  @Override
  public void consume(String topic, Load load) {
    Map<String, Object> settings =
        Map.ofEntries(
            Map.entry("bootstrap.servers", server),
            Map.entry("group.id", topic),
            Map.entry("auto.offset.reset", "earliest"),
            Map.entry("max.poll.records", 10_000),
            Map.entry("receive.buffer.bytes", -1));
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
      consumer.subscribe(List.of(topic));
      load.consume(
          () -> consumer.poll(Duration.ofSeconds(1)).forEach(r -> load.receive(r.value())),
          consumer::commitSync);
    }
  }
}
