package io.arusmq.internal;

import org.jspecify.annotations.Nullable;

/**
 * What all of a client's connections share, to configured and advertised addresses alike.
 *
 * @param tls is null for cleartext
 * @param bearer is null with no token
 */
record Transport(String userAgent, @Nullable Tls tls, @Nullable Bearer bearer, Expiry expiry) {}
