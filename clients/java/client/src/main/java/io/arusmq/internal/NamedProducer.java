package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.protobuf.ByteString;
import io.arusmq.ArusException;
import io.arusmq.CommitUnknownException;
import io.arusmq.Reason;
import io.arusmq.TransactionAbortedException;
import io.arusmq.v1.AbortTransactionRequest;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.CommitTransactionRequest;
import io.arusmq.v1.DeleteProducerRequest;
import io.arusmq.v1.OpenProducerRequest;
import io.arusmq.v1.Transaction;
import io.grpc.Deadline;
import io.grpc.MethodDescriptor;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * Holds a producer's name, and makes the calls that end its transactions. It knows nothing of their
 * records. One thread at a time may use it.
 */
public final class NamedProducer {
  private static final Duration MIN_TIMEOUT = Duration.ofMillis(100);
  private static final Duration MAX_TIMEOUT = Duration.ofMinutes(15);

  /** A broker forgets a generated name after an idle hour, so it is replaced well before that. */
  private static final long MAX_IDLE_NANOS = Duration.ofMinutes(30).toNanos();

  /** Bounds the call that close makes. If it fails, the transaction's timeout does its work. */
  private static final Duration CLOSE_TIMEOUT = Duration.ofSeconds(2);

  /** What the broker has heard of the current transaction. */
  private enum State {
    /** Nothing. */
    IDLE,
    /** Perhaps its records. It will not commit unless a commit is sent. */
    OPEN,
    /** Perhaps its commit. */
    IN_DOUBT
  }

  private final Brokers brokers;
  private final OpenProducerRequest request;
  private final boolean usesCheckpoints;

  private Transaction current = Transaction.getDefaultInstance();
  private State state = State.IDLE;
  private long lastUsedNanos;
  private @Nullable ArusException lost; // why the name is no longer held
  private ByteString checkpoint = ByteString.EMPTY;
  private @Nullable ByteString nextCheckpoint; // that of the commit in doubt

  /** Takes over a name, or gets a generated one if it is empty. */
  public NamedProducer(Brokers brokers, String name, Duration timeout, boolean usesCheckpoints) {
    this.usesCheckpoints = usesCheckpoints;
    this.brokers = brokers;
    var builder = OpenProducerRequest.newBuilder().setName(name);
    builder.getTimeoutBuilder().setSeconds(timeout.getSeconds()).setNanos(timeout.getNano());
    request = builder.build();
    brokers.require("transactions", "a transaction");
    open();
  }

  /** Returns a transaction timeout, or throws IllegalArgumentException if it is out of range. */
  public static Duration checkTimeout(Duration timeout) {
    if (timeout.compareTo(MIN_TIMEOUT) < 0 || timeout.compareTo(MAX_TIMEOUT) > 0) {
      throw new IllegalArgumentException(
          "the transaction timeout must be from 100 ms to 15 minutes, not " + timeout);
    }
    return timeout;
  }

  private void open() {
    var opened = brokers.query(BrokerServiceGrpc.getOpenProducerMethod(), request);
    current = opened.getTransaction();
    checkpoint = opened.getCheckpoint();
    state = State.IDLE;
    lost = null;
    lastUsedNanos = System.nanoTime();
  }

  /** Returns whether the broker chose the name. */
  public boolean generated() {
    return request.getName().isEmpty();
  }

  /** Returns the checkpoint that was last committed, which is empty if there is none. */
  public ByteString checkpoint() {
    return checkpoint;
  }

  /** Returns whether the last commit's outcome is unknown. */
  public boolean inDoubt() {
    return state == State.IN_DOUBT;
  }

  /**
   * Returns the next transaction. First it aborts the last one, if the broker has yet to confirm
   * that. It opens a lost name again where that is safe.
   */
  public Transaction begin() {
    if (state == State.OPEN && lost == null) {
      var unused = abort(brokers.requestTimeout());
    }
    boolean stale = generated() && System.nanoTime() - lastUsedNanos > MAX_IDLE_NANOS;
    if (stale || (lost != null && mayReopen(lost))) {
      open();
    }
    if (lost != null) {
      throw new ArusException(lost.reason(), lost.getMessage());
    }
    state = State.OPEN;
    return current;
  }

  /**
   * A chosen name that was fenced is not opened again, because that would fence its new holder. Nor
   * is one that was forgotten, if its holder must learn that the checkpoint is gone.
   */
  private boolean mayReopen(ArusException why) {
    return generated() || (why.reason() == Reason.UNKNOWN_PRODUCER && !usesCheckpoints);
  }

  /** Ends a transaction of which nothing was sent. The next one takes its number. */
  public void discard() {
    state = State.IDLE;
  }

  /**
   * Commits the current transaction, and repeats the call for up to the given time.
   *
   * @throws TransactionAbortedException if it is aborted
   * @throws CommitUnknownException if no broker has said
   */
  public void commit(CommitTransactionRequest.Builder commit, Duration patience) {
    boolean doubted = inDoubt();
    state = State.IN_DOUBT;
    nextCheckpoint = commit.hasCheckpoint() ? commit.getCheckpoint() : null;
    var retries = new Retries(patience);
    while (true) {
      try {
        retries.call(
            BrokerServiceGrpc.getCommitTransactionMethod(), commit.setTransaction(current).build());
        ended(/* committed= */ true);
        return;
      } catch (ArusException e) {
        if (!passing(e) || e.reason() == Reason.TRANSACTION_ABORTED) {
          refused(e, doubted);
          return;
        }
        doubted = true;
        if (!retries.pause()) {
          throw new CommitUnknownException(e);
        }
      }
    }
  }

