package io.arusmq;

import com.google.protobuf.MessageLite;
import java.nio.charset.StandardCharsets;

/**
 * Turns keys or values into bytes. A null one is sent as absent, and never reaches the serializer.
 *
 * @param <T> what it takes
 */
@FunctionalInterface
public interface Serializer<T> {
  /** Returns the bytes of data, which is bound for this topic. */
  byte[] serialize(String topic, T data);

  /** Returns the serializer of text, as UTF-8. */
  static Serializer<String> string() {
    return (topic, data) -> data.getBytes(StandardCharsets.UTF_8);
  }

  /** Returns the serializer that sends bytes as they are. */
  static Serializer<byte[]> bytes() {
    return (topic, data) -> data;
  }

  /** Returns the serializer of protobuf messages. */
  static <M extends MessageLite> Serializer<M> protobuf() {
    return (topic, data) -> data.toByteArray();
  }
}
