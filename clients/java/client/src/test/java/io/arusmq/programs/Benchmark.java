package io.arusmq.programs;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.arusmq.Deserializer;
import io.arusmq.Serializer;
import io.arusmq.consumer.Listener;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.Receipt;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Random;
import java.util.concurrent.CompletableFuture;

/**
 * The Java side of tests/load. It takes a broker's address, and then lines of "produce|consume
 * TOPIC RECORDS BYTES", and answers each when it is done.
 */
public final class Benchmark {
  private Benchmark() {}

  public static void main(String[] args) throws Exception {
    var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      String[] words = line.split(" ", -1);
      int records = Integer.parseInt(words[2]);
      if (words[0].equals("produce")) {
        produce(args[0], words[1], records, Integer.parseInt(words[3]));
      } else {
        consume(args[0], words[1], records);
      }
      System.out.println("done");
    }
  }

  private static void produce(String server, String topic, int records, int bytes) {
    byte[] value = new byte[bytes];
    new Random(1).nextBytes(value);
    try (var producer =
        Producer.builder(Serializer.bytes(), Serializer.bytes()).servers(server).build()) {
      CompletableFuture<Receipt> last = null;
      for (int i = 0; i < records; i++) {
        last = producer.send(new ProducerRecord<>(topic, value));
      }
      if (last.join().offset() != records - 1) {
        throw new IllegalStateException("the last record is at " + last.join());
      }
    }
  }

  private static void consume(String server, String topic, int records) {
    var seenAll = new CompletableFuture<Void>();
    try (var listener =
        Listener.builder(Deserializer.bytes(), Deserializer.bytes())
            .servers(server)
            .group(topic)
            .topics(topic)
            .start(
                record -> {
                  if (record.offset() == records - 1) {
                    seenAll.complete(null);
                  }
                })) {
      CompletableFuture.anyOf(seenAll, listener.termination()).join();
    }
  }
}
