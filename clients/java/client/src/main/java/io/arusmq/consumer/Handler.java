package io.arusmq.consumer;

/**
 * What a {@link Listener} does with each record. It is called for several partitions at once.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
@FunctionalInterface
public interface Handler<K, V> {
  /**
   * Processes a record. Returning commits it. Throwing uses one of its attempts: it comes again
   * after the group's backoff, and is dead-lettered after the last. See also {@link
   * RejectException} and {@link RetryAfterException}.
   */
  void handle(ConsumerRecord<K, V> record) throws Exception;
}
