/** A real broker for JUnit 5 tests. */
@NullMarked
package io.arusmq.junit;

import org.jspecify.annotations.NullMarked;
