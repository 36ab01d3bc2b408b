package io.arusmq.internal;

import java.io.IOException;
import java.nio.file.Path;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Where a client's tokens come from. Nothing that it throws or prints contains a token. */
public final class TokenSource {
  private static final int MAX_BYTES = 16 << 10;

  private final Supplier<String> supplier;

  /** Whether it always gives the same token, at once. */
  final boolean fixed;

  private TokenSource(Supplier<String> supplier, boolean fixed) {
    this.supplier = supplier;
    this.fixed = fixed;
  }

  /** Throws IllegalArgumentException if the text is not a valid token. */
  public static TokenSource fixed(String token) {
    String valid = checked(token);
    return new TokenSource(() -> valid, true);
  }

  /** Returns a source that reads the file each time. */
  public static TokenSource file(Path file) {
    return of(() -> read(file));
  }

  /** Returns a source that asks the supplier each time. */
  public static TokenSource of(Supplier<String> supplier) {
    return new TokenSource(() -> checked(supplier.get()), false);
  }

  /** Returns a token that is fit for a header. Unless it is fixed, that may block or throw. */
  String get() {
    return supplier.get();
  }

  private static String read(Path file) {
    try {
      return SavedText.read(file);
    } catch (IOException e) {
      // The exception's own message is left out. It is the path, which may be the token given by
      // mistake.
      throw new IllegalStateException(
          "cannot read the token file: " + e.getClass().getSimpleName());
    }
  }

  private static String checked(@Nullable String text) {
    String token = text == null ? "" : SavedText.trim(text);
    if (token.isEmpty()) {
      throw new IllegalArgumentException("the token is empty");
    }
    if (token.length() > MAX_BYTES || !token.chars().allMatch(c -> c > ' ' && c <= '~')) {
      throw new IllegalArgumentException(
          "a token must be at most 16 KiB of printable ASCII, with no spaces and no \"Bearer\" before it");
    }
    return token;
  }
}
