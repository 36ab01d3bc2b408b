package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Directory;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.ProduceRequest;
import io.arusmq.v1.ProduceResponse;
import io.arusmq.v1.SendResult;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.Status;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One Produce call. The sender's thread writes to it, and gRPC's apply the answers. */
final class ProduceStream extends ClientCall.Listener<ProduceResponse> {
  /**
   * A direct stream to a leader is given up after one missed heartbeat, since the current broker
   * can forward.
   */
  private static final Duration DIRECT_SILENCE_LIMIT = Duration.ofSeconds(3);

  /**
   * A broker sends this header when it refuses credentials, which it does before it reads a call.
   */
  private static final Metadata.Key<String> CHALLENGE =
      Metadata.Key.of("www-authenticate", Metadata.ASCII_STRING_MARSHALLER);

  private final ProducerLock lock;
  private final Dispatcher dispatcher;
  private final Directory directory;
  private final Destination destination;
  private final Server server;
  private final ClientCall<ProduceRequest, ProduceResponse> call;

  // The producer lock guards these.
  private long lastHeard = System.nanoTime();
  private boolean draining; // the broker takes no more
  private boolean silent;
  private boolean heard;
  private boolean refused; // the whole stream was refused; it counts only if nothing was heard
  private volatile @Nullable ArusException end; // once it is set, answers are ignored

  ProduceStream(
      ProducerLock lock, Dispatcher dispatcher, Directory directory, Destination destination) {
    this.lock = lock;
    this.dispatcher = dispatcher;
    this.directory = directory;
    this.destination = destination;
    this.server = destination.server;
    // The listener never blocks, so it needs no thread of its own.
    CallOptions options = CallOptions.DEFAULT.withExecutor(Runnable::run);
    this.call = server.channel().newCall(BrokerServiceGrpc.getProduceMethod(), options);
  }

  /** Sends batches until the stream ends, and returns why it did. */
  ArusException run(SendOptions options) {
    call.start(this, new Metadata());
    try {
      call.request(Integer.MAX_VALUE);
      while (true) {
        ProduceRequest.Builder request = ProduceRequest.newBuilder();
        for (Attempt attempt : lock.get(this::awaitAttempts)) {
          request.addSends(attempt.toSend(options));
        }
        if (request.getSendsCount() > 0) {
          call.sendMessage(request.build());
        } else if (end != null) {
          return end;
        }
      }
    } finally {
      call.cancel("the producer ended the stream", null);
      if (silent) {
        server.disconnect(); // Otherwise the next call would share a dead connection.
      }
    }
  }

  /**
   * Waits until there is something to send and the transport can take it. Until then batches stay
   * in the buffer, where they are counted, go on filling, and are surely not stored.
   */
  private List<Attempt> awaitAttempts() {
    while (end == null) {
      Duration limit = server == directory.current() ? Brokers.SILENCE_LIMIT : DIRECT_SILENCE_LIMIT;
      long remainingNanos = lastHeard + limit.toNanos() - System.nanoTime();
      if (remainingNanos <= 0) {
        silent = true;
        end(server.silent());
      } else if (ProducerLock.await(
              destination.sendable, remainingNanos, () -> end != null || canSend())
          && end == null) {
        return dispatcher.take(destination);
      }
    }
    return List.of();
  }

  private boolean canSend() {
    return !draining && !destination.ready.isEmpty() && call.isReady();
  }

  /** Ends the stream, unless it has ended. The caller holds the lock. */
  void end(ArusException why) {
    if (end == null) {
      end = why;
      destination.sendable.signal();
    }
  }

  /** Returns whether the broker surely took no batch of the stream. The caller holds the lock. */
  boolean unread() {
    return refused && !heard;
  }

  @Override
  public void onHeaders(Metadata headers) {
    lock.run(() -> refused = headers.containsKey(CHALLENGE));
  }

  @Override
  public void onReady() {
    lock.run(destination.sendable::signal);
  }

  @Override
  public void onMessage(ProduceResponse response) {
    lock.run(() -> receive(response));
  }

  private void receive(ProduceResponse response) {
    if (end != null) {
      return;
    }
    heard = true;
    lastHeard = System.nanoTime();
    dispatcher.outage = null;
    for (SendResult result : response.getResultsList()) {
      ArusException stuck = dispatcher.receive(destination, result);
      if (stuck != null) {
        end(stuck);
      }
    }
    if (response.getDraining()) {
      draining = true;
      directory.avoid(server, server.draining());
      // Queues with nothing in flight can move to another broker at once.
      dispatcher.reroute(destination);
    }
    if (draining && destination.inFlight.isEmpty()) {
      end(server.draining());
    } else if (destination.idle() && !directory.inUse(server)) {
      end(new ArusException(Reason.CLOSED, "the stream is no longer needed"));
    }
  }

  @Override
  public void onClose(Status status, Metadata trailers) {
    ArusException why =
        status.isOk()
            ? server.unavailable("ended the stream")
            : Errors.from(status.asRuntimeException(trailers), server.address());
    lock.run(
        () -> {
          // A stream's grants never change, so a forbidden stream was forbidden from its first
          // request.
          refused |= why.reason() == Reason.FORBIDDEN;
          end(draining ? server.draining() : why);
        });
  }
}
