package io.arusmq.consumer;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.github.luben.zstd.Zstd;
import com.google.protobuf.ByteString;
import io.arusmq.v1.Batch;
import io.arusmq.v1.Compression;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.zip.CRC32C;
import org.junit.jupiter.api.Test;

class FrameTest {
  private static final byte[] PAYLOAD = {13 << 3 | 2, 0};

  private static byte[] frame(int flags, Compression compression, byte[] payload) {
    ByteBuffer b = ByteBuffer.allocate(86 + payload.length).order(ByteOrder.LITTLE_ENDIAN);
    b.putInt(15, 1).putInt(65, flags).put(70, (byte) compression.getNumber());
    b.putInt(72, payload.length).putInt(77, checksum(payload, 0, payload.length));
    return b.putInt(82, checksum(b.array(), 5, 76)).put(86, payload).array();
  }

  private static int checksum(byte[] bytes, int start, int length) {
    CRC32C crc = new CRC32C();
    crc.update(bytes, start, length);
    return (int) crc.getValue();
  }

  private static String refusal(byte[] frame) {
    return String.valueOf(
        assertThrows(IOException.class, () -> Frame.take(ByteBuffer.wrap(frame)).records())
            .getMessage());
  }

  @Test
  void refusesEveryChangedByte() throws IOException {
    byte[] intact = frame(0, Compression.COMPRESSION_UNSPECIFIED, PAYLOAD);
    assertEquals(PAYLOAD[0], Frame.take(ByteBuffer.wrap(intact)).records().readTag());
    for (int i = 5; i < intact.length; i++) {
      if (i != 81) { // The tag of the header's checksum is not itself covered.
        byte[] changed = intact.clone();
        changed[i] ^= 1;
        assertTrue(refusal(changed).contains("checksum"));
      }
    }
    assertTrue(refusal(Arrays.copyOf(intact, intact.length - 1)).contains("cut short"));
  }

  @Test
  void refusesUnknownFlags() {
    assertTrue(refusal(frame(1, Compression.COMPRESSION_UNSPECIFIED, PAYLOAD)).contains("newer"));
  }

  @Test
  void boundsDecompression() {
    var huge = ByteString.copyFrom(Zstd.compress(new byte[18 << 20]));
    byte[] payload = Batch.newBuilder().setCompressedRecords(huge).build().toByteArray();
    assertTrue(refusal(frame(0, Compression.COMPRESSION_ZSTD, payload)).contains("17 MiB"));
  }
}
