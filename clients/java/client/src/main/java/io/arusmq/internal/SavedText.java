package io.arusmq.internal;

import static java.nio.charset.StandardCharsets.UTF_16;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** Reads text as editors and shells save it. */
final class SavedText {
  private static final int MAX_FILE_BYTES = 1 << 20;

  private SavedText() {}

  /** Reads a file of at most 1 MiB, in UTF-8 or, if a byte-order mark says so, in UTF-16. */
  static String read(Path file) throws IOException {
    byte[] bytes;
    try (InputStream in = Files.newInputStream(file)) {
      bytes = in.readNBytes(MAX_FILE_BYTES + 1);
    }
    if (bytes.length > MAX_FILE_BYTES) {
      throw new TooLargeException();
    }
    // Either mark of UTF-16 begins with one of these bytes, which UTF-8 never has.
    boolean utf16 = bytes.length > 0 && (bytes[0] == (byte) 0xFF || bytes[0] == (byte) 0xFE);
    return new String(bytes, utf16 ? UTF_16 : UTF_8);
  }

  /** Removes white space and invisible characters, such as a byte-order mark, from both ends. */
  static String trim(String text) {
    int start = 0;
    int end = text.length();
    while (start < end && isBlank(text.charAt(start))) {
      start++;
    }
    while (start < end && isBlank(text.charAt(end - 1))) {
      end--;
    }
    return text.substring(start, end);
  }

  private static boolean isBlank(char c) {
    return Character.isWhitespace(c)
        || Character.isSpaceChar(c)
        || Character.getType(c) == Character.FORMAT;
  }

  /** Has its own class so that the class name explains the failure where the message is hidden. */
  private static final class TooLargeException extends IOException {
    private static final long serialVersionUID = 1;

    TooLargeException() {
      super("it is over 1 MiB");
    }
  }
}
