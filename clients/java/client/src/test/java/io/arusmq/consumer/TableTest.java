package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.Relay;
import io.arusmq.v1.CompactTopicRequest;
import io.arusmq.v1.TopicConfig;
import io.arusmq.v1.TrimTopicRequest;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class TableTest extends CompactedFixture {
  private static final Duration HOUR = Duration.ofHours(1);

  /** The ways in which a tombstone can disappear. */
  enum Removal {
    COMPACTION,
    TRIM,
    ERASURE
  }

  /** Each call of onChange, as "key=value" or, for a deletion, "key". */
  private final List<String> changes = new CopyOnWriteArrayList<>();

  private Table.Builder<String, String> table() {
    return Table.builder(TEXT, BrokerFixture::picky)
        .servers(BROKER.address())
        .serversOnly(true)
        .topic(name)
        .onChange((key, value) -> changes.add(value == null ? key : key + "=" + value));
  }

  private Map<String, String> load() throws Exception {
    try (var table = table().open()) {
      table.caughtUp().get();
      return table.snapshot();
    }
  }

  private static ArusException assertFails(Reason reason, CompletableFuture<Void> future) {
    Throwable cause = assertThrows(ExecutionException.class, future::get).getCause();
    ArusException failure = assertInstanceOf(ArusException.class, cause);
    assertEquals(reason, failure.reason(), failure.getMessage());
    return failure;
  }

  /** Removes the topic's only tombstone, which has the key "gone" and this offset. */
  private void removeTombstone(Removal how, long offset) throws InterruptedException {
    switch (how) {
      case COMPACTION -> {
        compact();
        var request = CompactTopicRequest.newBuilder().setName(name).build();
        await(() -> BROKER.admin().previewCompaction(request).getPreview().getTombstones() == 0);
      }
      case TRIM -> {
        var request = TrimTopicRequest.newBuilder().setName(name);
        BROKER
            .admin()
            .trimTopic(request.setBefore(Position.atOffset(offset + 1).toProto()).build());
      }
      case ERASURE -> erase("gone");
    }
  }

  @Test
  void loadsAndFollowsItsTopic() throws Exception {
    createCompacted(3, HOUR); // Partition 2 stays empty.
    put(0, "a=1", "b=1", "a=2", "b", "empty=");
    put(1, "c=1");
    var table = table().open();
    try (table) {
      table.caughtUp().get();
      Map<String, String> snapshot = table.snapshot();
      assertEquals(List.of("a=2", "c=1", "empty="), changes.stream().sorted().toList());

      put(0, "unknown", "a", "b=2");
      await(() -> changes.size() == 5);
      assertEquals(List.of("a", "b=2"), changes.subList(3, 5));
      assertNull(table.get("a"));
      assertEquals("2", table.get("b"));
      assertEquals(3, table.size());
      assertEquals(Map.of("a", "2", "c", "1", "empty", ""), snapshot);
    }
    table.termination().get();
    assertEquals(Map.of("b", "2", "c", "1", "empty", ""), table.snapshot());
  }

  @Test
  void catchesUpWithATopicThatEndsInHoles() throws Exception {
    createWithHoles();
    assertEquals(Map.of("a", "2", "b", "5", "c", "6"), load());
    List.of("a", "b", "c").forEach(this::erase);
    assertEquals(Map.of(), load());
  }

  @Test
  void needsACompactedTopicAndSkipsRecordsWithNoKey() throws Exception {
    createTopic(1);
    publish(0, "no key");
    var refusal = assertThrows(ArusException.class, table()::open);
    assertEquals(Reason.INVALID_REQUEST, refusal.reason());
    assertTrue(refusal.getMessage().contains("needs a compacted topic"), refusal.getMessage());

    BROKER.admin().updateTopic(name, TopicConfig.newBuilder().setCompact(true).build());
    assertEquals(Map.of(), load());
  }

  @Test
  void takesTheLatestRecordOfAKeyThatMoved() throws Exception {
    createCompacted(2, HOUR);
    put(0, "a=old", "b=old");
    put(1, "c=old", "d=old");
    long lastOldMillis = System.currentTimeMillis();
    Map<String, String> latest = Map.of("a", "new", "c", "new", "e", "new");
    try (var following = table().open()) {
      following.caughtUp().get();
      var grown = TopicConfig.newBuilder().setPartitions(3).setCompact(false);
      BROKER.admin().updateTopic(name, grown.build());
      BROKER.admin().updateTopic(name, TopicConfig.newBuilder().setCompact(true).build());
      await(() -> System.currentTimeMillis() > lastOldMillis);
      put(2, "e=new");
      put(1, "a=new", "b");
      put(0, "c=new", "d");
      await(() -> following.snapshot().equals(latest));
    }
    assertEquals(latest, load());
  }

  @ParameterizedTest
  @EnumSource(Removal.class)
  void reloadsAfterMissingATombstone(Removal how) throws Exception {
    createCompacted(1, Duration.ZERO);
    put(0, "gone=1", "same=1");
    try (var relay = new Relay(BROKER.address());
        var table = table().servers(relay.address()).open()) {
      table.caughtUp().get();
      relay.mute();
      relay.close();
      put(0, "gone", "same=1");
      removeTombstone(how, 2);
      relay.leadTo(BROKER.address());
      await(() -> table.get("gone") == null);

      put(0, "later=1");
      await(() -> changes.size() >= 4);
      assertEquals(List.of("gone", "later=1"), changes.subList(2, changes.size()));
    }
  }

  @ParameterizedTest
  @EnumSource(names = {"COMPACTION", "TRIM"})
  void aLoadThatMissesATombstoneStartsAgain(Removal how) throws Exception {
    createCompacted(1, HOUR);
    put(0, "gone=1");
    for (int i = 0; i < 8; i++) {
      put(0, "large=" + "x".repeat(900_000));
    }
    put(0, "gone", "large=1");
    try (var relay = new Relay(BROKER.address())) {
      relay.setQuota(4 << 20); // The load gets the old value, and stops short of the tombstone.
      try (var table = table().servers(relay.address()).open()) {
        await(relay::overQuota);
        relay.close();
        var none = TopicConfig.newBuilder().setTombstoneRetention(Commands.duration(Duration.ZERO));
        BROKER.admin().updateTopic(name, none.build());
        removeTombstone(how, 9);
        relay.leadTo(BROKER.address());
        table.caughtUp().get();
        assertEquals(Set.of("large"), table.snapshot().keySet());
      }
    }
  }

  @Test
  void losesAKeyThatIsErased() throws Exception {
    createCompacted(1, HOUR);
    put(0, "a=1", "b=1", "kept=1");
    try (var relay = new Relay(BROKER.address());
        var table = table().servers(relay.address()).open()) {
      table.caughtUp().get();
      erase("a");
      await(() -> changes.size() == 4);

      relay.close();
      erase("b");
      relay.leadTo(BROKER.address());
      await(() -> changes.size() == 5);

      put(0, "late=1", "late"); // A table that went on reloading would show neither.
      await(() -> changes.size() == 7);
      assertEquals(List.of("a", "b", "late=1", "late"), changes.subList(3, 7));
    }
  }

  @Test
  void followsAcrossACrashOfItsBroker() throws Exception {
    createCompacted(1, HOUR);
    put(0, "a=1");
    try (var table = table().open()) {
      table.caughtUp().get();
      BROKER.kill();
      BROKER.start();
      put(0, "a=2", "a");
      await(() -> changes.size() == 3);
      assertEquals(List.of("a=1", "a=2", "a"), changes);
    }
  }

  @Test
  void stopsIfItsTopicIsMadeAgain() throws Exception {
    createCompacted(1, HOUR);
    put(0, "a=1");
    try (var relay = new Relay(BROKER.address());
        var table = table().servers(relay.address()).open()) {
      table.caughtUp().get();
      relay.close();
      BROKER.admin().deleteTopic(name);
      createCompacted(1, HOUR);
      put(0, "b=1", "c=1");
      relay.leadTo(BROKER.address());
      assertFails(Reason.TOPIC_NOT_FOUND, table.termination());
      assertEquals(Map.of("a", "1"), table.snapshot());
    }
  }

  @Test
  void stopsAtItsLimit() throws Exception {
    createCompacted(1, HOUR);
    var twoKeys = table().maxBytes(2 * (128 + 2));
    put(0, "a=1", "b=1", "a=2", "b", "c=1");
    try (var table = twoKeys.open()) {
      table.caughtUp().get();
      put(0, "a=3", "c", "d=1", "e=1");
      assertFails(Reason.LIMIT_EXCEEDED, table.termination());
      assertEquals(Map.of("a", "3", "d", "1"), table.snapshot());
    }
    try (var table = twoKeys.open()) {
      assertFails(Reason.LIMIT_EXCEEDED, table.caughtUp());
    }
  }

  @Test
  void aBadValueStopsItUntilALaterOneReplacesThat() throws Exception {
    createCompacted(1, HOUR);
    put(0, "a=bad");
    try (var table = table().open()) {
      assertFails(Reason.SERIALIZATION, table.caughtUp());
    }
    put(0, "a=good");
    assertEquals(Map.of("a", "good"), load());
  }

  @Test
  void refusesArraysAsKeys() {
    createCompacted(1, HOUR);
    put(0, "a=1");
    var builder = Table.builder(Deserializer.bytes(), TEXT).servers(BROKER.address()).topic(name);
    try (var table = builder.open()) {
      String message = assertFails(Reason.SERIALIZATION, table.caughtUp()).getMessage();
      assertTrue(message.contains("ByteString"), message);
    }
  }

  @Test
  void aCallbackThatThrowsStopsIt() {
    createCompacted(1, HOUR);
    put(0, "a=1");
    var thrown = new IllegalStateException("no");
    Table.ChangeListener<String, String> throwing =
        (key, value) -> {
          throw thrown;
        };
    try (var table = table().onChange(throwing).open()) {
      assertSame(
          thrown, assertThrows(ExecutionException.class, table.termination()::get).getCause());
    }
  }

  @Test
  void aCallbackMayCloseIt() throws Exception {
    createCompacted(1, HOUR);
    var self = new AtomicReference<Table<String, String>>();
    Table.ChangeListener<String, String> closing =
        (key, value) -> {
          changes.add(key);
          requireNonNull(self.get()).close();
        };
    try (var table = table().onChange(closing).open()) {
      self.set(table);
      table.caughtUp().get();
      put(0, "a=1", "b=1");
      table.termination().get();
      assertEquals(List.of("a"), changes);
    }
  }
}
