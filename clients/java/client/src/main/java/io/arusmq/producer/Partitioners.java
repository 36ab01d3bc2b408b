package io.arusmq.producer;

import io.arusmq.v1.Partitioner;

/** Maps keys to partitions, as the broker and the other clients do. */
final class Partitioners {
  private static final int SEED = 0x9747b28c;
  private static final int MIX = 0x5bd1e995;
  private static final int REPLACEMENT = 0xfffd;

  /** The least code point that needs a UTF-8 sequence of each length. */
  private static final int[] LEAST = {0, 0, 0x80, 0x800, 0x10000};

  private Partitioners() {}

  /** Returns which of count partitions the key belongs to. */
  static int partition(Partitioner partitioner, byte[] key, int count) {
    return partitioner == Partitioner.PARTITIONER_JAVA_HASHCODE
        ? Math.floorMod(javaHashCode(key), count)
        : (murmur2(key) & 0x7fffffff) % count;
  }

  /** The 32-bit MurmurHash2 with Kafka's seed. */
  private static int murmur2(byte[] key) {
    int hash = SEED ^ key.length;
    int at = 0;
    for (; at + 4 <= key.length; at += 4) {
      int word = littleEndian(key, at, 4) * MIX;
      hash = (hash * MIX) ^ ((word ^ (word >>> 24)) * MIX);
    }
    if (at < key.length) {
      hash = (hash ^ littleEndian(key, at, key.length - at)) * MIX;
    }
    hash = (hash ^ (hash >>> 13)) * MIX;
    return hash ^ (hash >>> 15);
  }

  private static int littleEndian(byte[] bytes, int at, int length) {
    int word = 0;
    for (int i = 0; i < length; i++) {
      word |= (bytes[at + i] & 0xff) << (8 * i);
    }
    return word;
  }

  /**
   * String.hashCode, where each byte outside a valid UTF-8 sequence counts as U+FFFD. Java's own
   * decoder would not do: it makes one U+FFFD of all the bytes of a broken sequence.
   */
  private static int javaHashCode(byte[] key) {
    int hash = 0;
    int at = 0;
    while (at < key.length) {
      int leadingOnes = Integer.numberOfLeadingZeros(~(key[at] << 24));
      int point = leadingOnes == 0 ? key[at] : decode(key, at, leadingOnes);
      at += point < 0x80 ? 1 : leadingOnes;
      if (Character.isSupplementaryCodePoint(point)) {
        hash = 31 * (31 * hash + Character.highSurrogate(point)) + Character.lowSurrogate(point);
      } else {
        hash = 31 * hash + (point < 0 ? REPLACEMENT : point);
      }
    }
    return hash;
  }

  /** Returns the code point of a sequence of several bytes, or -1 if it is not valid. */
  private static int decode(byte[] key, int at, int length) {
    if (length < 2 || length > 4 || at + length > key.length) {
      return -1;
    }
    int point = key[at] & (0x7f >> length);
    for (int i = at + 1; i < at + length; i++) {
      if ((key[i] & 0xc0) != 0x80) {
        return -1;
      }
      point = (point << 6) | (key[i] & 0x3f);
    }
    boolean surrogate = Character.MIN_SURROGATE <= point && point <= Character.MAX_SURROGATE;
    return point < LEAST[length] || point > Character.MAX_CODE_POINT || surrogate ? -1 : point;
  }
}
