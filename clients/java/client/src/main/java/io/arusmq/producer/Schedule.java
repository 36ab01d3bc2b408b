package io.arusmq.producer;

import static java.nio.charset.StandardCharsets.US_ASCII;

import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Reason;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;

/** The headers that schedule a record. */
final class Schedule {
  /** The feature that a broker lists if it keeps scheduled records. */
  static final String FEATURE = "scheduling";

  private static final String DELAY = "arus-delay-ms";
  private static final String DELIVER_AT = "arus-deliver-at-ms";
  private static final Duration MAX_DELAY = Duration.ofDays(366);

  /** Adding this before truncating rounds up to a millisecond, so that no record is early. */
  private static final long ROUND_UP_NANOS = 999_999;

  private Schedule() {}

  /** Returns the headers with a delay in place of any earlier schedule. */
  static List<Header> after(List<Header> headers, Duration delay) {
    if (delay.compareTo(MAX_DELAY) > 0) {
      throw new IllegalArgumentException("a delay is at most 366 days, not " + delay);
    }
    long millis = delay.isNegative() ? 0 : delay.plusNanos(ROUND_UP_NANOS).toMillis();
    return replaced(headers, DELAY, millis);
  }

  /** Returns the headers with a time in place of any earlier schedule. */
  static List<Header> at(List<Header> headers, Instant time) {
    if (time.isAfter(Instant.now().plus(MAX_DELAY))) {
      throw new IllegalArgumentException("a delivery time is at most 366 days ahead, not " + time);
    }
    long millis = time.isBefore(Instant.EPOCH) ? 0 : time.plusNanos(ROUND_UP_NANOS).toEpochMilli();
    return replaced(headers, DELIVER_AT, millis);
  }

  private static List<Header> replaced(List<Header> headers, String name, long millis) {
    List<Header> changed = new ArrayList<>(headers);
    changed.removeIf(Schedule::schedules);
    changed.add(new Header(name, Long.toString(millis)));
    return changed;
  }

  private static boolean schedules(Header header) {
    return header.name().equals(DELAY) || header.name().equals(DELIVER_AT);
  }

  /** Returns whether the headers schedule their record. It throws if a broker would refuse them. */
  static boolean check(List<Header> headers) {
    boolean found = false;
    for (Header header : headers) {
      if (!schedules(header)) {
        continue;
      }
      if (found) {
        throw invalid("the record has more than one delay or delivery time; give it one");
      }
      long start = header.name().equals(DELAY) ? 0 : System.currentTimeMillis();
      if (millisOf(header) > start + MAX_DELAY.toMillis()) {
        throw invalid("the record is scheduled more than 366 days ahead");
      }
      found = true;
    }
    return found;
  }

  private static long millisOf(Header header) {
    try {
      // As ASCII, because parseLong takes the digits of other scripts too.
      return Long.parseLong(new String(header.value(), US_ASCII));
    } catch (NumberFormatException e) {
      throw invalid(
          "the record's %s header is not a whole number of milliseconds".formatted(header.name()));
    }
  }

  private static ArusException invalid(String message) {
    return new ArusException(Reason.INVALID_REQUEST, message);
  }

  static ArusException unsupported() {
    return new ArusException(
        Reason.UPGRADE_REQUIRED,
        "scheduling a record needs the feature \"%s\"; upgrade every broker of the cluster"
            .formatted(FEATURE));
  }
}
