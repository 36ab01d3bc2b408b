package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.arusmq.Reason;
import io.arusmq.Relay;
import io.arusmq.internal.Errors;
import io.arusmq.v1.Batch;
import io.arusmq.v1.FetchRequest;
import io.arusmq.v1.PublishRequest;
import io.arusmq.v1.Record;
import io.grpc.StatusRuntimeException;
import java.io.IOException;
import java.util.List;
import org.junit.jupiter.api.Test;

/** What a partition keeps of a producer that has closed. */
class CloseTest extends ProducerFixture {
  /**
   * Returns why the partition refuses a batch far ahead of its first producer, once that is no
   * longer the gap in the sequence of an open one.
   */
  private Reason refusalOnceClosed(Stubs stubs) {
    var stored = stubs.broker.fetch(FetchRequest.newBuilder().setTopic("t").build());
    var batch =
        Batch.newBuilder()
            .setProducerId(stored.getBatches(0).getProducerId())
            .setSequence(1000)
            .addRecords(Record.getDefaultInstance());
    var probe = PublishRequest.newBuilder().setTopic("t").setPartition(0).setBatch(batch).build();
    while (true) {
      var refusal = assertThrows(StatusRuntimeException.class, () -> stubs.broker.publish(probe));
      Reason reason = Errors.from(refusal, broker.address()).reason();
      if (reason != Reason.SEQUENCE_GAP) {
        return reason;
      }
    }
  }

  @Test
  void closingFreesTheProducersEntry() {
    broker.admin().createTopic("t", 1);
    try (var producer = builder().build()) {
      producer.send(new ProducerRecord<>("t", "a")).join();
    }
    try (var stubs = new Stubs(broker.address())) {
      assertEquals(Reason.UNKNOWN_PRODUCER, refusalOnceClosed(stubs));
    }
  }

  @Test
  void theIdIsKeptIfAnAttemptGotNoAnswer() throws IOException {
    broker.admin().createTopic("t", 1);
    try (var relay = new Relay(broker.address());
        var stubs = new Stubs(broker.address())) {
      try (var producer = builder().servers(relay.address()).build()) {
        producer.send(new ProducerRecord<>("t", "heard")).join();
        relay.mute();
        var repeated = producer.send(new ProducerRecord<>("t", "unheard"));
        while (stubs.values("t", 0).size() < 2) {
          Thread.onSpinWait();
        }
        relay.leadTo(broker.address());
        repeated.join();
      }
      assertEquals(Reason.INVALID_REQUEST, refusalOnceClosed(stubs));
      assertEquals(List.of("heard", "unheard"), stubs.values("t", 0));
    }
  }
}
