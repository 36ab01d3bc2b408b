/** Stores records in topics; start at {@link io.arusmq.producer.Producer}. */
@NullMarked
package io.arusmq.producer;

import org.jspecify.annotations.NullMarked;
