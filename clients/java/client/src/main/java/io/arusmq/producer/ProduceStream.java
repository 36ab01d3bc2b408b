package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Errors;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.ProduceRequest;
import io.arusmq.v1.ProduceResponse;
import io.arusmq.v1.SendResult;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.Status;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** One Produce call. The sender's thread writes to it, and gRPC's apply the answers. */
final class ProduceStream extends ClientCall.Listener<ProduceResponse> {
  private final Guard guard;
  private final Dispatcher dispatcher;
  private final Brokers.Server server;
  private final ClientCall<ProduceRequest, ProduceResponse> call;

  // The guard covers these.
  private long lastHeard = System.nanoTime();
  private boolean draining; // the broker takes no more
  private boolean silent;
  private volatile @Nullable ArusException end; // once it is set, answers are ignored

  ProduceStream(Guard guard, Dispatcher dispatcher, Brokers.Server server) {
    this.guard = guard;
    this.dispatcher = dispatcher;
    this.server = server;
    // The listener never blocks, so it needs no thread of its own.
    CallOptions options = CallOptions.DEFAULT.withExecutor(Runnable::run);
    this.call = server.channel().newCall(BrokerServiceGrpc.getProduceMethod(), options);
  }

  /** Sends batches until the stream ends, and returns why it did. */
  ArusException run(Compression compression) {
    call.start(this, new Metadata());
    try {
      call.request(Integer.MAX_VALUE);
      while (true) {
        ProduceRequest.Builder request = ProduceRequest.newBuilder();
        for (Attempt attempt : guard.get(this::awaitAttempts)) {
          request.addSends(attempt.toSend(compression));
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
        server.managed().enterIdle(); // Or the next call would share a dead connection.
      }
    }
  }

  /**
   * Waits until there is something to send and the transport can take it. Until then batches stay
   * in the buffer, where they are counted, go on filling, and are surely not stored.
   */
  private List<Attempt> awaitAttempts() {
    while (end == null) {
      long patience = lastHeard + Brokers.SILENCE_LIMIT.toNanos() - System.nanoTime();
      if (patience <= 0) {
        silent = true;
        end(passing(Reason.UNAVAILABLE, "has been silent for too long"));
      } else if (Guard.await(dispatcher.sendable, patience, () -> end != null || canSend())
          && end == null) {
        return dispatcher.take();
      }
    }
    return List.of();
  }

  private boolean canSend() {
    return !draining && dispatcher.hasReady() && call.isReady();
  }

  /** Ends the stream, unless it has ended. The caller holds the guard. */
  void end(ArusException why) {
    if (end == null) {
      end = why;
      dispatcher.sendable.signal();
    }
  }

  private ArusException passing(Reason reason, String what) {
    return new ArusException(
        reason, "the broker at " + server.address() + " " + what, true, false, null);
  }

  @Override
  public void onReady() {
    guard.run(dispatcher.sendable::signal);
  }

  @Override
  public void onMessage(ProduceResponse response) {
    guard.run(() -> receive(response));
  }

  private void receive(ProduceResponse response) {
    if (end != null) {
      return;
    }
    lastHeard = System.nanoTime();
    dispatcher.outage = null;
    for (SendResult result : response.getResultsList()) {
      ArusException stuck = dispatcher.receive(result);
      if (stuck != null) {
        end(stuck);
      }
    }
    draining |= response.getDraining();
    if (draining && !dispatcher.hasInFlight()) {
      end(passing(Reason.DRAINING, "is shutting down"));
    }
  }

  @Override
  public void onClose(Status status, Metadata trailers) {
    ArusException why =
        status.isOk()
            ? passing(Reason.UNAVAILABLE, "ended the stream")
            : Errors.from(status.asRuntimeException(trailers), server.address());
    guard.run(() -> end(why));
  }
}
