package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import io.arusmq.v1.Command;
import io.arusmq.v1.ConsumeRequest;
import io.arusmq.v1.Open;
import io.arusmq.v1.Reply;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.Status;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/** One Consume stream. One thread receives; any may send, and sending never blocks. */
final class Link {
  /** How many messages may wait to be received. */
  private static final int READ_AHEAD = 64;

  /** The longest that a broker is silent on a healthy stream. */
  private static final Duration HEARTBEAT_INTERVAL = Duration.ofSeconds(2);

  /** Gets a command's result, on the receiving thread. It is not called if the stream breaks. */
  interface OnReply {
    void accept(@Nullable ArusException refusal);
  }

  final Server server;

  /** From the Opened event. It is set before a session gets the link. */
  String sessionId = "";

  private final ClientCall<ConsumeRequest, Incoming> call;
  // An empty element marks the end of the stream.
  private final BlockingQueue<Optional<Incoming>> inbox = new LinkedBlockingQueue<>();
  private volatile long lastHeard = System.nanoTime();

  private final Map<Long, OnReply> awaiting = new HashMap<>();
  private long lastId;
  private final AtomicReference<@Nullable ArusException> failure = new AtomicReference<>();

  Link(Server server, Open open) {
    this.server = server;
    // The listener takes no lock, so it can run on the transport's thread, while the bytes are
    // still in the processor's cache.
    CallOptions options = CallOptions.DEFAULT.withExecutor(Runnable::run);
    call = server.channel().newCall(Incoming.CONSUME, options);
    call.start(new Receiver(), new Metadata());
    call.request(READ_AHEAD);
    call.sendMessage(ConsumeRequest.newBuilder().setOpen(open).build());
  }

  private final class Receiver extends ClientCall.Listener<Incoming> {
    @Override
    public void onMessage(Incoming message) {
      inbox.add(Optional.of(message));
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      end(
          status.isOk()
              ? server.unavailable("ended the stream")
              : Errors.from(status.asRuntimeException(trailers), server.address()));
    }
  }

  /** Returns the next message, or null if none comes in time. Throws why the stream ended. */
  @Nullable Incoming receive(long nanos) {
    Optional<Incoming> next;
    try {
      next = inbox.poll(nanos, NANOSECONDS);
    } catch (InterruptedException e) {
      throw Errors.interrupted(e);
    }
    if (next == null) {
      if (System.nanoTime() - lastHeard > Brokers.SILENCE_LIMIT.toNanos()) {
        drop(server.silent());
        server.disconnect(); // Otherwise the next call would share a dead connection.
      }
      return null;
    }
    if (next.isEmpty()) {
      throw requireNonNull(failure.get());
    }
    lastHeard = System.nanoTime();
    call.request(1);
    return next.get();
  }

  /**
   * Returns how long the next heartbeat is overdue, which is at least how long the stream has been
   * dead.
   */
  Duration overdue() {
    Duration late = Duration.ofNanos(System.nanoTime() - lastHeard).minus(HEARTBEAT_INTERVAL);
    return late.isNegative() ? Duration.ZERO : late;
  }

  /** Sends a command, unless the stream has ended, which receive then reports. */
  synchronized void send(Command.Builder command) {
    if (failure.get() == null) {
      call.sendMessage(ConsumeRequest.newBuilder().addCommands(command).build());
    }
  }

  /** Sends a command, and asks the broker to confirm it. */
  synchronized void send(Command.Builder command, OnReply onReply) {
    awaiting.put(++lastId, onReply);
    send(command.setId(lastId));
  }

  /** Removes and returns the callback that is waiting for this reply. */
  synchronized @Nullable OnReply takeWaiter(Reply reply) {
    return awaiting.remove(reply.getId());
  }

  synchronized boolean awaitsReplies() {
    return !awaiting.isEmpty();
  }

  /**
   * Returns whether a refused command should be sent again on the next stream. If so, it makes sure
   * that this stream ends.
   */
  boolean retryOnNext(ArusException refusal) {
    if (refusal.retryable()) {
      drop(refusal);
      return true;
    }
    return refusal.reason() == Reason.SESSION_NOT_FOUND; // It is about to end, and says why.
  }

  /** Ends the stream. It cancels, because closing the sending side would leave the group. */
  synchronized void drop(ArusException why) {
    end(why);
    call.cancel("the client is done with the stream", null);
  }

  private void end(ArusException why) {
    if (failure.compareAndSet(null, why)) {
      inbox.add(Optional.empty());
    }
  }
}
