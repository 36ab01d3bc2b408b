/** The library's own parts. They are public only because Java needs that, and change freely. */
@NullMarked
package io.arusmq.internal;

import org.jspecify.annotations.NullMarked;
