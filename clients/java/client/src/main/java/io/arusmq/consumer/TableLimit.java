package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ArusException;
import io.arusmq.Reason;

/** The bound on a table's size, and how a record counts toward it. */
record TableLimit(String topic, long maxBytes) {
  /** About the memory that an entry takes besides its key and its value. */
  private static final int ENTRY_COST = 128;

  static int sizeOf(ConsumerRecord<byte[], byte[]> record) {
    byte[] value = record.value();
    return ENTRY_COST + requireNonNull(record.key()).length + (value == null ? 0 : value.length);
  }

  void check(long bytes) {
    if (bytes > maxBytes) {
      throw new ArusException(
          Reason.LIMIT_EXCEEDED,
          "the table of the topic \"%s\" needs more than its limit of %d bytes; raise maxBytes"
              .formatted(topic, maxBytes));
    }
  }
}
