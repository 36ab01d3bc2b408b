package io.arusmq.consumer;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.WireFormat;
import io.arusmq.Header;
import java.io.IOException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Reads a batch's records straight from its bytes, skipping fields that it does not know. */
final class RecordDecoder {
  private static final int BYTES = WireFormat.WIRETYPE_LENGTH_DELIMITED;
  private static final int RECORD = 13 << 3 | BYTES;
  private static final int KEY = 1 << 3 | BYTES;
  private static final int VALUE = 2 << 3 | BYTES;
  private static final int HEADER = 3 << 3 | BYTES;
  private static final int PRODUCER_TIME = 4 << 3 | WireFormat.WIRETYPE_VARINT;
  private static final int ROUTE = 5 << 3 | BYTES;
  private static final int HEADER_NAME = 1 << 3 | BYTES;
  private static final int HEADER_VALUE = 2 << 3 | BYTES;
  private static final int HEADER_NULL = 3 << 3 | WireFormat.WIRETYPE_VARINT;
  private static final byte[] EMPTY = {};

  private final ConsumerRecord.Origin origin;
  private final CodedInputStream in;
  private final long end;
  private long offset;

  RecordDecoder(@Nullable Epoch epoch, io.arusmq.v1.Delivery delivery, Frame frame)
      throws IOException {
    origin = new ConsumerRecord.Origin(epoch, delivery, frame.appendTime());
    in = frame.records();
    offset = frame.baseOffset();
    end = frame.nextOffset();
  }

  boolean hasNext() {
    return offset < end;
  }

  ConsumerRecord<byte[], byte[]> next() throws IOException {
    for (int tag = in.readTag(); tag != RECORD; tag = in.readTag()) {
      if (tag == 0) {
        throw new IOException("a batch has fewer records than its header says");
      }
      in.skipField(tag);
    }
    int outer = in.pushLimit(in.readRawVarint32());
    byte[] key = null;
    byte[] value = null;
    List<Header> headers = null;
    Instant producerTime = null;
    String route = "";
    for (int tag = in.readTag(); tag != 0; tag = in.readTag()) {
      switch (tag) {
        case KEY -> key = in.readByteArray();
        case VALUE -> value = in.readByteArray();
        case HEADER -> {
          headers = headers == null ? new ArrayList<>() : headers;
          headers.add(header());
        }
        case PRODUCER_TIME -> producerTime = Instant.ofEpochMilli(in.readInt64());
        case ROUTE -> route = in.readString();
        default -> in.skipField(tag);
      }
    }
    in.popLimit(outer);
    headers = headers == null ? List.of() : Collections.unmodifiableList(headers);
    return new ConsumerRecord<>(origin, offset++, key, value, headers, route, producerTime);
  }

  private Header header() throws IOException {
    int outer = in.pushLimit(in.readRawVarint32());
    String name = "";
    byte[] value = EMPTY;
    boolean isNull = false;
    for (int tag = in.readTag(); tag != 0; tag = in.readTag()) {
      switch (tag) {
        case HEADER_NAME -> name = in.readString();
        case HEADER_VALUE -> value = in.readByteArray();
        case HEADER_NULL -> isNull = in.readBool();
        default -> in.skipField(tag);
      }
    }
    in.popLimit(outer);
    return isNull && value.length == 0 ? Header.ofNull(name) : new Header(name, value);
  }
}
