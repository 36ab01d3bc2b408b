package io.arusmq.admin;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Filter;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.junit.ArusBroker;
import io.arusmq.v1.Binding;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.Group;
import io.arusmq.v1.GroupMode;
import io.arusmq.v1.Retention;
import io.arusmq.v1.SeekGroupRequest;
import io.arusmq.v1.Topic;
import io.arusmq.v1.TopicConfig;
import io.arusmq.v1.UpdateGroupRequest;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.api.function.Executable;

@Timeout(120)
class AdminTest {
  @RegisterExtension final ArusBroker broker = new ArusBroker();

  private static Reason refusal(Executable call) {
    return assertThrows(ArusException.class, call).reason();
  }

  @Test
  void managesTopicsAndGroups() {
    Admin admin = broker.admin();
    admin.createTopic("t", 1);
    assertEquals(Reason.TOPIC_EXISTS, refusal(() -> admin.createTopic("t", 1)));
    admin.updateTopic("t", TopicConfig.newBuilder().setPartitions(3).build());
    assertEquals(3, admin.describeTopic("t").getPartitionsCount());

    var binding = Binding.newBuilder().setTopic("t");
    admin.createGroup(CreateGroupRequest.newBuilder().setName("g").addBindings(binding).build());
    var seek = SeekGroupRequest.newBuilder().setName("g").setTo(Position.latest().toProto());
    assertEquals(3, admin.seekGroup(seek.build()).size());
    assertEquals(0, admin.listDeadLetters("g").count() + admin.redriveDeadLetters("g"));
    assertEquals(
        Reason.OFFSET_OUT_OF_RANGE, refusal(() -> admin.purgeDeadLetters("g", List.of(0L))));

    admin.deleteGroup("g");
    admin.deleteTopic("t");
    assertEquals(Reason.GROUP_NOT_FOUND, refusal(() -> admin.describeGroup("g")));
    assertEquals(List.of(), admin.listTopics().map(Topic::getName).toList());
  }

  @Test
  void bindsAndUnbindsAQueueOnAnUntilAckedTopic() {
    Admin admin = broker.admin();
    var untilAcked =
        TopicConfig.newBuilder().setRetention(Retention.newBuilder().setUntilAcked(true));
    assertTrue(
        admin.createTopic("t", untilAcked.build()).getConfig().getRetention().getUntilAcked());

    Binding paid = binding(Filter.all().withRoute("*.paid"));
    Binding urgent = binding(Filter.all().withHeader("urgent"));
    var create = CreateGroupRequest.newBuilder().setName("g").setMode(GroupMode.GROUP_MODE_QUEUE);
    Group group = admin.createGroup(create.addBindings(paid).addBindings(urgent).build());
    assertEquals(GroupMode.GROUP_MODE_QUEUE, group.getMode());
    assertEquals(Set.of(paid, urgent), Set.copyOf(group.getBindingsList()));

    var update = UpdateGroupRequest.newBuilder().setName("g").addUnbind(paid);
    assertEquals(List.of(urgent), admin.updateGroup(update.build()).getBindingsList());
  }

  private static Binding binding(Filter filter) {
    return Binding.newBuilder().setTopic("t").setFilter(filter.toProto()).build();
  }

  @Test
  void listsRunOverSeveralPages() {
    List<String> names = IntStream.range(100, 350).mapToObj(n -> "g" + n).toList();
    names.forEach(
        n -> broker.admin().createGroup(CreateGroupRequest.newBuilder().setName(n).build()));
    assertEquals(names, broker.admin().listGroups().map(g -> g.getGroup().getName()).toList());
  }

  @Test
  void aDeadAddressIsNamedAndTriedAgainLater() {
    broker.stop();
    try (Admin admin = Admin.builder().servers(broker.address()).build()) {
      var failure = assertThrows(ArusException.class, () -> admin.createTopic("t", 1));
      assertTrue(failure.getMessage().contains(broker.address()), failure.getMessage());
      assertFalse(failure.outcomeUnknown());
      broker.start();
      assertEquals("t", admin.createTopic("t", 1).getName());
    }
  }

  @Test
  void everyReasonOfTheBrokersHasAName() {
    var known = Arrays.stream(Reason.values()).map(reason -> "REASON_" + reason).toList();
    for (var reason : io.arusmq.v1.Reason.getDescriptor().getValues()) {
      assertTrue(reason.getNumber() == 0 || known.contains(reason.getName()), reason.getName());
    }
  }
}
