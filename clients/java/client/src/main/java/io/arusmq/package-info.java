/** What producers, consumers and readers of Arus share. */
@NullMarked
package io.arusmq;

import org.jspecify.annotations.NullMarked;
