package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.arusmq.Deserializer;
import io.arusmq.admin.Admin;
import io.arusmq.v1.CountDeadLettersRequest;
import io.arusmq.v1.DeadLetter;
import io.arusmq.v1.DeadLetterFilter;
import io.arusmq.v1.ListDeadLettersRequest;
import java.util.List;
import org.junit.jupiter.api.Test;

class DeadLettersTest extends BrokerFixture {
  private void rejectUpTo(long end) throws Exception {
    Handler<String, String> handler =
        r -> {
          throw new RejectException("offset " + r.offset());
        };
    var builder = Listener.builder(Deserializer.string(), Deserializer.string());
    builder.servers(BROKER.address()).group(name).topics(name);
    runUntil(builder.start(handler), () -> committed(0) == end);
  }

  @Test
  void aSearchGoesOnToItsEndAndAPurgeTakesOnlyWhatWasCounted() throws Exception {
    createTopic(1);
    for (int i = 0; i < 21; i++) { // The broker reads 19 of this size in one call.
      publish(0, "x".repeat(900_000));
    }
    rejectUpTo(21);
    Admin admin = BROKER.admin();
    var filter = DeadLetterFilter.newBuilder().setErrorContains("offset 2").build();
    var count = CountDeadLettersRequest.newBuilder().setGroup(name).setFilter(filter).build();
    var counted = admin.countDeadLetters(count);
    assertEquals(2, counted.getCount());

    publish(0, "later");
    rejectUpTo(22);
    assertEquals(2, admin.purgeDeadLetters(name, counted.getSelection()));
    var list = ListDeadLettersRequest.newBuilder().setGroup(name).setFilter(filter).build();
    assertEquals(
        List.of(21L), admin.listDeadLetters(list).map(DeadLetter::getSourceOffset).toList());
    assertEquals(1, admin.redriveDeadLetters(name, admin.countDeadLetters(count).getSelection()));
  }
}
