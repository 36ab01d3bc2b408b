package io.arusmq.consumer;

import io.arusmq.Reply;
import org.jspecify.annotations.Nullable;

/**
 * A {@link Handler} that answers the requests of a {@link io.arusmq.producer.Requester}.
 *
 * @param <K> the type of the requests' keys
 * @param <V> the type of their values
 * @param <R> the type of the replies' values
 */
@FunctionalInterface
public interface ReplyHandler<K, V, R> {
  /**
   * Returns a request's reply, or null for an empty one. Throwing uses one of the request's
   * attempts, and the caller gets the last failure. To fail the request at once, throw a {@link
   * RejectException}.
   */
  @Nullable Reply<R> handle(ConsumerRecord<K, V> request) throws Exception;
}
