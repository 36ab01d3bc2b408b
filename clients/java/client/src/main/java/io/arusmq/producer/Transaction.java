package io.arusmq.producer;

import static java.util.Objects.requireNonNull;

import com.google.protobuf.ByteString;
import io.arusmq.ArusException;
import io.arusmq.CommitUnknownException;
import io.arusmq.Reason;
import io.arusmq.TransactionAbortedException;
import io.arusmq.internal.Errors;
import io.arusmq.internal.NamedProducer;
import io.arusmq.v1.CommitTransactionRequest;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * Records and a checkpoint that are committed together or not at all. Closing it aborts it, unless
 * it was committed. Any number of threads may send to it.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
public final class Transaction<K, V> implements AutoCloseable {
  private static final int MAX_CHECKPOINT_BYTES = 4 << 10;

  private enum State {
    OPEN("is open"),
    COMMITTING("is being committed"),
    IN_DOUBT("may or may not be committed"),
    COMMITTED("is committed"),
    ABORTED("is aborted");

    final String description;

    State(String description) {
      this.description = description;
    }
  }

  private final RecordSender<K, V> sender;
  private final NamedProducer named; // Its monitor is taken before the lock.
  private final io.arusmq.v1.Transaction id;
  private final Duration requestTimeout;

  /** Guards the fields below. It is never held during a call to a broker. */
  private final Object lock = new Object();

  private State state = State.OPEN;
  private @Nullable ByteString checkpoint;
  private boolean sentAny;
  private long unconfirmed; // the sends whose futures have yet to complete
  private @Nullable ArusException failure; // the first reason why it cannot commit

  Transaction(
      RecordSender<K, V> sender,
      NamedProducer named,
      io.arusmq.v1.Transaction id,
      Duration requestTimeout) {
    this.sender = sender;
    this.named = named;
    this.id = id;
    this.requestTimeout = requestTimeout;
    sender.pipeline().switchTo(id);
  }

  /**
   * Adds a record, as {@link Producer#send} does. The future completes when the record is stored,
   * which does not make it readable. You need not look at it: if it fails, so does the commit.
   *
   * @throws IllegalStateException if commit or abort has been called
   */
  public CompletableFuture<Receipt> send(ProducerRecord<K, V> record) {
    requireNonNull(record, "the record");
    synchronized (lock) {
      checkOpen();
      if (failure != null) {
        String message = "the transaction cannot commit: " + failure.getMessage();
        return CompletableFuture.failedFuture(
            new ArusException(Reason.TRANSACTION_ENDED, message, false, false, failure));
      }
      sentAny = true;
      unconfirmed++;
    }
    // The caller gets a future of its own, so that cancelling that one does not hide a failure.
    var result = new CompletableFuture<Receipt>();
    try {
      var unused =
          sender
              .send(record, id)
              .whenComplete(
                  (receipt, why) -> {
                    confirmed((ArusException) why);
                    if (why == null) {
                      result.complete(receipt);
                    } else {
                      result.completeExceptionally(why);
                    }
                  });
    } catch (RuntimeException | Error e) {
      confirmed(new ArusException(Reason.INTERNAL, "a send failed: " + e, false, false, e));
      throw e;
    }
    return result;
  }

  private void confirmed(@Nullable ArusException why) {
    synchronized (lock) {
      if (why != null) {
        doom(why);
      }
      if (--unconfirmed == 0) {
        lock.notifyAll();
      }
    }
  }

  /** Keeps the transaction from committing, unless its commit has been sent. */
  void doom(ArusException why) {
    synchronized (lock) {
      if (failure == null) {
        failure = why;
        lock.notifyAll();
      }
    }
  }

