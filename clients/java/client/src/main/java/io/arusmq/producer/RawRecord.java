package io.arusmq.producer;

import static com.google.protobuf.CodedOutputStream.computeUInt64SizeNoTag;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.InvalidProtocolBufferException;
import io.arusmq.ArusException;
import io.arusmq.Header;
import io.arusmq.Reason;
import java.time.Instant;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A record's fields as bytes. It writes itself as an element of Batch.records, so that the way to
 * the wire has no protobuf object for each record.
 */
final class RawRecord {
  private static final int MAX_HEADERS = 1024;
  private static final int MAX_ROUTE_BYTES = 255;
  private static final int MAX_RECORD_BYTES = 16 << 20;

  // Tags: a field's number, and then its wire type in three bits.
  private static final byte RECORD = (13 << 3) | 2;
  private static final byte KEY = (1 << 3) | 2;
  private static final byte VALUE = (2 << 3) | 2;
  private static final byte HEADER = (3 << 3) | 2;
  private static final byte PRODUCER_TIME = 4 << 3;
  private static final byte ROUTE = (5 << 3) | 2;
  private static final byte HEADER_NAME = (1 << 3) | 2;
  private static final byte HEADER_VALUE = (2 << 3) | 2;
  private static final byte HEADER_NULL = 3 << 3;

  private static final byte[][] NO_HEADERS = {};

  /** This very array stands for a null value, whose field is as long as an empty one's. */
  private static final byte[] NULL_VALUE = {};

  final byte @Nullable [] key;
  private final byte @Nullable [] value;
  private final byte[][] headers; // names and values in turn
  private final @Nullable Long producerTime;
  private final byte @Nullable [] route;

  final boolean scheduled;

  /** What the topic's record limit applies to. */
  final long size;

  final boolean hasTtl;

  private final long messageSize;

  /** Throws if a broker would refuse any batch that had these fields. */
  RawRecord(
      byte @Nullable [] key,
      byte @Nullable [] value,
      List<Header> headers,
      @Nullable Instant producerTime,
      String route) {
    this.scheduled = !headers.isEmpty() && Schedule.check(headers);
    this.key = key;
    this.value = value;
    this.headers = headers.isEmpty() ? NO_HEADERS : flatten(headers);
    this.hasTtl = !headers.isEmpty() && TimeToLive.check(headers);
    this.producerTime = producerTime == null ? null : millis(producerTime);
    this.route = route.isEmpty() ? null : utf8(route, "route");
    if (length(this.route) > MAX_ROUTE_BYTES) {
      throw invalid(
          "the record's route has "
              + length(this.route)
              + " bytes; use at most "
              + MAX_ROUTE_BYTES);
    }

    long content = length(key) + length(value) + length(this.route);
    long message = fieldSize(key) + fieldSize(value) + fieldSize(this.route);
    for (int i = 0; i < this.headers.length; i += 2) {
      content += length(this.headers[i]) + length(this.headers[i + 1]);
      message += fieldSize(headerSize(i));
    }
    if (this.producerTime != null) {
      message += 1 + computeUInt64SizeNoTag(this.producerTime);
    }
    this.size = content;
    this.messageSize = message;
  }

  /** Returns the fields of a record that was read back from a batch. */
  static RawRecord of(io.arusmq.v1.Record record) {
    return new RawRecord(
        record.hasKey() ? record.getKey().toByteArray() : null,
        record.hasValue() ? record.getValue().toByteArray() : null,
        record.getHeadersList().stream().map(RawRecord::headerOf).toList(),
        record.hasProducerTimeMs() ? Instant.ofEpochMilli(record.getProducerTimeMs()) : null,
        record.getRoute());
  }

  /** Returns the record as a message. It throws if no topic would take a record so large. */
  io.arusmq.v1.Record toMessage() {
    if (size > MAX_RECORD_BYTES) {
      throw new ArusException(
          Reason.RECORD_TOO_LARGE,
          "the record has %d bytes, and no topic takes over %d; send less"
              .formatted(size, MAX_RECORD_BYTES));
    }
    byte[] encoded = new byte[encodedSize()];
    writeTo(encoded, 0);
    try {
      return io.arusmq.v1.Batch.parseFrom(encoded).getRecords(0);
    } catch (InvalidProtocolBufferException e) {
      throw new AssertionError("a record was encoded wrongly", e);
    }
  }

