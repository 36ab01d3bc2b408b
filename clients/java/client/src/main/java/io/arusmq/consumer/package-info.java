/**
 * Three ways to receive records: a {@link io.arusmq.consumer.Listener} calls a handler, a {@link
 * io.arusmq.consumer.Consumer} is polled, and a {@link io.arusmq.consumer.Reader} has no group.
 */
@NullMarked
package io.arusmq.consumer;

import org.jspecify.annotations.NullMarked;
