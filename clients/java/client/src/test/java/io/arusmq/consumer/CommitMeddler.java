package io.arusmq.consumer;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Grpc;
import io.grpc.HandlerRegistry;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Server;
import io.grpc.ServerCall;
import io.grpc.ServerMethodDefinition;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;

/** Passes every call to a real broker, and lets a test act on each CommitTransaction. */
final class CommitMeddler implements AutoCloseable {
  /** What becomes of a call. */
  enum Fate {
    PASSED,
    REQUEST_LOST,
    ANSWER_LOST
  }

  private static final MethodDescriptor.Marshaller<byte[]> BYTES =
      new MethodDescriptor.Marshaller<>() {
        @Override
        public InputStream stream(byte[] message) {
          return new ByteArrayInputStream(message);
        }

        @Override
        public byte[] parse(InputStream stream) {
          try {
            return stream.readAllBytes();
          } catch (IOException e) {
            throw new UncheckedIOException(e);
          }
        }
      };

  /** Each commit takes the next plan, which runs before the broker hears of that commit. */
  final Queue<Callable<Fate>> plans = new ConcurrentLinkedQueue<>();

  final AtomicInteger commits = new AtomicInteger();

  /** The fate of the commits that have no plan. */
  volatile Fate usually = Fate.PASSED;

  /** Makes the broker seem to have no transactions. */
  volatile boolean hidesFeature;

  private final ManagedChannel broker;
  private final Server server;

  CommitMeddler(String address) throws IOException {
    broker = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    var everyMethod =
        new HandlerRegistry() {
          @Override
          public ServerMethodDefinition<?, ?> lookupMethod(String name, String authority) {
            var method = MethodDescriptor.newBuilder(BYTES, BYTES).setFullMethodName(name);
            return ServerMethodDefinition.create(
                method.setType(MethodDescriptor.MethodType.UNKNOWN).build(),
                (call, headers) -> pass(call));
          }
        };
    var loopback = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    server =
        NettyServerBuilder.forAddress(loopback)
            .fallbackHandlerRegistry(everyMethod)
            .build()
            .start();
  }

  String address() {
    return "127.0.0.1:" + server.getPort();
  }

  private Fate nextFate() {
    commits.incrementAndGet();
    Callable<Fate> plan = plans.poll();
    try {
      return plan == null ? usually : plan.call();
    } catch (Exception e) {
      throw new AssertionError(e);
    }
  }

  /** The call to the broker is made in the client's context, so it is cancelled with it. */
  private ServerCall.Listener<byte[]> pass(ServerCall<byte[], byte[]> client) {
    String method = client.getMethodDescriptor().getBareMethodName();
    Fate fate = method.equals("CommitTransaction") ? nextFate() : Fate.PASSED;
    if (fate == Fate.REQUEST_LOST) {
      client.close(Status.UNAVAILABLE, new Metadata());
      return new ServerCall.Listener<>() {};
    }
    var upstream = broker.newCall(client.getMethodDescriptor(), CallOptions.DEFAULT);
    client.sendHeaders(new Metadata());
    upstream.start(
        new ClientCall.Listener<>() {
          @Override
          public void onMessage(byte[] message) {
            if (hidesFeature && method.equals("Metadata")) {
              String text = new String(message, ISO_8859_1);
              client.sendMessage(text.replace("transactions", "other-things").getBytes(ISO_8859_1));
            } else if (fate == Fate.PASSED) {
              client.sendMessage(message);
            }
          }

          @Override
          public void onClose(Status status, Metadata trailers) {
            boolean passed = fate == Fate.PASSED;
            client.close(passed ? status : Status.UNAVAILABLE, passed ? trailers : new Metadata());
          }
        },
        new Metadata());
    upstream.request(Integer.MAX_VALUE);
    client.request(Integer.MAX_VALUE);
    return new ServerCall.Listener<>() {
      @Override
      public void onMessage(byte[] message) {
        upstream.sendMessage(message);
      }

      @Override
      public void onHalfClose() {
        upstream.halfClose();
      }
    };
  }

  @Override
  public void close() {
    server.shutdownNow();
    broker.shutdownNow();
  }
}