  /** Returns whether a failed call may have taken effect, and is worth repeating. */
  private static boolean passing(ArusException e) {
    return e.retryable() || e.outcomeUnknown() || e.reason() == Reason.INTERNAL;
  }

  /** Acts on the final refusal of a commit. It returns only if an earlier attempt committed. */
  private void refused(ArusException e, boolean doubted) {
    switch (e.reason()) {
      case TRANSACTION_ABORTED -> {
        ended(/* committed= */ false);
        throw new TransactionAbortedException(e.reason(), e.getMessage(), true, null);
      }
      case PRODUCER_FENCED, UNKNOWN_PRODUCER -> {
        lost = e;
        if (doubted && e.reason() == Reason.UNKNOWN_PRODUCER) {
          throw new CommitUnknownException(e);
        }
        state = State.IDLE;
        throw aborted(e);
      }
      default -> { // The refusal has left the transaction as it was.
        if (!doubted) {
          state = State.OPEN;
          var unused = tryAbort(Duration.ZERO);
          throw aborted(e);
        }
        if (!settle(Duration.ZERO)) {
          throw aborted(e);
        }
      }
    }
  }

  /** Returns the exception for a transaction that was aborted because of this failure. */
  public TransactionAbortedException aborted(ArusException cause) {
    if (lost != null && !mayReopen(lost)) {
      return new TransactionAbortedException(lost.reason(), lost.getMessage(), false, cause);
    }
    boolean passing =
        lost != null
            || cause.retryable()
            || cause.reason() == Reason.TRANSACTION_ENDED
            || cause.reason() == Reason.DELIVERY_TIMEOUT;
    String message = "the transaction is aborted: " + cause.getMessage();
    return new TransactionAbortedException(Reason.TRANSACTION_ABORTED, message, passing, cause);
  }

  /**
   * Aborts the transaction in doubt unless it has committed, and returns whether it has.
   *
   * @throws CommitUnknownException if no broker has said
   */
  public boolean settle(Duration patience) {
    try {
      return abort(patience);
    } catch (ArusException e) {
      throw new CommitUnknownException(e);
    }
  }

  /**
   * Returns whether the broker has forgotten the transaction in doubt, and if so ends the doubt.
   */
  public boolean giveUpIfForgotten() {
    if (lost != null) {
      state = State.IDLE;
    }
    return lost != null;
  }

  /**
   * Aborts a transaction that was never committed, and returns whether a broker has confirmed that.
   * If not, begin tries again.
   */
  public boolean tryAbort(Duration patience) {
    try {
      return !abort(patience);
    } catch (ArusException e) {
      return false; // It cannot commit all the same, and at its timeout the broker aborts it.
    }
  }

  /** Returns whether the transaction had committed. */
  private boolean abort(Duration patience) {
    var abort = AbortTransactionRequest.newBuilder().setTransaction(current).build();
    var retries = new Retries(patience);
    while (true) {
      try {
        boolean committed =
            retries.call(BrokerServiceGrpc.getAbortTransactionMethod(), abort).getCommitted();
        ended(committed);
        return committed;
      } catch (ArusException e) {
        if (e.reason() == Reason.PRODUCER_FENCED || e.reason() == Reason.UNKNOWN_PRODUCER) {
          lost = e;
          if (inDoubt() && e.reason() == Reason.UNKNOWN_PRODUCER) {
            throw e;
          }
          state = State.IDLE;
          return false;
        }
        if (!passing(e) || !retries.pause()) {
          throw e;
        }
      }
    }
  }

  private void ended(boolean committed) {
    if (committed && nextCheckpoint != null) {
      checkpoint = nextCheckpoint;
    }
    nextCheckpoint = null;
    current = current.toBuilder().setNumber(current.getNumber() + 1).build();
    state = State.IDLE;
    lastUsedNanos = System.nanoTime();
  }

  /** Tries once to abort what is open, and to delete the name if it is a generated one. */
  public void close() {
    Deadline deadline = after(CLOSE_TIMEOUT);
    try {
      if (lost == null && generated()) {
        var delete = DeleteProducerRequest.newBuilder().setName(current.getProducer()).build();
        brokers.callOnce(BrokerServiceGrpc.getDeleteProducerMethod(), delete, deadline);
      } else if (lost == null && state != State.IDLE) {
        var abort = AbortTransactionRequest.newBuilder().setTransaction(current).build();
        brokers.callOnce(BrokerServiceGrpc.getAbortTransactionMethod(), abort, deadline);
      }
    } catch (ArusException ignored) {
      // The broker does both by itself in time.
    }
  }

  private static Deadline after(Duration wait) {
    return Deadline.after(NANOSECONDS.convert(wait), NANOSECONDS);
  }

  /** The attempts of one call. With no patience there is just one. */
  private final class Retries {
    private final Deadline lastStart;
    private final Deadline end = after(brokers.requestTimeout());
    private final Backoff backoff = new Backoff();

    Retries(Duration patience) {
      lastStart = after(patience);
    }

    /** Makes an attempt. It gives up on a silent broker, so that the next can try another. */
    <Q, R> R call(MethodDescriptor<Q, R> method, Q message) {
      return brokers.callOnce(method, message, end.minimum(after(Brokers.SILENCE_LIMIT)));
    }

    /** Waits before the next attempt. Returns false if time is up or the thread is interrupted. */
    boolean pause() {
      Duration wait = backoff.next();
      if (lastStart.timeRemaining(NANOSECONDS) <= wait.toNanos()) {
        return false;
      }
      try {
        Thread.sleep(wait.toMillis());
        return true;
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        return false;
      }
    }
  }
}
