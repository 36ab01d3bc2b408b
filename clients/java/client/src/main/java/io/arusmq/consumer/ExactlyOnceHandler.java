package io.arusmq.consumer;

/**
 * A {@link Handler} whose sends are committed in one transaction with its record's offset or ack.
 * It may be called more than once for a record, but readers get the sends of only one call.
 * Whatever else it does, such as writing to a database, happens at least once.
 *
 * @param <K> the type of the keys that it gets
 * @param <V> the type of the values that it gets
 * @param <A> the type of the keys that it sends
 * @param <B> the type of the values that it sends
 */
@FunctionalInterface
public interface ExactlyOnceHandler<K, V, A, B> {
  /**
   * Processes a record. Throwing discards what this call has sent, and uses one of the record's
   * attempts as it does in a {@link Handler}.
   */
  void handle(ConsumerRecord<K, V> record, Output<A, B> output) throws Exception;
}
