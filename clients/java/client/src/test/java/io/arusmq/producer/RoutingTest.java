package io.arusmq.producer;

import static io.arusmq.producer.Cluster.await;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.Reason;
import io.arusmq.Relay;
import io.arusmq.admin.Admin;
import io.arusmq.junit.ArusBroker;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Which way batches and calls go, as told by the bytes that cross each relay. */
class RoutingTest extends ClusterFixture {
  /** A cluster of its own, whose only broker is node 1 too. */
  @RegisterExtension static final ArusBroker STRANGER = new ArusBroker("--auto-create-topics");

  /** Far more than probes and framing add up to. */
  private static final int BIG = 100_000;

  private int partitionLedBy(Cluster.Node node) {
    return List.of(leaderOf(0), leaderOf(1), leaderOf(2)).indexOf(node);
  }

  /** Stores a big record where a node leads, and returns whether it went by this relay. */
  private boolean goesBy(Relay relay, Producer<String, String> producer, Cluster.Node leader) {
    long before = relay.sent.get();
    var record = new ProducerRecord<String, String>(topic, "x".repeat(BIG));
    producer.send(record.withPartition(partitionLedBy(leader))).join();
    return relay.sent.get() - before > BIG;
  }

  @Test
  void batchesGoStraightToTheirLeaders() throws Exception {
    try (var dialled = new Relay(cluster.node(1).address);
        var producer = builder(dialled.address()).build()) {
      for (var node : List.of(cluster.node(2), cluster.node(3))) {
        await("the way is direct", () -> goesBy(node.advertised, producer, node));
        assertFalse(goesBy(dialled, producer, node));
      }
      assertTrue(goesBy(dialled, producer, cluster.node(1)));
      assertEquals(0, cluster.node(1).advertised.connections.get());
    }
  }

  @Test
  void adminShowsReplicasAndThoseInSync() {
    for (var partition : cluster.admin.describeTopic(topic).getPartitionsList()) {
      assertEquals(List.of(1L, 2L, 3L), partition.getReplicasList().stream().sorted().toList());
      assertEquals(List.of(1L, 2L, 3L), partition.getInSyncList().stream().sorted().toList());
    }
  }

  @Test
  void addressesThatRefuseOrHangAreLeftUntilTheyWork() throws Exception {
    Cluster.Node refuses = cluster.node(2);
    Cluster.Node hangs = cluster.node(3);
    refuses.advertised.close();
    hangs.advertised.hang(hangs.address);
    try (var dialled = new Relay(cluster.node(1).address);
        var producer = builder(dialled.address()).build()) {
      await("the address is probed", () -> hangs.advertised.connections.get() > 0);
      assertTrue(goesBy(dialled, producer, refuses));
      assertTrue(goesBy(dialled, producer, hangs));
      assertTrue(hangs.advertised.sent.get() < BIG);

      for (var node : List.of(refuses, hangs)) {
        node.advertised.leadTo(node.address);
        await("the way is direct", () -> goesBy(node.advertised, producer, node));
      }
    }
  }

  @Test
  void anAddressThatComesToLeadElsewhereGetsNoRecords() throws Exception {
    Cluster.Node node = cluster.node(1);
    Relay relay = node.advertised;
    try (var dialled = new Relay(cluster.node(2).address);
        var producer = builder(dialled.address()).build()) {
      // The right node of the wrong cluster, and then the wrong node of the right one.
      for (String impostor : List.of(STRANGER.address(), cluster.node(3).address)) {
        relay.leadTo(node.address);
        await("the way is direct", () -> goesBy(relay, producer, node));
        long before = relay.connections.get();
        relay.leadTo(impostor);
        await("it is probed, refused and probed again", () -> relay.connections.get() > before + 1);
        assertFalse(goesBy(relay, producer, node));
      }
      assertEquals(0, STRANGER.admin().listTopics().count());
    }
  }

  @Test
  void lanesChangeStreamsUnderLoadAndKeepTheirOrder() throws Exception {
    Cluster.Node node = cluster.node(2);
    Relay relay = node.advertised;
    relay.close();
    try (var producer = builder(cluster.node(1).address).build()) {
      Load load = new Load(producer, topic);
      for (int round = 0; round < 3; round++) {
        load.awaitProgress();
        long before = relay.sent.get();
        relay.leadTo(node.address);
        await("the lane has moved", () -> relay.sent.get() > before + 10_000);
        relay.mute(); // So that some batches are stored, and then repeated the other way.
        long muted = relay.sent.get();
        if (round == 0) {
          load.awaitProgress(); // Only the silence tells the producer.
          await("the address is tried again", () -> relay.sent.get() > muted + 10_000);
        }
        relay.close();
      }
      Tally.assertStored(node.address, topic, load.stop());
    }
  }

  @Test
  void callsOutliveTheOnlyAddressThatWasGiven() throws Exception {
    Relay spare = cluster.node(2).advertised;
    try (var dialled = new Relay(cluster.node(1).address);
        var admin = Admin.builder().servers(dialled.address()).build()) {
      admin.describeTopic(topic);
      await("the client has the list", () -> spare.connections.get() > 0);
      dialled.close();
      assertEquals(3, admin.describeTopic(topic).getPartitionsCount());
      assertEquals("elsewhere", admin.createTopic("elsewhere", 1).getName());
    }
  }

  @Test
  void withTheSwitchOffOnlyTheGivenAddressIsDialled() throws Exception {
    var dialled = new Relay(cluster.node(1).address);
    var builder = builder(dialled.address()).serversOnly(true);
    try (dialled;
        var producer = builder.maxBlock(Duration.ofSeconds(1)).build()) {
      for (var node : cluster.nodes) {
        assertTrue(goesBy(dialled, producer, node));
      }
      dialled.close();
      var future = producer.send(new ProducerRecord<>("unknown", "v"));
      ProducerFixture.assertFails(Reason.UNAVAILABLE, future);
    }
    cluster.nodes.forEach(node -> assertEquals(0, node.advertised.connections.get()));
  }
}
