package io.arusmq.consumer;

import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/**
 * The map that a table's user sees. Only the table's thread changes it. A change takes the lock so
 * that a snapshot shows one moment; a lookup takes none.
 */
final class TableContents<K, V> {
  private record Entry<V>(V value, int bytes) {}

  /** A deserialized record. It has no entry if it deletes its key. */
  private record Change<K, V>(K key, @Nullable Entry<V> entry) {}

  private final Deserializers<K, V> deserializers;
  private final TableLimit limit;
  private final Table.ChangeListener<K, V> listener;

  private volatile Map<K, Entry<V>> entries = new ConcurrentHashMap<>();
  private long bytes; // of all the entries

  TableContents(
      Deserializers<K, V> deserializers, TableLimit limit, Table.ChangeListener<K, V> listener) {
    this.deserializers = deserializers;
    this.limit = limit;
    this.listener = listener;
  }

  @Nullable V get(K key) {
    Entry<V> entry = entries.get(key);
    return entry == null ? null : entry.value();
  }

  int size() {
    return entries.size();
  }

  synchronized Map<K, V> snapshot() {
    Map<K, V> copy = new HashMap<>();
    entries.forEach((key, entry) -> copy.put(key, entry.value()));
    return copy;
  }

  /** Swaps in a load's records, and then tells the listener how they differ from the old ones. */
  void replace(TableLoad load) {
    Map<K, Entry<V>> fresh = new ConcurrentHashMap<>();
    load.drainTo(
        record -> {
          Change<K, V> change = deserialize(record);
          Entry<V> entry = change.entry();
          if (entry != null) {
            fresh.put(change.key(), entry);
          }
        });
    Map<K, Entry<V>> old = entries;
    entries = fresh;
    bytes = fresh.values().stream().mapToLong(Entry::bytes).sum();

    for (K key : old.keySet()) {
      if (!fresh.containsKey(key)) {
        listener.onChange(key, null);
      }
    }
    fresh.forEach(
        (key, entry) -> {
          Entry<V> was = old.get(key);
          if (was == null || !Objects.deepEquals(was.value(), entry.value())) {
            listener.onChange(key, entry.value());
          }
        });
  }

  /** Stores a record's value, or deletes its key if it is a tombstone, and tells the listener. */
  void apply(ConsumerRecord<byte[], byte[]> record) {
    Change<K, V> change = deserialize(record);
    Entry<V> entry = change.entry();
    Entry<V> old = entries.get(change.key());
    if (entry == null && old == null) {
      return;
    }
    bytes += (entry == null ? 0 : entry.bytes()) - (old == null ? 0 : old.bytes());
    limit.check(bytes);
    synchronized (this) {
      if (entry == null) {
        entries.remove(change.key());
      } else {
        entries.put(change.key(), entry);
      }
    }
    listener.onChange(change.key(), entry == null ? null : entry.value());
  }

  private Change<K, V> deserialize(ConsumerRecord<byte[], byte[]> raw) {
    ConsumerRecord<K, V> record;
    try {
      record = deserializers.apply(raw);
    } catch (Exception e) {
      throw new DeserializationException(raw, e);
    }
    K key = record.key();
    if (key == null || key.getClass().isArray()) {
      String problem =
          "a table's keys are compared with equals, so the key deserializer may return neither null"
              + " nor an array; for bytes, use ByteString.copyFrom";
      throw new DeserializationException(raw, new IllegalArgumentException(problem));
    }
    V value = record.value();
    return new Change<>(key, value == null ? null : new Entry<>(value, TableLimit.sizeOf(raw)));
  }
}
