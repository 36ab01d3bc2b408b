package io.arusmq.consumer;

import io.arusmq.v1.Fail;
import io.arusmq.v1.Offsets;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * A queue's record from when its handler begins until the broker confirms the outcome. A record
 * that is delivered again gets a new claim. The session's lock guards it.
 */
final class Claim {
  /** How commands name a record. */
  record Id(long epoch, long offset) {
    static Id of(ConsumerRecord<?, ?> record) {
      return new Id(record.epochId(), record.cursor());
    }
  }

  final Id id;

  @Nullable Thread handler; // while it runs
  @Nullable Fail fail; // afterwards; null means success
  boolean staged; // only a transaction may ack it
  boolean dropped; // nothing more is to be sent about this record

  Claim(Id id, Thread handler) {
    this.id = id;
    this.handler = handler;
  }

  /** Returns the records with one message for each epoch. */
  static List<Offsets> byEpoch(Collection<Id> ids) {
    Map<Long, Offsets.Builder> epochs = new LinkedHashMap<>();
    for (Id id : ids) {
      epochs
          .computeIfAbsent(id.epoch(), epoch -> Offsets.newBuilder().setEpoch(epoch))
          .addOffsets(id.offset());
    }
    return epochs.values().stream().map(Offsets.Builder::build).toList();
  }
}
