package io.arusmq.producer;

import io.arusmq.Credentials;
import io.arusmq.Serializer;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(value = 90, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class SecureClusterTest {
  /** Far more than probes and handshakes add up to. */
  private static final int BIG = 100_000;

  @Test
  void leadersAreDialledWithTheSameTlsAndTokens(@TempDir Path folder) throws Exception {
    var credentials = new Credentials(folder);
    var cluster = new Cluster(folder, credentials);
    try {
      cluster.heal();
      var partitions = cluster.createTopic("t");
      try (var producer =
          Producer.builder(Serializer.string(), Serializer.string())
              .servers("https://" + cluster.node(1).address)
              .tlsAuthority(credentials.authorityFile)
              .token(() -> credentials.jwt("app", 1))
              .build()) {
        for (var partition : partitions) {
          Cluster.Node leader = cluster.node(partition.getLeader());
          var record =
              new ProducerRecord<String, String>("t", "x".repeat(BIG))
                  .withPartition(partition.getPartition());
          Cluster.await(
              "the way is direct",
              () -> {
                long before = leader.advertised.sent.get();
                producer.send(record).join();
                return leader.id == 1 || leader.advertised.sent.get() - before > BIG;
              });
        }
      }
    } finally {
      cluster.close();
    }
  }
}
