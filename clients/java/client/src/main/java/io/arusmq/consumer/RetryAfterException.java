package io.arusmq.consumer;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/** Fails a record, and names the wait before its next attempt in place of the group's backoff. */
public class RetryAfterException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Duration delay;

  /** Makes a failure with this delay, which may not be negative. */
  public RetryAfterException(Duration delay, String message) {
    this(delay, message, null);
  }

  /** Makes a failure with this delay, which may not be negative, and a cause. */
  public RetryAfterException(Duration delay, String message, @Nullable Throwable cause) {
    super(message, cause);
    if (delay.isNegative()) {
      throw new IllegalArgumentException("the delay must be 0 or more, not " + delay);
    }
    this.delay = delay;
  }

  /** Returns the wait before the next attempt. */
  public Duration delay() {
    return delay;
  }
}
