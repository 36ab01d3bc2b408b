/** Managing topics, groups and dead letters. */
@NullMarked
package io.arusmq.admin;

import org.jspecify.annotations.NullMarked;