  static Header headerOf(io.arusmq.v1.Header header) {
    return header.getNullValue()
        ? Header.ofNull(header.getName())
        : new Header(header.getName(), header.getValue().toByteArray());
  }

  private static byte[][] flatten(List<Header> headers) {
    if (headers.size() > MAX_HEADERS) {
      throw invalid("the record has " + headers.size() + " headers; use at most " + MAX_HEADERS);
    }
    byte[][] flat = new byte[2 * headers.size()][];
    for (int i = 0; i < headers.size(); i++) {
      Header header = headers.get(i);
      flat[2 * i] = utf8(header.name(), "header name");
      flat[2 * i + 1] = header.isNull() ? NULL_VALUE : header.value();
    }
    return flat;
  }

  /**
   * Encodes text as UTF-8. It refuses an unpaired surrogate, which getBytes would replace with "?".
   */
  private static byte[] utf8(String text, String what) {
    int at = 0;
    while (at < text.length()) {
      int point = text.codePointAt(at);
      if (Character.MIN_SURROGATE <= point && point <= Character.MAX_SURROGATE) {
        throw invalid(
            "the record's %s has an unpaired surrogate at index %d; use well-formed text"
                .formatted(what, at));
      }
      at += Character.charCount(point);
    }
    return text.getBytes(UTF_8);
  }

  private static Long millis(Instant time) {
    try {
      return time.toEpochMilli();
    } catch (ArithmeticException e) {
      throw invalid("the producer time " + time + " does not fit 64 bits of milliseconds");
    }
  }

  private static ArusException invalid(String message) {
    return new ArusException(Reason.INVALID_REQUEST, message);
  }

  /** Returns how many bytes writeTo writes. The record must be within a topic's limit. */
  int encodedSize() {
    return Math.toIntExact(fieldSize(messageSize));
  }

  /** Writes the record at this place in out, which has the room, and returns where it ends. */
  int writeTo(byte[] out, int at) {
    at = number(out, at, RECORD, messageSize);
    at = field(out, at, KEY, key);
    at = field(out, at, VALUE, value);
    for (int i = 0; i < headers.length; i += 2) {
      at = number(out, at, HEADER, headerSize(i));
      at = field(out, at, HEADER_NAME, headers[i]);
      if (headers[i + 1] == NULL_VALUE) {
        at = number(out, at, HEADER_NULL, 1);
      } else {
        at = field(out, at, HEADER_VALUE, headers[i + 1]);
      }
    }
    if (producerTime != null) {
      at = number(out, at, PRODUCER_TIME, producerTime);
    }
    return field(out, at, ROUTE, route);
  }

  private long headerSize(int i) {
    return fieldSize(headers[i]) + fieldSize(headers[i + 1]);
  }

  private static long length(byte @Nullable [] bytes) {
    return bytes == null ? 0 : bytes.length;
  }

  private static long fieldSize(byte @Nullable [] bytes) {
    return bytes == null ? 0 : fieldSize(bytes.length);
  }

  private static long fieldSize(long length) {
    return length + 1 + computeUInt64SizeNoTag(length);
  }

  private static int field(byte[] out, int at, byte tag, byte @Nullable [] bytes) {
    if (bytes == null) {
      return at;
    }
    at = number(out, at, tag, bytes.length);
    System.arraycopy(bytes, 0, out, at, bytes.length);
    return at + bytes.length;
  }

  /** Writes a tag and a varint. */
  private static int number(byte[] out, int at, byte tag, long n) {
    out[at++] = tag;
    for (; (n & ~0x7fL) != 0; n >>>= 7) {
      out[at++] = (byte) (n | 0x80);
    }
    out[at] = (byte) n;
    return at + 1;
  }
}
