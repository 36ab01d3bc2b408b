package io.arusmq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** A named value that travels with a record. A record may have several of one name. */
public final class Header {
  private final String name;
  private final byte[] value;

  /** Makes a header of these bytes, which are not copied. */
  public Header(String name, byte[] value) {
    this.name = requireNonNull(name, "a header's name");
    this.value = requireNonNull(value, "a header's value");
  }

  /** Makes a header whose value is text, as UTF-8. */
  public Header(String name, String value) {
    this(name, value.getBytes(UTF_8));
  }

  /** Returns the name. */
  public String name() {
    return name;
  }

  /** Returns the value, which is not copied. */
  public byte[] value() {
    return value;
  }

  /** Returns the value as UTF-8 text. */
  public String text() {
    return new String(value, UTF_8);
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Header h && name.equals(h.name) && Arrays.equals(value, h.value);
  }

  @Override
  public int hashCode() {
    return 31 * name.hashCode() + Arrays.hashCode(value);
  }

  @Override
  public String toString() {
    return name + "=" + text();
  }
}
