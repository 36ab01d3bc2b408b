package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.Credentials;
import io.arusmq.Relay;
import io.arusmq.admin.Admin;
import io.arusmq.v1.PartitionStatus;
import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.InetAddress;
import java.net.Proxy;
import java.net.ServerSocket;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLSocketFactory;
import okhttp3.tls.HandshakeCertificates;

/** Three real brokers, each of which advertises the address of a relay that leads to it. */
final class Cluster {
  final List<Node> nodes = new ArrayList<>();
  final Admin admin;

  private final Path folder;
  private final List<String> flags = new ArrayList<>();
  private SSLSocketFactory tls; // null for cleartext
  private int nextPort = ThreadLocalRandom.current().nextInt(20_000, 30_000);

  /** One broker, which keeps its addresses and data when it restarts. */
  final class Node {
    final long id = nodes.size() + 1L;
    final String address = "127.0.0.1:" + freePort();
    final String peerAddress = "127.0.0.1:" + freePort();
    final Relay advertised = new Relay(freePort(), address);
    private Process process;

    Node() throws IOException {}

    void start() throws IOException {
      String peers =
          nodes.stream().map(n -> n.id + "=" + n.peerAddress).collect(Collectors.joining(","));
      List<String> command = new ArrayList<>(List.of(System.getProperty("arus.binary"), "serve"));
      command.addAll(List.of("--data-dir", folder.resolve("data" + id).toString()));
      command.addAll(List.of("--node-id", "" + id, "--peers", peers, "--disk-reserve", "1MiB"));
      command.addAll(List.of("--listen", address, "--advertise", advertised.address()));
      command.addAll(flags);
      var builder = new ProcessBuilder(command).redirectErrorStream(true);
      builder.environment().keySet().removeIf(name -> name.startsWith("ARUS_"));
      process = builder.redirectOutput(ProcessBuilder.Redirect.appendTo(log().toFile())).start();
    }

    private Path log() {
      return folder.resolve("log" + id);
    }

    void kill() throws InterruptedException {
      process.destroyForcibly().waitFor();
    }

    void stop() throws InterruptedException {
      process.destroy();
      assertEquals(0, process.waitFor());
    }

    private boolean ready() throws IOException {
      assertTrue(process.isAlive(), Files.readString(log()));
      var url = URI.create((tls == null ? "http://" : "https://") + address + "/readyz").toURL();
      var connection = (HttpURLConnection) url.openConnection(Proxy.NO_PROXY);
      if (connection instanceof HttpsURLConnection secure) {
        secure.setSSLSocketFactory(tls);
      }
      try {
        return connection.getResponseCode() == 200;
      } catch (IOException e) {
        return false; // It does not listen yet.
      } finally {
        connection.disconnect();
      }
    }
  }

  /** Starts nothing: see {@link #heal}. */
  Cluster(Path folder) throws IOException {
    this(folder, Admin.builder());
  }

  /** Makes a cluster with TLS and access rules. */
  Cluster(Path folder, Credentials credentials) throws IOException {
    this(folder, Admin.builder().tlsAuthority(credentials.authorityFile).token(credentials.ops));
    flags.addAll(credentials.flags());
    flags.add(
        "--peer-secret-file=" + credentials.write("peer.secret", UUID.randomUUID().toString()));
    tls =
        new HandshakeCertificates.Builder()
            .addTrustedCertificate(credentials.authority.certificate())
            .build()
            .sslSocketFactory();
  }

  private Cluster(Path folder, Admin.Builder operator) throws IOException {
    this.folder = folder;
    while (nodes.size() < 3) {
      nodes.add(new Node());
    }
    String[] addresses = nodes.stream().map(node -> node.address).toArray(String[]::new);
    admin = operator.servers(addresses).serversOnly(true).build();
  }

  /** These are below the ports that connections take, so none is taken while a broker is down. */
  private int freePort() {
    while (true) {
      try (var socket = new ServerSocket(nextPort++, 1, InetAddress.getLoopbackAddress())) {
        return socket.getLocalPort();
      } catch (IOException e) {
        assertTrue(nextPort < 32_000, "no port is free");
      }
    }
  }

  Node node(long id) {
    return nodes.get((int) id - 1);
  }

  /** Starts the brokers that are not running, and waits until all are ready. */
  void heal() throws Exception {
    for (Node node : nodes) {
      if (node.process == null || !node.process.isAlive()) {
        node.start();
      }
    }
    for (Node node : nodes) {
      await("broker " + node.id + " is ready", node::ready);
    }
  }

  /** Makes a topic of three partitions, and waits until each broker leads one. */
  List<PartitionStatus> createTopic(String name) throws Exception {
    admin.createTopic(name, 3);
    await(
        "each broker leads a partition",
        () ->
            admin.describeTopic(name).getPartitionsList().stream()
                .allMatch(p -> p.getInSyncCount() == 3 && p.getLeader() == p.getReplicas(0)));
    var partitions = admin.describeTopic(name).getPartitionsList();
    assertEquals(3, partitions.stream().map(PartitionStatus::getLeader).distinct().count());
    return partitions;
  }

  static void await(String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(30);
    while (!condition.call()) {
      assertTrue(System.nanoTime() - deadline < 0, "it never came true that " + what);
      Thread.sleep(5);
    }
  }

  void close() throws IOException, InterruptedException {
    admin.close();
    for (Node node : nodes) {
      if (node.process != null) {
        node.kill();
      }
      node.advertised.close();
    }
  }
}
