package io.arusmq.producer;

/**
 * How a producer compresses its batches, which stay so on disk. A batch that would not shrink is
 * sent as it is.
 */
public enum Compression {
  /** Not at all. */
  NONE,
  /** With Zstandard, which is the smaller. */
  ZSTD,
  /** With LZ4, which is the faster. */
  LZ4,
}
