/**
 * Three ways to receive records: a {@link io.arusmq.consumer.Listener} calls a handler, a {@link
 * io.arusmq.consumer.Consumer} is polled, and a {@link io.arusmq.consumer.Reader} has no group. A
 * {@link io.arusmq.consumer.Table} holds a compacted topic as a map.
 */
@NullMarked
package io.arusmq.consumer;

import org.jspecify.annotations.NullMarked;
