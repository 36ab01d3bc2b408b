package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.Deserializer;

/** The user's two deserializers. */
record Deserializers<K, V>(Deserializer<K> keys, Deserializer<V> values) {
  Deserializers {
    requireNonNull(keys, "the key deserializer");
    requireNonNull(values, "the value deserializer");
  }

  /** Returns the typed record, or throws what a deserializer threw. */
  ConsumerRecord<K, V> apply(ConsumerRecord<byte[], byte[]> raw) throws Exception {
    byte[] key = raw.key();
    byte[] value = raw.value();
    return raw.with(
        key == null ? null : keys.deserialize(raw.topic(), key),
        value == null ? null : values.deserialize(raw.topic(), value));
  }
}
