package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.arusmq.v1.Send;
import io.arusmq.v1.Topic;
import io.arusmq.v1.TopicConfig;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class AttemptTest {
  /** With no count, the batch could be stored after a cut that its keys belong before. */
  @ParameterizedTest
  @CsvSource({"true, 3", "false, 0"})
  void aBatchInDoubtKeepsItsCountIfTheBrokerHasCuts(boolean hasCuts, int count) {
    Topic topic = Topic.newBuilder().setConfig(TopicConfig.newBuilder().setPartitions(3)).build();
    var queue = new PartitionQueue(new TopicState("t", topic, hasCuts), 0);
    var batch = new ProducerBatch(queue, 0, 0, new byte[0]);
    batch.inDoubt = true;

    Send send = new Attempt(batch, null).toSend(new SendOptions(Compression.NONE, false));
    assertEquals(count, send.getPartitionCount());
  }
}
