package io.arusmq.consumer;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.WireFormat;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.ConsumeRequest;
import io.arusmq.v1.ConsumeResponse;
import io.arusmq.v1.Event;
import io.grpc.KnownLength;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;

/**
 * A message from the broker. A delivery's batches are left out of the event and kept as bytes:
 * their checksums are of those bytes, and parsing them would make objects for every record.
 */
record Incoming(Event event, ByteBuffer frames) {
  /** The Consume call, with its responses read this way. */
  static final MethodDescriptor<ConsumeRequest, Incoming> CONSUME =
      BrokerServiceGrpc.getConsumeMethod().toBuilder(
              BrokerServiceGrpc.getConsumeMethod().getRequestMarshaller(), new Marshaller())
          .build();

  private static final int EVENT = 1 << 3 | WireFormat.WIRETYPE_LENGTH_DELIMITED;
  private static final int DELIVERY = 3 << 3 | WireFormat.WIRETYPE_LENGTH_DELIMITED;
  private static final int BATCH = 1 << 3 | WireFormat.WIRETYPE_LENGTH_DELIMITED;

  static Incoming parse(byte[] message) throws IOException {
    CodedInputStream in = CodedInputStream.newInstance(message);
    if (!enter(in, EVENT) || !enter(in, DELIVERY)) {
      return new Incoming(ConsumeResponse.parseFrom(message).getEvent(), ByteBuffer.allocate(0));
    }
    var delivery = io.arusmq.v1.Delivery.newBuilder();
    int start = 0;
    int end = 0;
    while (!in.isAtEnd()) {
      int at = in.getTotalBytesRead();
      int tag = in.readTag();
      in.skipField(tag);
      if (tag == BATCH) {
        start = end == 0 ? at : start; // The broker writes the batches end to end.
        end = in.getTotalBytesRead();
      } else {
        delivery.mergeFrom(message, at, in.getTotalBytesRead() - at);
      }
    }
    Event event = Event.newBuilder().setDelivery(delivery).build();
    return new Incoming(event, ByteBuffer.wrap(message, start, end - start).slice());
  }

  /** Moves into the first field with this tag, and returns whether there is one. */
  static boolean enter(CodedInputStream in, int wanted) throws IOException {
    for (int tag = in.readTag(); tag != 0; tag = in.readTag()) {
      if (tag == wanted) {
        in.pushLimit(in.readRawVarint32());
        return true;
      }
      in.skipField(tag);
    }
    return false;
  }

  private static final class Marshaller implements MethodDescriptor.Marshaller<Incoming> {
    @Override
    public Incoming parse(InputStream stream) {
      try {
        if (!(stream instanceof KnownLength)) {
          return Incoming.parse(stream.readAllBytes());
        }
        byte[] message = new byte[stream.available()];
        stream.readNBytes(message, 0, message.length);
        return Incoming.parse(message);
      } catch (IOException e) {
        throw Status.INTERNAL.withDescription("malformed event").withCause(e).asRuntimeException();
      }
    }

    @Override
    public InputStream stream(Incoming value) {
      throw new UnsupportedOperationException("a client sends no events");
    }
  }
}
