package io.arusmq.producer;

import io.arusmq.Serializer;
import io.arusmq.v1.PartitionStatus;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.CleanupMode;
import org.junit.jupiter.api.io.TempDir;

/** A cluster for each test class. Each test finds it healthy, with a topic of its own. */
@Timeout(value = 90, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class ClusterFixture {
  static Cluster cluster;

  String topic;
  List<PartitionStatus> partitions;

  @BeforeAll
  static void found(@TempDir(cleanup = CleanupMode.ON_SUCCESS) Path folder) throws Exception {
    cluster = new Cluster(folder);
  }

  @AfterAll
  static void dissolve() throws Exception {
    cluster.close();
  }

  @BeforeEach
  void prepare(TestInfo test) throws Exception {
    cluster.heal();
    for (Cluster.Node node : cluster.nodes) {
      node.advertised.leadTo(node.address);
      node.advertised.connections.set(0);
      node.advertised.sent.set(0);
    }
    topic = test.getTestMethod().orElseThrow().getName();
    partitions = cluster.createTopic(topic);
  }

  Cluster.Node leaderOf(int partition) {
    return cluster.node(partitions.get(partition).getLeader());
  }

  static Producer.Builder<String, String> builder(String address) {
    return Producer.builder(Serializer.string(), Serializer.string()).servers(address);
  }
}
