package io.arusmq.bench;

import io.arusmq.Deserializer;
import io.arusmq.Serializer;
import io.arusmq.consumer.Consumer;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import java.time.Duration;
import java.util.List;

/** Arus's client. Its polls are as large as Kafka's, and all else is the default. */
record Arus(String server) implements Driver.Client {
  @Override
  public void produce(String topic, Load load) {
    try (var producer =
        Producer.builder(Serializer.bytes(), Serializer.bytes()).servers(server).build()) {
      load.produce(value -> producer.send(new ProducerRecord<>(topic, value)), producer::flush);
    }
  }

  @Override
  public void consume(String topic, Load load) {
    try (var consumer =
        Consumer.builder(Deserializer.bytes(), Deserializer.bytes())
            .servers(server)
            .group(topic)
            .maxPollRecords(10_000)
            .build()) {
      consumer.subscribe(List.of(topic));
      load.consume(
          () -> consumer.poll(Duration.ofSeconds(1)).forEach(r -> load.receive(r.value())),
          consumer::commitSync);
    }
  }
}
