package io.arusmq.internal;

import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

/** Waits that double from 20 ms to a second, with jitter. It is not safe for concurrent use. */
public final class Backoff {
  private static final long FIRST_MILLIS = 20;
  private static final long MOST_MILLIS = 1000;

  private long millis = FIRST_MILLIS;

  /** Returns the next wait. */
  public Duration next() {
    long wait = ThreadLocalRandom.current().nextLong(millis / 2, millis + 1);
    millis = Math.min(2 * millis, MOST_MILLIS);
    return Duration.ofMillis(wait);
  }

  /** Starts again from the shortest wait. */
  public void reset() {
    millis = FIRST_MILLIS;
  }
}
