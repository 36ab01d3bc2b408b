package io.arusmq.consumer;

import static java.util.Comparator.comparingLong;

import io.arusmq.ArusException;
import io.arusmq.CommitUnknownException;
import io.arusmq.Reason;
import io.arusmq.TransactionAbortedException;
import io.arusmq.consumer.Results.Result;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Errors;
import io.arusmq.internal.NamedProducer;
import io.arusmq.producer.OutputWriter;
import io.arusmq.v1.CommitTransactionRequest;
import java.time.Duration;
import java.util.List;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Commits the results of exactly-once handlers, one transaction at a time, on a thread of its own.
 * What finishes during one transaction forms the next.
 *
 * <p>After an abort, the results whose records are still held are sent again, and their handlers do
 * not run again. After a commit with no answer, nothing goes on until a broker has said how it
 * ended.
 */
final class Committer {
  private static final Logger LOG = LoggerFactory.getLogger(Listener.class);
  private static final Duration FOR_EVER = Duration.ofSeconds(Long.MAX_VALUE);

  /** The most acks or offsets that a broker takes in one transaction. */
  private static final int MAX_RESULTS = 10_000;

  /**
   * After this many commits in a row are refused for no reason that the session has heard of, their
   * records are given back. A queue's member is not told when a seek or an operator settles one.
   */
  private static final int MAX_REFUSALS = 3;

  private final Session session;
  private final OutputWriter writer;
  private final NamedProducer named;
  private final Thread thread;
  private final Results results = new Results();

  // Only the thread uses these.
  private final Backoff backoff = new Backoff();
  private int limit = MAX_RESULTS; // It halves after an abort, in case the size was the cause.
  private int refusals;
  private boolean warned; // of an abort, since the last commit

  Committer(Session session, OutputWriter writer, String threadName) {
    this.session = session;
    this.writer = writer;
    this.named = writer.named();
    thread = new Thread(this::run, threadName);
    thread.setDaemon(true);
  }

  void start() {
    session.watchOutputs(() -> !results.isEmpty());
    thread.start();
  }

  /**
   * Takes the result of the handler that has just returned on this thread, and waits for room if
   * need be. A record with no sends needs no transaction, and is committed or acked as usual.
   */
  void add(ConsumerRecord<?, ?> record, Output<?, ?> output) {
    if (output.sends().isEmpty()) {
      return;
    }
    synchronized (session) {
      if (!results.hasRoom()) {
        session.await(() -> results.hasRoom() || session.ended(), Session.after(FOR_EVER));
      }
      Input input = session.ended() ? null : session.stage(record.withoutContents());
      if (input == null) {
        return;
      }
      if (results.isEmpty()) {
        session.notifyAll();
      }
      results.add(new Result(input, output.sends(), output.cost()));
    }
  }

  /** Ends the thread and aborts what it left open. The session has ended. */
  void close() {
    thread.interrupt();
    try {
      thread.join();
      writer.close();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt(); // The transaction's timeout aborts it.
    }
  }

  private void run() {
    try {
      while (await(() -> !results.isEmpty() && session.link() != null)) {
        if (begin()) {
          transact();
        }
        synchronized (session) {
          results.prune();
          session.advance();
        }
      }
    } catch (ArusException e) {
      session.end(e);
    } catch (RuntimeException | Error e) {
      session.end(new ArusException(Reason.INTERNAL, "the listener failed: " + e, false, false, e));
    }
  }

  /** Waits for a condition. Returns false if the session has ended. */
  private boolean await(BooleanSupplier condition) {
    session.await(() -> session.ended() || condition.getAsBoolean(), Session.after(FOR_EVER));
    return !session.ended();
  }

  /** Returns false if no transaction can begin just now, and throws if none ever will. */
  private boolean begin() {
    try {
      writer.begin();
      return true;
    } catch (ArusException e) {
      requirePassing(e);
      pause(e);
      return false;
    }
  }

  private static void requirePassing(ArusException e) {
    if (!e.retryable() && !e.outcomeUnknown() && e.reason() != Reason.INTERNAL) {
      throw e;
    }
  }

  private void transact() {
    List<Result> batch;
    synchronized (session) {
      results.prune();
      batch = results.oldest(limit);
    }
    if (batch.isEmpty()) {
      named.discard();
    } else if (store(batch)) {
      commit(batch);
    } else if (writer.abort()) {
      // The abort shows that the name may still be used, so a refusal was not about the name.
      sendsFailed(batch);
    }
  }

  /** Sends the results' records, and returns whether all are stored. */
  private boolean store(List<Result> batch) {
    batch.forEach(result -> result.failure = null);
    for (Result result : batch) {
      for (OutputWriter.Prepared send : result.sends) {
        var unused =
            writer
                .send(send)
                .exceptionally(
                    why -> {
                      result.failure = (ArusException) why;
                      return null;
                    });
        ArusException failure = result.failure;
        if (failure != null && (failure.retryable() || session.ended())) {
          return false; // Each of the other sends might wait as long for its topic.
        }
      }
    }
    writer.flush();
    return batch.stream().allMatch(result -> result.failure == null);
  }

