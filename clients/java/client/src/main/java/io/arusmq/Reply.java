package io.arusmq;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The answer to a request. It is not stored, and goes only to the request's caller.
 *
 * @param <V> the value's type
 * @param value the value, or null if it is absent
 * @param headers the headers, in order and with any repeats
 */
public record Reply<V>(@Nullable V value, List<Header> headers) {
  /** Makes a reply with a copy of these headers. */
  public Reply {
    headers = List.copyOf(headers);
  }

  /** Returns a reply with no headers. */
  public static <V> Reply<V> of(@Nullable V value) {
    return new Reply<>(value, List.of());
  }

  /** Returns a copy with this header after the others. A reply may have 1,024. */
  public Reply<V> withHeader(Header header) {
    List<Header> more = new ArrayList<>(headers);
    more.add(header);
    return new Reply<>(value, more);
  }
}
