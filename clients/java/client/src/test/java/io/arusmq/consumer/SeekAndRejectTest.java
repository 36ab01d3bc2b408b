package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.arusmq.Position;
import io.arusmq.admin.Admin;
import io.arusmq.v1.Binding;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.DeadLetter;
import io.arusmq.v1.RejectRecordRequest;
import io.arusmq.v1.SeekGroupRequest;
import io.arusmq.v1.TrimTopicRequest;
import java.util.List;
import org.junit.jupiter.api.Test;

/** What an operator does to a group that is behind or held up. */
class SeekAndRejectTest extends QueueFixture {
  private final Admin admin = BROKER.admin();

  @Test
  void aConfirmedSeekSkipsOnlyWhatWasPreviewed() {
    var binding = Binding.newBuilder().setTopic(name);
    admin.createGroup(CreateGroupRequest.newBuilder().setName(name).addBindings(binding).build());
    publish(0, "a", "b");
    var request = SeekGroupRequest.newBuilder().setName(name).setTo(Position.latest().toProto());
    var preview = admin.previewSeek(request.build());
    assertEquals(2, preview.getMoves(0).getEffect().getSkipped());
    assertEquals(0, committed(0));

    publish(0, "c");
    assertEquals(preview, admin.confirmSeek(name, preview));
    assertEquals(2, committed(0));
  }

  @Test
  void aConfirmedTrimDeletesOnlyWhatWasPreviewed() {
    publish(0, "a", "b");
    var request = TrimTopicRequest.newBuilder().setName(name);
    var preview = admin.previewTrim(request.setBefore(Position.latest().toProto()).build());
    assertEquals(0, admin.describeTopic(name).getPartitions(0).getStartOffset());

    publish(0, "c");
    assertEquals(preview, admin.confirmTrim(name, preview));
    assertEquals(2, admin.describeTopic(name).getPartitions(0).getStartOffset());
  }

  @Test
  void aQueueMemberGoesOnAfterItsRecordIsRejected() throws Exception {
    rejectTheRecordOfAHangingHandler(Mode.QUEUE);
  }

  @Test
  void aStreamMemberGoesOnAfterItsRecordIsRejected() throws Exception {
    rejectTheRecordOfAHangingHandler(Mode.STREAM);
  }

  private void rejectTheRecordOfAHangingHandler(Mode mode) throws Exception {
    publishKeyed("a1", "a2");
    Handler<String, String> handler =
        record -> {
          if (record.offset() == 0) {
            noteAndWait(record);
          } else {
            note(record);
          }
        };
    Listener listener = member().mode(mode).start(handler);
    await(() -> story.size() == 1);
    admin.rejectRecord(
        RejectRecordRequest.newBuilder().setGroup(name).setTopic(name).setOffset(0).build());
    if (mode == Mode.STREAM) {
      gate.countDown(); // Only a queue's listener interrupts the handler.
    }
    runUntil(listener, () -> committed(0) == 2);
    assertEquals(List.of("a1#1", "a2#1"), story);
    assertEquals(
        List.of(0L), admin.listDeadLetters(name).map(DeadLetter::getSourceOffset).toList());
  }
}
