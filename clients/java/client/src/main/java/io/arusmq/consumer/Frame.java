package io.arusmq.consumer;

import com.github.luben.zstd.RecyclingBufferPool;
import com.github.luben.zstd.ZstdInputStreamNoFinalizer;
import com.google.protobuf.CodedInputStream;
import com.google.protobuf.WireFormat;
import io.arusmq.v1.Compression;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Instant;
import java.util.zip.CRC32C;
import net.jpountz.lz4.LZ4FrameInputStream;

/**
 * One stored batch: a tag, a length padded to four bytes, fields 1 to 12 of a Batch at fixed
 * places, and then the payload.
 */
final class Frame {
  // Where each value starts.
  private static final int HEADER = 5;
  private static final int BASE_OFFSET = 6;
  private static final int COUNT = 15;
  private static final int APPEND_TIME = 20;
  private static final int FLAGS = 65;
  private static final int COMPRESSION = 70;
  private static final int PAYLOAD_SIZE = 72;
  private static final int PAYLOAD_CRC = 77;
  private static final int HEADER_CRC = 82;
  private static final int PAYLOAD = 86;

  private static final int COMPRESSED_RECORDS = 14 << 3 | WireFormat.WIRETYPE_LENGTH_DELIMITED;
  private static final int MAX_PLAIN_BYTES = 17 << 20;

  private final ByteBuffer bytes;

  private Frame(ByteBuffer bytes) {
    this.bytes = bytes;
  }

  /** Takes the next frame off a run of them, and verifies its header. */
  static Frame take(ByteBuffer run) throws IOException {
    Frame frame = new Frame(run.slice().order(ByteOrder.LITTLE_ENDIAN));
    ByteBuffer bytes = frame.bytes;
    if (bytes.limit() < PAYLOAD) {
      throw new IOException("a batch is cut short");
    }
    if (frame.checksum(HEADER, HEADER_CRC - 1) != bytes.getInt(HEADER_CRC)) {
      throw new IOException("a batch's header does not match its checksum");
    }
    int size = bytes.getInt(PAYLOAD_SIZE);
    if (size < 0 || size > bytes.limit() - PAYLOAD) {
      throw new IOException("a batch is cut short");
    }
    bytes.limit(PAYLOAD + size);
    run.position(run.position() + bytes.limit());
    return frame;
  }

  long baseOffset() {
    return bytes.getLong(BASE_OFFSET);
  }

  long nextOffset() {
    return baseOffset() + Integer.toUnsignedLong(bytes.getInt(COUNT));
  }

  Instant appendTime() {
    return Instant.ofEpochMilli(bytes.getLong(APPEND_TIME));
  }

  /** Verifies the payload, and returns it decompressed: a Batch with nothing but records. */
  CodedInputStream records() throws IOException {
    Compression compression = Compression.forNumber(bytes.get(COMPRESSION));
    if (bytes.getInt(FLAGS) != 0 || compression == null) {
      throw new IOException("a batch needs a newer version of this library");
    }
    if (checksum(PAYLOAD, bytes.limit()) != bytes.getInt(PAYLOAD_CRC)) {
      throw new IOException("a batch's payload does not match its checksum");
    }
    int start = bytes.arrayOffset() + PAYLOAD;
    var payload = CodedInputStream.newInstance(bytes.array(), start, bytes.limit() - PAYLOAD);
    if (compression == Compression.COMPRESSION_UNSPECIFIED) {
      return payload;
    }
    if (!Incoming.enter(payload, COMPRESSED_RECORDS)) {
      throw new IOException("a compressed batch has no records");
    }
    var packed =
        new ByteArrayInputStream(
            bytes.array(), start + payload.getTotalBytesRead(), payload.getBytesUntilLimit());
    return CodedInputStream.newInstance(decompress(compression, packed));
  }

  private static byte[] decompress(Compression compression, InputStream packed) throws IOException {
    try (InputStream in =
        compression == Compression.COMPRESSION_ZSTD
            ? new ZstdInputStreamNoFinalizer(packed, RecyclingBufferPool.INSTANCE)
            : new LZ4FrameInputStream(packed, /* readSingleFrame= */ true)) {
      byte[] plain = in.readNBytes(MAX_PLAIN_BYTES + 1);
      if (plain.length > MAX_PLAIN_BYTES) {
        throw new IOException("a batch is over 17 MiB once decompressed");
      }
      return plain;
    } catch (RuntimeException e) { // LZ4 refuses a frame's options this way.
      throw new IOException("a batch cannot be decompressed: " + e, e);
    }
  }

  private int checksum(int from, int to) {
    CRC32C crc = new CRC32C();
    crc.update(bytes.array(), bytes.arrayOffset() + from, to - from);
    return (int) crc.getValue();
  }
}
