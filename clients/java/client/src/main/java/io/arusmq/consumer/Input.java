package io.arusmq.consumer;

import io.arusmq.ArusException;
import io.arusmq.v1.CommitTransactionRequest;

/**
 * A record whose exactly-once handler has returned, and which only a transaction may commit or ack.
 * It ends with one call of committed, drop, fail or giveBack. The session's lock is held for every
 * method.
 */
sealed interface Input permits StreamInput, QueueInput {
  /** Returns the record's location and attempt, without its contents. */
  ConsumerRecord<?, ?> record();

  /** Returns whether the member may still commit it, as far as the client knows. */
  boolean held();

  /**
   * Adds its offset or its ack to a commit. The inputs of an epoch must be added together, in
   * order.
   */
  void addTo(CommitTransactionRequest.Builder commit);

  /** Notes that its transaction has committed. */
  void committed();

  /** Forgets it, once it is no longer held. */
  void drop();

  /** Uses one of its attempts. */
  void fail(ArusException why);

  /**
   * Has the broker deliver it again unless it is committed, with no attempt used. The link is the
   * session's current one.
   */
  void giveBack(Link link);
}
