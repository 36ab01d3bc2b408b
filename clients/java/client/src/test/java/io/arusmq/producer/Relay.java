package io.arusmq.producer;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;

/** A network between a client and a broker that can lose the broker's answers. */
final class Relay implements AutoCloseable {
  private final InetAddress loopback = InetAddress.getLoopbackAddress();
  private final ServerSocket listener = new ServerSocket(0, 8, loopback);
  private final List<Socket> upstream = new CopyOnWriteArrayList<>();
  private final Set<Socket> muted = ConcurrentHashMap.newKeySet();

  Relay(String broker) throws IOException {
    int port = Integer.parseInt(broker.substring(broker.lastIndexOf(':') + 1));
    Guard.daemon("relay", () -> accept(port)).start();
  }

  String address() {
    return "127.0.0.1:" + listener.getLocalPort();
  }

  /** Drops all that the broker says on the connections that exist now. */
  void mute() {
    muted.addAll(upstream);
  }

  private void accept(int port) {
    try {
      while (true) {
        Socket client = listener.accept();
        Socket broker = new Socket(loopback, port);
        upstream.add(broker);
        Guard.daemon("relay", () -> copy(client, broker)).start();
        Guard.daemon("relay", () -> copy(broker, client)).start();
      }
    } catch (IOException e) {
      // The relay is closed.
    }
  }

  private void copy(Socket from, Socket to) {
    byte[] chunk = new byte[1 << 16];
    try (from;
        to) {
      for (int n; (n = from.getInputStream().read(chunk)) >= 0; ) {
        if (!muted.contains(from)) {
          to.getOutputStream().write(chunk, 0, n);
        }
      }
    } catch (IOException e) {
      // One side hung up, and now so has the other.
    }
  }

  @Override
  public void close() throws IOException {
    listener.close();
    for (Socket socket : upstream) {
      socket.close();
    }
  }
}