  /** Fails the records whose sends can never be stored. The others are tried again. */
  private void sendsFailed(List<Result> batch) {
    ArusException passing = null;
    for (Result result : batch) {
      ArusException why = result.failure;
      if (why == null) {
        continue;
      }
      if (isPermanent(why, batch.size() == 1)) {
        // The first refusal may come of what the producer knew, as when the topic was made again.
        if (result.refusedBefore) {
          fail(result, why);
        }
        result.refusedBefore = true;
      } else if (Errors.denied(why) || why.reason() == Reason.CLOSED) {
        throw why;
      } else if (passing == null) {
        passing = why;
      }
    }
    if (passing != null) {
      aborted(batch, passing);
    }
  }

  /** Returns whether a send's failure says that it can never be stored. */
  private static boolean isPermanent(ArusException why, boolean alone) {
    if (why.retryable()) {
      return false;
    }
    return switch (why.reason()) {
      case RECORD_TOO_LARGE,
          BATCH_TOO_LARGE,
          BATCH_MALFORMED,
          TOPIC_NOT_FOUND,
          PARTITION_NOT_FOUND,
          INVALID_NAME,
          INVALID_REQUEST,
          FORBIDDEN ->
          true;
      case LIMIT_EXCEEDED -> alone; // Otherwise a smaller transaction may be within the limit.
      default -> false;
    };
  }

  private void fail(Result result, ArusException why) {
    synchronized (session) {
      if (!result.input.held()) {
        return;
      }
      result.input.fail(why);
      result.ended = true;
    }
    ConsumerRecord<?, ?> record = result.input.record();
    LOG.warn("attempt {} at {} failed", record.attempt(), record, why);
  }

  private void commit(List<Result> batch) {
    CommitTransactionRequest.Builder request = requestFor(batch);
    if (request == null) {
      var unused = writer.abort();
      return;
    }
    try {
      named.commit(request, /* patience= */ Duration.ZERO);
      committed(batch);
    } catch (TransactionAbortedException e) {
      requirePassing(e);
      refused(batch, request.getSessionId(), e);
    } catch (CommitUnknownException e) {
      settle(batch, e);
    }
  }

  /** Returns null if the member has lost its stream or one of the records meanwhile. */
  private CommitTransactionRequest.@Nullable Builder requestFor(List<Result> batch) {
    List<Input> inputs =
        batch.stream()
            .map(result -> result.input)
            .sorted(comparingLong(input -> input.record().epochId()))
            .toList();
    synchronized (session) {
      Link link = session.link();
      if (link == null || !inputs.stream().allMatch(Input::held)) {
        return null;
      }
      var request = CommitTransactionRequest.newBuilder().setSessionId(link.sessionId);
      inputs.forEach(input -> input.addTo(request));
      return request;
    }
  }

  /** Asks until a broker says how the transaction ended. That needs no session. */
  private void settle(List<Result> batch, CommitUnknownException doubt) {
    while (!session.ended()) {
      try {
        if (named.settle(/* patience= */ Duration.ZERO)) {
          committed(batch);
        } else {
          aborted(batch, doubt.getCause() instanceof ArusException cause ? cause : doubt);
        }
        return;
      } catch (CommitUnknownException e) {
        if (named.giveUpIfForgotten()) {
          giveBack(batch); // Only the group knows now which records are committed.
          return;
        }
        requirePassing(e.getCause() instanceof ArusException cause ? cause : e);
        pause(e);
      }
    }
  }

  private void committed(List<Result> batch) {
    synchronized (session) {
      for (Result result : batch) {
        result.input.committed();
        result.ended = true;
      }
    }
    limit = Math.min(2 * limit, MAX_RESULTS);
    refusals = 0;
    warned = false;
    backoff.reset();
  }

  private void refused(List<Result> batch, String sessionId, ArusException why) {
    aborted(batch, why);
    boolean explained;
    synchronized (session) {
      Link link = session.link();
      explained =
          link == null
              || !link.sessionId.equals(sessionId)
              || !batch.stream().allMatch(result -> result.input.held());
    }
    refusals = explained ? 0 : refusals + 1;
    if (refusals == MAX_REFUSALS) {
      refusals = 0;
      giveBack(batch);
    }
  }

  private void aborted(List<Result> batch, ArusException why) {
    limit = Math.max(batch.size() / 2, 1);
    pause(why);
  }

  /**
   * Has the broker deliver the records again. It waits for a stream, because a join that is under
   * way may have asked to resume after them.
   */
  private void giveBack(List<Result> batch) {
    synchronized (session) {
      await(() -> session.link() != null);
      Link link = session.link();
      for (Result result : batch) {
        if (link != null && result.input.held()) {
          result.input.giveBack(link);
          result.ended = true;
        }
      }
    }
  }

  private void pause(ArusException why) {
    if (!warned && !session.ended()) {
      LOG.warn("cannot commit for now: {}", why.getMessage());
      warned = true;
    }
    session.await(session::ended, Session.after(backoff.next()));
  }
}
