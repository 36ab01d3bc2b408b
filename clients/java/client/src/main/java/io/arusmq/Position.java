package io.arusmq;

import com.google.protobuf.Timestamp;
import io.arusmq.v1.Edge;
import java.time.Instant;
import org.jspecify.annotations.Nullable;

/** A place in a partition. */
public final class Position {
  private final io.arusmq.v1.Position message;

  private Position(io.arusmq.v1.Position.Builder message) {
    this.message = message.build();
  }

  /** Returns the place of the oldest record that is kept. */
  public static Position earliest() {
    return new Position(io.arusmq.v1.Position.newBuilder().setEdge(Edge.EDGE_EARLIEST));
  }

  /** Returns the place of the next record to be stored. */
  public static Position latest() {
    return new Position(io.arusmq.v1.Position.newBuilder().setEdge(Edge.EDGE_LATEST));
  }

  /** Returns the place of the record with this offset. */
  public static Position atOffset(long offset) {
    return new Position(io.arusmq.v1.Position.newBuilder().setOffset(offset));
  }

  /** Returns the place of the first record that the broker appended at or after this time. */
  public static Position atTime(Instant time) {
    var at = Timestamp.newBuilder().setSeconds(time.getEpochSecond()).setNanos(time.getNano());
    return new Position(io.arusmq.v1.Position.newBuilder().setTime(at));
  }

  /** Returns the position as the admin client's requests take it. */
  public io.arusmq.v1.Position toProto() {
    return message;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Position p && message.equals(p.message);
  }

  @Override
  public int hashCode() {
    return message.hashCode();
  }

  @Override
  public String toString() {
    return message.toString().strip();
  }
}
