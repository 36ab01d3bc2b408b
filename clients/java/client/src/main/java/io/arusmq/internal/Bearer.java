package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.grpc.CallCredentials;
import io.grpc.Metadata;
import io.grpc.Status;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;

/**
 * Gives each call a token. gRPC asks on its transport's threads, which must not block, so the
 * source runs on a thread of its own, one call at a time. Calls that come meanwhile share the next
 * result, or this one if the source is slow.
 */
final class Bearer extends CallCredentials {
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  /**
   * Shorter than a stream's silence limit, so that a slow source is not reported as a silent
   * broker.
   */
  private static final long TIMEOUT_SECONDS = 5;

  /** A source that takes longer is not asked again for the calls that came meanwhile. */
  private static final long SLOW_SECONDS = 1;

  private final TokenSource source;
  private final ExecutorService asker;

  private boolean asking;

  /** For the calls that no run of the source has begun to answer. */
  private @Nullable CompletableFuture<String> waiting;

  Bearer(TokenSource source, String threadName) {
    this.source = source;
    this.asker =
        new ThreadPoolExecutor(
            0,
            1,
            30,
            SECONDS,
            new LinkedBlockingQueue<>(),
            Brokers.daemons(threadName),
            new ThreadPoolExecutor.DiscardPolicy());
  }

  @Override
  public void applyRequestMetadata(RequestInfo info, Executor executor, MetadataApplier applier) {
    var token = source.fixed ? CompletableFuture.completedFuture(source.get()) : next();
    var unused =
        token.whenComplete(
            (text, failure) -> {
              if (failure == null) {
                Metadata headers = new Metadata();
                headers.put(AUTHORIZATION, "Bearer " + text);
                applier.apply(headers);
              } else {
                applier.fail(Status.UNAUTHENTICATED.withCause(unavailable(failure)));
              }
            });
  }

  /** Returns the next token. A source that runs past the timeout is left to finish. */
  private synchronized CompletableFuture<String> next() {
    if (waiting == null || waiting.isDone()) {
      waiting = new CompletableFuture<String>().orTimeout(TIMEOUT_SECONDS, SECONDS);
    }
    if (!asking) {
      asking = true;
      asker.execute(this::ask);
    }
    return waiting;
  }

  private void ask() {
    CompletableFuture<String> answer = takeWaiting();
    long began = System.nanoTime();
    CompletableFuture<String> result = CompletableFuture.supplyAsync(source::get, Runnable::run);
    // The calls that came meanwhile may expect a newer token, so a quick source is asked again.
    boolean slow = System.nanoTime() - began > SECONDS.toNanos(SLOW_SECONDS);
    CompletableFuture<String> later = slow ? takeWaiting() : null;
    askAgainIfAwaited();
    forward(result, answer);
    forward(result, later);
  }

  private synchronized @Nullable CompletableFuture<String> takeWaiting() {
    CompletableFuture<String> taken = waiting;
    waiting = null;
    return taken;
  }

  private synchronized void askAgainIfAwaited() {
    asking = waiting != null;
    if (asking) {
      asker.execute(this::ask);
    }
  }

  private static void forward(
      CompletableFuture<String> result, @Nullable CompletableFuture<String> to) {
    if (to == null) {
      return;
    }
    try {
      to.complete(result.join());
    } catch (CompletionException e) { // Even an Error must fail the waiting calls.
      to.completeExceptionally(e.getCause() == null ? e : e.getCause());
    }
  }

  private static ArusException unavailable(Throwable cause) {
    String why =
        cause instanceof TimeoutException
            ? "its supplier did not answer within " + TIMEOUT_SECONDS + " s"
            : cause.toString();
    return new ArusException(
        Reason.TOKEN_UNAVAILABLE, "cannot get a token: " + why, true, false, cause);
  }

  /** Interrupts the source, if it is running. */
  void close() {
    asker.shutdownNow();
  }
}
