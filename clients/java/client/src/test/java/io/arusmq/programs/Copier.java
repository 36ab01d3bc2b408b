package io.arusmq.programs;

import io.arusmq.Deserializer;
import io.arusmq.Serializer;
import io.arusmq.consumer.Listener;
import io.arusmq.consumer.Mode;
import io.arusmq.producer.ProducerRecord;

/**
 * Copies a topic exactly once, until its input ends or it is killed. Its arguments are SERVERS MODE
 * FROM TO. Its group, its member id and its producer are named after FROM.
 */
public final class Copier {
  private Copier() {}

  public static void main(String[] args) throws Exception {
    Listener listener =
        Listener.builder(Deserializer.string(), Deserializer.string())
            .servers(args[0])
            .serversOnly(true)
            .mode(Mode.valueOf(args[1]))
            .topics(args[2])
            .group(args[2])
            .memberId(args[2])
            .producerName(args[2])
            .startExactlyOnce(
                Serializer.string(),
                Serializer.string(),
                (record, output) ->
                    output.send(new ProducerRecord<>(args[3], record.key(), record.value())));
    try (listener) {
      System.in.readAllBytes();
    }
  }
}
