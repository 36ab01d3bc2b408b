package io.arusmq.consumer;

/** Ends a poll because {@code wakeup} was called. Nothing is lost, and polling may go on. */
public final class WakeupException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** Makes the exception. */
  public WakeupException() {
    super("the poll was woken up");
  }
}
