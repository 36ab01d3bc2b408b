package io.arusmq;

import org.jspecify.annotations.Nullable;

/**
 * A transaction did not commit, and never will. No reader gets its records, so it is safe to send
 * them again in another.
 *
 * <p>With {@link Reason#TRANSACTION_ABORTED} the producer can begin the next one. With {@link
 * Reason#PRODUCER_FENCED} or {@link Reason#UNKNOWN_PRODUCER} it has lost its name. If a send
 * failed, that failure is the cause.
 */
public final class TransactionAbortedException extends ArusException {
  private static final long serialVersionUID = 1;

  /** Makes the failure. It is retryable if another transaction of the same records may commit. */
  public TransactionAbortedException(
      Reason reason, String message, boolean retryable, @Nullable Throwable cause) {
    super(reason, message, retryable, false, cause);
  }
}
