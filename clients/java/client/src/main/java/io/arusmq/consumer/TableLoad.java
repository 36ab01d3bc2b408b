package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import java.util.HashMap;
import java.util.Map;

/**
 * Collects the latest record of each key while a table reads its topic from the beginning. They
 * stay serialized, so a bad record does no harm once a later one has replaced it.
 *
 * <p>Adding partitions moves keys, so a key can have records in several partitions, and those are
 * read in no fixed order. The record that was appended last wins. For that, a load of several
 * partitions keeps tombstones until it is complete.
 */
final class TableLoad {
  private final TableLimit limit;
  private final boolean keepTombstones;
  private Map<ByteString, ConsumerRecord<byte[], byte[]>> latest = new HashMap<>();
  private long bytes;

  TableLoad(TableLimit limit, int partitions) {
    this.limit = limit;
    this.keepTombstones = partitions > 1;
  }

  void add(ConsumerRecord<byte[], byte[]> record) {
    ByteString key = UnsafeByteOperations.unsafeWrap(requireNonNull(record.key()));
    var old = latest.get(key);
    if (old != null) {
      if (old.partition() != record.partition() && old.time().isAfter(record.time())) {
        return;
      }
      bytes -= TableLimit.sizeOf(old);
      latest.remove(key); // A put would keep the old record's copy of the key.
    }
    if (record.value() != null || keepTombstones) {
      latest.put(key, record.withOnlyKeyAndValue());
      bytes += TableLimit.sizeOf(record);
      limit.check(bytes);
    }
  }

  /** Ends the load, and hands on the records that are not tombstones, freeing each in turn. */
  void drainTo(java.util.function.Consumer<ConsumerRecord<byte[], byte[]>> take) {
    var records = latest.values().iterator();
    latest = Map.of();
    while (records.hasNext()) {
      var record = records.next();
      records.remove();
      if (record.value() != null) {
        take.accept(record);
      }
    }
  }
}
