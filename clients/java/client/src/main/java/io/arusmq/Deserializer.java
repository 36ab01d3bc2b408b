package io.arusmq;

import com.google.protobuf.MessageLite;
import com.google.protobuf.Parser;
import java.nio.charset.StandardCharsets;

/**
 * Turns bytes into keys or values. An absent one is null, and never reaches the deserializer.
 *
 * @param <T> what it gives
 */
@FunctionalInterface
public interface Deserializer<T> {
  /** Returns what data, from this topic, stands for. It may keep the array. */
  T deserialize(String topic, byte[] data) throws Exception;

  /** Returns the deserializer of UTF-8 text. */
  static Deserializer<String> string() {
    return (topic, data) -> new String(data, StandardCharsets.UTF_8);
  }

  /** Returns the deserializer that gives bytes as they are. */
  static Deserializer<byte[]> bytes() {
    return (topic, data) -> data;
  }

  /** Returns the deserializer of one type of protobuf message, given its {@code parser()}. */
  static <M extends MessageLite> Deserializer<M> protobuf(Parser<M> parser) {
    return (topic, data) -> parser.parseFrom(data);
  }
}