  /**
   * Sets the checkpoint to commit with the records: up to 4 KiB that say how far the work has come.
   * An empty one deletes the checkpoint. If none is set, the last one stays.
   *
   * @throws IllegalStateException if the producer has no name, or commit or abort has been called
   */
  public void setCheckpoint(byte[] bytes) {
    if (bytes.length > MAX_CHECKPOINT_BYTES) {
      throw new IllegalArgumentException(
          "the checkpoint has " + bytes.length + " bytes; use at most " + MAX_CHECKPOINT_BYTES);
    }
    if (named.generated()) {
      throw new IllegalStateException("a checkpoint is kept under a name; give the producer one");
    }
    synchronized (lock) {
      checkOpen();
      checkpoint = ByteString.copyFrom(bytes);
    }
  }

  /**
   * Waits until every record is stored, and commits. It retries for up to the request timeout.
   *
   * @throws TransactionAbortedException if the transaction is aborted, as when a send has failed
   * @throws CommitUnknownException if it may or may not be committed
   * @throws IllegalStateException if commit or abort has been called
   */
  public void commit() {
    TransactionalProducer.checkNotInStage(sender.pipeline());
    synchronized (named) {
      var request = CommitTransactionRequest.newBuilder();
      synchronized (lock) {
        checkOpen();
        state = State.COMMITTING;
        if (checkpoint != null) {
          request.setCheckpoint(checkpoint);
        }
      }
      sender.pipeline().seal();
      ArusException why = awaitSends();
      if (why != null) {
        rollBack();
        throw named.aborted(why);
      }
      try {
        named.commit(request, requestTimeout);
        setState(State.COMMITTED);
      } catch (RuntimeException e) {
        setState(named.inDoubt() ? State.IN_DOUBT : State.ABORTED);
        throw e;
      }
    }
  }

  /** Returns null once every record is stored, or else why the transaction cannot commit. */
  private @Nullable ArusException awaitSends() {
    synchronized (lock) {
      try {
        while (unconfirmed > 0 && failure == null) {
          lock.wait();
        }
        return failure;
      } catch (InterruptedException e) {
        return Errors.interrupted(e);
      }
    }
  }

  /**
   * Discards the records and the checkpoint. It waits up to the request timeout for a broker to
   * confirm that. If none does, the transaction is aborted all the same, and the broker learns of
   * it at the next begin or at the timeout. Aborting again does nothing.
   *
   * @throws IllegalStateException if the transaction is or may be committed
   */
  public void abort() {
    close();
    synchronized (lock) {
      if (state != State.ABORTED) {
        throw new IllegalStateException("too late to abort: the transaction " + state.description);
      }
    }
  }

  /** Aborts the transaction, unless commit has been called. */
  @Override
  public void close() {
    TransactionalProducer.checkNotInStage(sender.pipeline());
    synchronized (named) {
      if (isOpen()) {
        rollBack();
      }
    }
  }

  private void rollBack() {
    boolean brokerKnows;
    synchronized (lock) {
      state = State.ABORTED;
      brokerKnows = sentAny;
    }
    sender.pipeline().switchTo(null);
    if (!brokerKnows) {
      named.discard();
      return;
    }
    // An interrupt is a common reason to abort, and readers wait until the broker is told.
    boolean interrupted = Thread.interrupted();
    var unused = named.tryAbort(interrupted ? Duration.ZERO : requestTimeout);
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  /** Returns whether it committed, once it is no longer open. The name's monitor is held. */
  boolean settle() {
    if (named.inDoubt()) {
      setState(named.settle(requestTimeout) ? State.COMMITTED : State.ABORTED);
    }
    synchronized (lock) {
      return state == State.COMMITTED;
    }
  }

  boolean isOpen() {
    synchronized (lock) {
      return state == State.OPEN;
    }
  }

  private void setState(State next) {
    synchronized (lock) {
      state = next;
    }
  }

  private void checkOpen() {
    if (state != State.OPEN) {
      String advice = state == State.IN_DOUBT ? "call the producer's settle()" : "begin another";
      throw new IllegalStateException("the transaction " + state.description + "; " + advice);
    }
  }
}
