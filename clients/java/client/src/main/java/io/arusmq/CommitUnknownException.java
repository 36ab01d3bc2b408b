package io.arusmq;

/**
 * No broker has said whether a transaction committed. Readers get all of its records or none. Learn
 * which before you send them again: see {@link io.arusmq.producer.TransactionalProducer#settle}.
 */
public final class CommitUnknownException extends ArusException {
  private static final long serialVersionUID = 1;

  /** Makes the failure, from that of the last attempt to learn the outcome. */
  public CommitUnknownException(ArusException cause) {
    super(
        Reason.OUTCOME_UNKNOWN,
        "the transaction may or may not be committed: " + cause.getMessage(),
        cause.retryable(),
        true,
        cause);
  }
}
