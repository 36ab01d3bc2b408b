package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Reason;
import java.time.Duration;
import java.util.List;

/** The header that makes a record expire. */
final class TimeToLive {
  /** The feature that a broker lists if it lets records expire. */
  static final String FEATURE = "expiry";

  static final String HEADER = "arus-ttl-ms";

  private static final Duration MAX = Duration.ofDays(3650);

  private TimeToLive() {}

  /** Returns the header for a time to live, which is rounded up to a millisecond. */
  static Header header(Duration ttl) {
    if (ttl.isNegative() || ttl.isZero() || ttl.compareTo(MAX) > 0) {
      throw new IllegalArgumentException(
          "a time to live must be positive and at most 3650 days, not " + ttl);
    }
    return new Header(HEADER, Long.toString(ttl.plusNanos(999_999).toMillis()));
  }

  /** Returns whether the headers give a time to live. It throws if a broker would refuse it. */
  static boolean check(List<Header> headers) {
    boolean found = false;
    for (Header header : headers) {
      if (header.name().equals(HEADER)) {
        checkValue(header.value());
        found = true;
      }
    }
    return found;
  }

  private static void checkValue(byte[] digits) {
    long millis = 0;
    for (byte digit : digits) {
      millis = 10 * millis + (digit - '0');
      if (digit < '0' || digit > '9' || millis > MAX.toMillis()) {
        throw malformed();
      }
    }
    if (millis == 0) {
      throw malformed();
    }
  }

  private static ArusException malformed() {
    return new ArusException(
        Reason.INVALID_REQUEST,
        "the record's %s header is not a whole number of milliseconds from 1 up to ten years"
            .formatted(HEADER));
  }

  static ArusException unsupported() {
    return new ArusException(
        Reason.UPGRADE_REQUIRED,
        "a time to live needs the feature \"%s\"; upgrade every broker of the cluster"
            .formatted(FEATURE));
  }
}
