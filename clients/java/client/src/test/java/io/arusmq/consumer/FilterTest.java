package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.ByteString;
import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Filter;
import io.arusmq.Reason;
import io.arusmq.Relay;
import io.arusmq.v1.Batch;
import io.arusmq.v1.Binding;
import io.arusmq.v1.CreateGroupRequest;
import io.arusmq.v1.GroupMode;
import io.arusmq.v1.Record;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class FilterTest extends BrokerFixture {
  private static final Deserializer<String> TEXT = Deserializer.string();
  private static final Filter YES = Filter.all().withRoute("yes.#");

  @BeforeEach
  void createOnePartition() {
    createTopic(1);
  }

  private Reader.Builder<String, String> reader(Filter... filters) {
    return Reader.builder(TEXT, TEXT).servers(BROKER.address()).topics(name).filters(filters);
  }

  private void createGroup(GroupMode mode) {
    var binding = Binding.newBuilder().setTopic(name).setFilter(YES.toProto());
    var request = CreateGroupRequest.newBuilder().setName(name).setMode(mode);
    BROKER.admin().createGroup(request.addBindings(binding).build());
  }

  private static Record record(String value, String key, String... namesAndValues) {
    var record = Record.newBuilder().setValue(ByteString.copyFromUtf8(value));
    for (int i = 0; i < namesAndValues.length; i += 2) {
      var header = record.addHeadersBuilder().setName(namesAndValues[i]);
      header.setValue(ByteString.copyFromUtf8(namesAndValues[i + 1]));
    }
    return record.setKey(ByteString.copyFromUtf8(key)).build();
  }

  @Test
  void aReaderGetsWhatAnyOfItsFiltersChooses() {
    var batch =
        Batch.newBuilder()
            .addRecords(record("key", "k"))
            .addRecords(record("one header of two", "x", "a", "1"))
            .addRecords(record("both headers", "x", "a", "1", "b", "anything"))
            .addRecords(record("wrong value", "x", "c", "2"))
            .addRecords(record("either header", "x", "d", ""))
            .addRecords(record("empty key", ""));
    publish(0, batch.build());
    Filter[] filters = {
      Filter.all().withKey("k"),
      Filter.all().withKey(new byte[0]),
      Filter.all().withHeader("a", "1").withHeader("b"),
      Filter.all().withHeader("c", new byte[] {'1'}).withHeader("d").withAnyHeader()
    };
    try (var reader = reader(filters).open()) {
      assertEquals(
          List.of("key@0", "both headers@2", "either header@4", "empty key@5"),
          take(reader::poll, 4).stream().map(r -> r.value() + "@" + r.offset()).toList());
    }
  }

  @Test
  void aBadPatternIsRefusedAtOnce() {
    var builder = reader(Filter.all().withRoute("orders.pa*d"));
    var refusal = assertThrows(ArusException.class, builder::open);
    assertEquals(Reason.INVALID_REQUEST, refusal.reason());
    assertTrue(refusal.getMessage().contains("pa*d"), refusal.getMessage());
  }

  @Test
  void aReaderResumesWithNoGapOrRepeat() throws IOException {
    List<Gap> gaps = new CopyOnWriteArrayList<>();
    publishRouted("no", "yes.1", "no", "yes.2", "no");
    try (var relay = new Relay(BROKER.address());
        var reader =
            reader(YES).servers(relay.address()).serversOnly(true).onGap(gaps::add).open()) {
      assertEquals(List.of("yes.1", "yes.2"), values(reader::poll, 2));
      relay.mute();
      publishRouted("yes.3", "no", "no", "yes.4");
      relay.leadTo(BROKER.address());
      assertEquals(List.of("yes.3", "yes.4"), values(reader::poll, 2));
    }
    assertEquals(List.of(), gaps);
  }

  @ParameterizedTest
  @EnumSource(names = {"GROUP_MODE_STREAM", "GROUP_MODE_QUEUE"})
  void aListenerFailsTheRightRecordAndEndsAtTheEnd(GroupMode mode) throws Exception {
    createGroup(mode);
    publishRouted("no", "yes.1", "no", "no", "yes.fails", "no");
    List<String> story = new CopyOnWriteArrayList<>();
    Handler<String, String> handler =
        r -> {
          story.add(r.offset() + "#" + r.attempt());
          if (r.route().equals("yes.fails") && r.attempt() == 1) {
            throw new RetryAfterException(Duration.ZERO, "not yet");
          }
        };
    var builder = Listener.builder(TEXT, TEXT).servers(BROKER.address()).group(name);
    runUntil(builder.start(handler), () -> committed(0) == 6);
    assertEquals(List.of("1#1", "4#1", "4#2"), story);
  }

  @Test
  void aPollPassesWhatDoesNotMatchAndCommitsNoRecordUnasked() throws InterruptedException {
    createGroup(GroupMode.GROUP_MODE_STREAM);
    publishRouted("yes.1", "no", "yes.2", "no", "no");
    try (var consumer =
        Consumer.builder(TEXT, TEXT).servers(BROKER.address()).group(name).build()) {
      consumer.subscribe(List.of());
      var records = take(consumer::poll, 2);
      await(() -> consumer.poll(MOMENT).isEmpty() && consumer.position(first) == 5);
      assertEquals(0, committed(0));
      consumer.commitSync(records.get(0));
      assertTrue(committed(0) <= 2, "yes.2 was committed");
      consumer.commitSync(records.get(1));
      assertEquals(5, committed(0));
    }
  }
}
