package io.arusmq.consumer;

import org.jspecify.annotations.Nullable;

/** Fails a record for good: it is dead-lettered at once, whatever attempts it has left. */
public class RejectException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** Makes a rejection. The dead letter carries the message. */
  public RejectException(String message) {
    super(message);
  }

  /** Makes a rejection with a cause. */
  public RejectException(String message, @Nullable Throwable cause) {
    super(message, cause);
  }
}
