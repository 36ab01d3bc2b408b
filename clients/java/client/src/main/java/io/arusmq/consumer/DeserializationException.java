package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.Reason;

/** Reports a record whose key or value a deserializer refused. */
public final class DeserializationException extends ArusException {
  private static final long serialVersionUID = 1;

  private final transient ConsumerRecord<byte[], byte[]> record;

  DeserializationException(ConsumerRecord<byte[], byte[]> record, Throwable cause) {
    super(Reason.SERIALIZATION, "cannot deserialize " + record + ": " + cause, false, false, cause);
    this.record = record;
  }

  /** Returns the record as bytes. {@link Consumer#fail} takes it. */
  public ConsumerRecord<byte[], byte[]> record() {
    return record;
  }
}
