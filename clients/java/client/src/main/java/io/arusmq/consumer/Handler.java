package io.arusmq.consumer;

/**
 * What a {@link Listener} does with each record. It is called for several at once: of different
 * partitions in a stream group, and of different keys in a queue group.
 *
 * @param <K> the type of keys
 * @param <V> the type of values
 */
@FunctionalInterface
public interface Handler<K, V> {
  /**
   * Processes a record. Returning commits or acknowledges it. Throwing uses one of its attempts: it
   * comes again after the group's backoff, and is dead-lettered after the last. See also {@link
   * RejectException} and {@link RetryAfterException}.
   */
  void handle(ConsumerRecord<K, V> record) throws Exception;
}
