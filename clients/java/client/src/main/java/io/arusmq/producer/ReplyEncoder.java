package io.arusmq.producer;

import io.arusmq.Reply;
import io.arusmq.Serializer;

/** Serializes a listener's replies as a producer does its records. It is for the library's use. */
public final class ReplyEncoder {
  private ReplyEncoder() {}

  /** Returns a reply to a request of this topic, or throws if a broker would always refuse it. */
  public static <R> io.arusmq.v1.Record encode(Serializer<R> values, String topic, Reply<R> reply) {
    byte[] value = RecordSender.serialize(values, topic, reply.value(), "reply");
    return new RawRecord(null, value, reply.headers(), null, "").toMessage();
  }
}
