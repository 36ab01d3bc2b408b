package io.arusmq.producer;

import static com.google.protobuf.UnsafeByteOperations.unsafeWrap;

import com.github.luben.zstd.Zstd;
import com.google.protobuf.ByteString;
import com.google.protobuf.UnknownFieldSet;
import io.arusmq.v1.Batch;
import io.arusmq.v1.Send;
import io.arusmq.v1.Transaction;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import net.jpountz.lz4.LZ4FrameOutputStream;
import org.jspecify.annotations.Nullable;

/** One Send of a batch. It is made under the lock, and then compressed and written outside it. */
final class Attempt {
  private static final int ZSTD_LEVEL = 1;

  /**
   * A padding field that Batch will never use, of the same size as a stored batch's header. A
   * broker writes that header over it, and so need not copy the records.
   */
  private static final ByteString HEADER_ROOM =
      field((1 << 29) - 1, ByteString.copyFrom(new byte[86])).toByteString();

  private final Send.Builder send;
  private final Batch.Builder header;
  private final byte[] records;
  private final int size;

  Attempt(ProducerBatch batch, @Nullable Transaction transaction) {
    PartitionQueue queue = batch.queue;
    this.send =
        Send.newBuilder()
            .setId(batch.sendId)
            .setTopic(queue.topic.name)
            .setTopicId(queue.topic.id)
            .setPartition(queue.partition)
            // A broker with no cuts might refuse the count while an earlier copy can be stored.
            .setPartitionCount(batch.inDoubt && !queue.topic.hasCuts ? 0 : queue.topic.count);
    if (transaction != null) {
      send.setTransaction(transaction);
    }
    this.header = Batch.newBuilder().setProducerId(queue.producerId).setSequence(batch.sequence);
    this.records = batch.bytes;
    this.size = batch.size;
  }

  Send toSend(SendOptions options) {
    send.setMandatory(options.mandatory());
    Compression compression = options.compression();
    ByteString plain = unsafeWrap(records, 0, size);
    ByteString packed =
        switch (compression) {
          case NONE -> plain;
          case ZSTD -> zstd();
          case LZ4 -> lz4();
        };
    if (packed.size() < size) {
      header.setCompression(
          compression == Compression.ZSTD
              ? io.arusmq.v1.Compression.COMPRESSION_ZSTD
              : io.arusmq.v1.Compression.COMPRESSION_LZ4);
      return send.setBatch(header.setCompressedRecords(packed)).build();
    }
    // Protobuf writes an unknown field's bytes as they are, which here makes them Send.batch.
    ByteString batch = header.build().toByteString().concat(HEADER_ROOM).concat(plain);
    return send.setUnknownFields(field(Send.BATCH_FIELD_NUMBER, batch)).build();
  }

  private static UnknownFieldSet field(int number, ByteString value) {
    var field = UnknownFieldSet.Field.newBuilder().addLengthDelimited(value).build();
    return UnknownFieldSet.newBuilder().addField(number, field).build();
  }

  private ByteString zstd() {
    byte[] out = new byte[(int) Zstd.compressBound(size)];
    long length = Zstd.compressByteArray(out, 0, out.length, records, 0, size, ZSTD_LEVEL);
    return unsafeWrap(out, 0, (int) length);
  }

  /** The stream writes one frame of independent blocks, the only shape that a broker takes. */
  private ByteString lz4() {
    var out = new ByteArrayOutputStream(size / 2);
    try (var frame = new LZ4FrameOutputStream(out, LZ4FrameOutputStream.BLOCKSIZE.SIZE_64KB)) {
      frame.write(records, 0, size);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return unsafeWrap(out.toByteArray());
  }
}
