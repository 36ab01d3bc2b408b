package io.arusmq;

import static java.util.Objects.requireNonNull;

import com.google.protobuf.ByteString;
import io.arusmq.v1.HeaderMatch;
import org.jspecify.annotations.Nullable;

/**
 * Selects records for a reader or a group's binding. A record matches if it meets every condition.
 * A filter is immutable, and the broker checks it when it is first used.
 *
 * <pre>{@code
 * Filter.all().withRoute("orders.*.paid").withHeader("region", "eu")
 * }</pre>
 */
public final class Filter {
  private final io.arusmq.v1.Filter message;

  private Filter(io.arusmq.v1.Filter.Builder message) {
    this.message = message.build();
  }

  /** Returns the filter with no conditions. */
  public static Filter all() {
    return new Filter(io.arusmq.v1.Filter.newBuilder());
  }

  /** Returns a copy that needs this key. An empty key differs from none. */
  public Filter withKey(byte[] key) {
    return new Filter(message.toBuilder().setKeyBase64(ByteString.copyFrom(key)));
  }

  /** Returns a copy that needs this key, as UTF-8. */
  public Filter withKey(String key) {
    return new Filter(message.toBuilder().setKey(requireNonNull(key, "the key")));
  }

  /**
   * Returns a copy that needs a route which matches this pattern, as in an AMQP topic exchange.
   * Dots divide words; {@code *} stands for any one word, and {@code #} for any number.
   */
  public Filter withRoute(String pattern) {
    return new Filter(message.toBuilder().setRoute(requireNonNull(pattern, "the pattern")));
  }

  /** Returns a copy that also needs a header of this name, whatever its value. */
  public Filter withHeader(String name) {
    return with(named(name));
  }

  /** Returns a copy that also needs a header of this name and value. */
  public Filter withHeader(String name, byte[] value) {
    return with(named(name).setValueBase64(ByteString.copyFrom(value)));
  }

  /** Returns a copy that also needs a header of this name and value, as UTF-8. */
  public Filter withHeader(String name, String value) {
    return with(named(name).setValue(requireNonNull(value, "a header's value")));
  }

  /** Returns a copy for which one of its headers is enough. */
  public Filter withAnyHeader() {
    return new Filter(message.toBuilder().setAnyHeader(true));
  }

  private static HeaderMatch.Builder named(String name) {
    return HeaderMatch.newBuilder().setName(requireNonNull(name, "a header's name"));
  }

  private Filter with(HeaderMatch.Builder header) {
    return new Filter(message.toBuilder().addHeaders(header));
  }

  /** Returns the filter as the admin client's bindings take it. */
  public io.arusmq.v1.Filter toProto() {
    return message;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Filter f && message.equals(f.message);
  }

  @Override
  public int hashCode() {
    return message.hashCode();
  }

  @Override
  public String toString() {
    return message.toString().strip();
  }
}
