package io.arusmq.internal;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;

/**
 * Decides when to stop waiting for a client's expired credentials to be renewed. It goes by how
 * long brokers have refused them and not by the token's text, because a supplier with a wrong clock
 * gives a new expired token each time. Times are on the clock of System.nanoTime.
 */
final class CredentialExpiry {
  private static final long RENEWAL_NANOS = SECONDS.toNanos(5);

  private final boolean fixed;

  private boolean refusing; // no call has been accepted since firstRefusal
  private long firstRefusal;
  private long lastRefusal;

  CredentialExpiry(boolean fixed) {
    this.fixed = fixed;
  }

  synchronized void accepted() {
    refusing = false;
  }

  /**
   * Notes that a call which started at began got TOKEN_EXPIRED before any reply, and returns
   * whether to give up. Even a fixed token gets one more call, since a change of the broker's rules
   * gives the same error.
   */
  synchronized boolean shouldGiveUp(long began) {
    long now = System.nanoTime();
    if (!refusing || began - lastRefusal > RENEWAL_NANOS) {
      refusing = true;
      firstRefusal = now;
    }
    lastRefusal = now;
    return began - firstRefusal > (fixed ? 0 : RENEWAL_NANOS);
  }

  /** Returns the failure for a client that gives up. */
  ArusException failure() {
    return new ArusException(
        Reason.TOKEN_EXPIRED,
        fixed
            ? "the token has expired; use a new one, or a token file or supplier that is kept fresh"
            : "the token or client certificate has expired, and no fresh one came within 5 s; check what renews it, and the clocks");
  }
}
