package io.arusmq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** A named value that travels with a record. A record may have several of one name. */
public final class Header {
  private static final byte[] EMPTY = {};

  private final String name;
  private final byte[] value;
  private final boolean isNull;

  /** Makes a header of these bytes, which are not copied. */
  public Header(String name, byte[] value) {
    this(name, requireNonNull(value, "a header's value; use Header.ofNull for a null one"), false);
  }

  /** Makes a header whose value is text, as UTF-8. */
  public Header(String name, String value) {
    this(name, value.getBytes(UTF_8));
  }

  private Header(String name, byte[] value, boolean isNull) {
    this.name = requireNonNull(name, "a header's name");
    this.value = value;
    this.isNull = isNull;
  }

  /** Makes a header whose value is null, which Kafka's clients tell apart from an empty one. */
  public static Header ofNull(String name) {
    return new Header(name, EMPTY, true);
  }

  /** Returns the name. */
  public String name() {
    return name;
  }

  /** Returns the value, which is not copied. It is empty if {@link #isNull}. */
  public byte[] value() {
    return value;
  }

  /** Returns whether the value is null, and not just empty. */
  public boolean isNull() {
    return isNull;
  }

  /** Returns the value as UTF-8 text. It is empty if {@link #isNull}. */
  public String text() {
    return new String(value, UTF_8);
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Header h
        && name.equals(h.name)
        && Arrays.equals(value, h.value)
        && isNull == h.isNull;
  }

  @Override
  public int hashCode() {
    return 31 * name.hashCode() + Arrays.hashCode(value);
  }

  @Override
  public String toString() {
    return isNull ? name + " (null)" : name + "=" + text();
  }
}
