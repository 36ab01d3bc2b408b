package io.arusmq.admin;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.junit.ArusBroker;
import io.arusmq.v1.Topic;
import io.arusmq.v1.TopicConfig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

@Timeout(120)
class TopicIdTest {
  @RegisterExtension final ArusBroker broker = new ArusBroker();

  @Test
  void aChangeToAnEarlierTopicLeavesTheOneThatHasItsName() {
    Admin admin = broker.admin();
    Topic old = admin.createTopic("t", 1);
    admin.deleteTopic(old);
    Topic current = admin.createTopic("t", 1);
    TopicConfig grown = TopicConfig.newBuilder().setPartitions(2).build();

    var update = assertThrows(ArusException.class, () -> admin.updateTopic(old, grown));
    assertEquals(Reason.TOPIC_NOT_FOUND, update.reason());
    var deletion = assertThrows(ArusException.class, () -> admin.deleteTopic(old));
    assertEquals(Reason.TOPIC_NOT_FOUND, deletion.reason());
    assertEquals(current, admin.describeTopic("t").getTopic());

    assertEquals(2, admin.updateTopic(current, grown).getConfig().getPartitions());
  }
}
