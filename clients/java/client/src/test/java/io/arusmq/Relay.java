package io.arusmq;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;

/** A network between a client and a broker that counts what it carries, and can go wrong. */
public final class Relay implements AutoCloseable {
  private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

  /** The bytes that clients have sent through it. */
  public final AtomicLong sent = new AtomicLong();

  public final AtomicLong connections = new AtomicLong();

  private final AtomicLong returned = new AtomicLong(); // the bytes that the broker has sent
  private volatile long quota = Long.MAX_VALUE;

  private final int port;
  private final List<Socket> upstream = new CopyOnWriteArrayList<>();
  private final Set<Socket> muted = ConcurrentHashMap.newKeySet();
  private ServerSocket listener;
  private Thread acceptor;

  public Relay(String broker) throws IOException {
    this(0, broker);
  }

  public Relay(int port, String broker) throws IOException {
    listen(port, broker, false);
    this.port = listener.getLocalPort();
  }

  public String address() {
    return "127.0.0.1:" + port;
  }

  /** Drops all that the broker says on the connections that exist now. */
  public void mute() {
    muted.addAll(upstream);
  }

  /** Drops all that the broker says once it has sent this many bytes, until the relay closes. */
  public void setQuota(long bytes) {
    quota = bytes;
  }

  public boolean overQuota() {
    return returned.get() > quota;
  }

  /** Ends the connections, and leads new ones to this broker. It opens a relay that is closed. */
  public void leadTo(String broker) throws IOException {
    close();
    listen(port, broker, false);
  }

  /** Does as leadTo, but the new connections never hear a word. */
  public void hang(String broker) throws IOException {
    close();
    listen(port, broker, true);
  }

  private void listen(int at, String broker, boolean mute) throws IOException {
    ServerSocket socket = new ServerSocket(at, 50, LOOPBACK);
    int to = Integer.parseInt(broker.substring(broker.lastIndexOf(':') + 1));
    listener = socket;
    acceptor = daemon(() -> accept(socket, to, mute));
    acceptor.start();
  }

  private static Thread daemon(Runnable task) {
    Thread thread = new Thread(task, "relay");
    thread.setDaemon(true);
    return thread;
  }

  private void accept(ServerSocket socket, int to, boolean mute) {
    try {
      while (true) {
        connect(socket.accept(), to, mute);
      }
    } catch (IOException e) {
      // The relay is closed.
    }
  }

  private void connect(Socket client, int to, boolean mute) throws IOException {
    connections.incrementAndGet();
    Socket broker = new Socket();
    try {
      broker.connect(new InetSocketAddress(LOOPBACK, to));
      broker.setTcpNoDelay(true);
      client.setTcpNoDelay(true);
    } catch (IOException e) {
      client.close(); // The broker is down.
      return;
    }
    upstream.add(broker);
    if (mute) {
      muted.add(broker);
    }
    daemon(() -> copy(client, broker, sent)).start();
    daemon(() -> copy(broker, client, returned)).start();
  }

  private void copy(Socket from, Socket to, AtomicLong count) {
    byte[] chunk = new byte[1 << 16];
    try (from;
        to) {
      for (int n; (n = from.getInputStream().read(chunk)) >= 0; ) {
        if (!muted.contains(from) && !overQuota()) {
          count.addAndGet(n);
          to.getOutputStream().write(chunk, 0, n);
        }
      }
    } catch (IOException e) {
      // One side hung up, and now so has the other.
    }
  }

  /** Ends the connections, and refuses new ones. */
  @Override
  public void close() throws IOException {
    listener.close();
    try {
      acceptor.join(); // The port is free only once accept has returned.
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    for (Socket socket : upstream) {
      socket.close();
    }
    upstream.clear();
    quota = Long.MAX_VALUE;
  }
}
