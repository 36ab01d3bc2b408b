package io.arusmq;

import org.jspecify.annotations.Nullable;

/** A failure that the broker reported, or that the library met while trying to reach it. */
public class ArusException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Reason reason;
  private final boolean retryable;
  private final boolean outcomeUnknown;

  /** Makes a failure that changed nothing, and that trying again will not fix. */
  public ArusException(Reason reason, String message) {
    this(reason, message, false, false, null);
  }

  /** Makes a failure with all its details. */
  public ArusException(
      Reason reason,
      String message,
      boolean retryable,
      boolean outcomeUnknown,
      @Nullable Throwable cause) {
    super(message, cause);
    this.reason = reason;
    this.retryable = retryable;
    this.outcomeUnknown = outcomeUnknown;
  }

  /** Returns what went wrong, for programs. The message says it for people. */
  public Reason reason() {
    return reason;
  }

  /** Returns whether the same request may succeed later. */
  public boolean retryable() {
    return retryable;
  }

  /** Returns whether the record may have been stored, or the change made, despite the failure. */
  public boolean outcomeUnknown() {
    return outcomeUnknown;
  }

  @Override
  public String getMessage() {
    return String.valueOf(super.getMessage());
  }
}
