package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.arusmq.Deserializer;
import io.arusmq.Serializer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.TransactionalProducer;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;

/** A topic of inputs and a topic of outputs, with the clients that go between them. */
abstract class TransactionFixture extends BrokerFixture {
  static final Serializer<String> STRING = Serializer.string();
  private static final String END = "the end";

  final String out = name + "-out";

  @BeforeEach
  final void createTopics() {
    createTopic(2);
    BROKER.admin().createTopic(out, 1);
  }

  static TransactionalProducer.Builder<String, String> producer() {
    return TransactionalProducer.builder(STRING, STRING).servers(BROKER.address());
  }

  Listener.Builder<String, String> worker(Mode mode) {
    return Listener.builder(Deserializer.string(), Deserializer.string())
        .servers(BROKER.address())
        .serversOnly(true)
        .group(name)
        .topics(name)
        .mode(mode);
  }

  ProducerRecord<String, String> toOut(String value) {
    return new ProducerRecord<>(out, value);
  }

  /** An exactly-once handler that copies each value to the outputs. */
  void copy(ConsumerRecord<String, String> record, Output<String, String> output) {
    output.send(toOut(record.value()));
  }

  /** Returns whether the group has settled every record. */
  boolean drained() {
    var summary = BROKER.admin().describeGroup(name).getSummary();
    return summary.getLag() == 0;
  }

  /** Returns all the committed outputs. It waits for the transactions that are open. */
  List<String> outputs() {
    try (var producer = producer().build();
        var transaction = producer.begin();
        var reader =
            Reader.builder(Deserializer.string(), Deserializer.string())
                .servers(BROKER.address())
                .topics(out)
                .open()) {
      var unused = transaction.send(toOut(END));
      transaction.commit();
      List<String> values = new ArrayList<>();
      while (!values.contains(END)) {
        values.addAll(values(reader::poll, 1));
      }
      assertEquals(END, values.remove(values.size() - 1));
      return values;
    }
  }

  static List<String> sorted(List<String> values) {
    return values.stream().sorted().toList();
  }
}
