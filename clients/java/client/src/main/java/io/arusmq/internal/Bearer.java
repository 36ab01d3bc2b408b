package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.grpc.CallCredentials;
import io.grpc.Metadata;
import io.grpc.Status;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeoutException;

/**
 * Gives each call a token. gRPC asks on its transport's threads, which must not block, so the
 * source runs on a thread of its own, one call at a time. Calls that come meanwhile share the
 * result.
 */
final class Bearer extends CallCredentials {
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  /**
   * Shorter than a stream's silence limit, so that a slow source is not reported as a silent
   * broker.
   */
  private static final long TIMEOUT_SECONDS = 5;

  private final TokenSource source;
  private final ExecutorService asker;

  private boolean asking;
  private CompletableFuture<String> answer = CompletableFuture.completedFuture("");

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

  /**
   * Returns the next token. A source that runs past the timeout is left to finish, and its token
   * goes to the calls that are waiting by then.
   */
  private synchronized CompletableFuture<String> next() {
    if (!asking || answer.isDone()) {
      answer = new CompletableFuture<String>().orTimeout(TIMEOUT_SECONDS, SECONDS);
    }
    if (!asking) {
      asking = true;
      asker.execute(this::ask);
    }
    return answer;
  }

  private void ask() {
    String token;
    try {
      token = source.get();
    } catch (Throwable e) { // Even an Error must fail the waiting calls.
      takeAnswer().completeExceptionally(e);
      return;
    }
    takeAnswer().complete(token);
  }

  private synchronized CompletableFuture<String> takeAnswer() {
    asking = false;
    return answer;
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
