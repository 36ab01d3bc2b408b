package io.arusmq.internal;

import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

/**
 * The waits between retries, with jitter. The first is zero, since another broker may be ready.
 * They double up to 200 ms and then grow slowly to a second, so a wait is always short compared
 * with the outage so far. It is not safe for concurrent use.
 */
public final class Backoff {
  private static final long FIRST_MILLIS = 25;
  private static final long FAST_MILLIS = 200;
  private static final long MOST_MILLIS = 1000;

  private long millis;

  /** Returns the next wait. */
  public Duration next() {
    Duration wait = jitter(millis);
    long step = millis < FAST_MILLIS ? Math.max(millis, FIRST_MILLIS) : millis / 32;
    millis = Math.min(millis + step, MOST_MILLIS);
    return wait;
  }

  /** Starts again from no wait. */
  public void reset() {
    millis = 0;
  }

  /**
   * Resets the backoff if the stream that opened at this {@link System#nanoTime} lasted a while. So
   * streams that keep failing at once are slowed down, and a series of restarts is not.
   */
  public void resetIfLasted(long openedAt) {
    if (Duration.ofNanos(System.nanoTime() - openedAt).toMillis() > Math.max(millis, FAST_MILLIS)) {
      reset();
    }
  }

  static Duration jitter(long millis) {
    return Duration.ofMillis(ThreadLocalRandom.current().nextLong(millis / 2, millis + 1));
  }
}
