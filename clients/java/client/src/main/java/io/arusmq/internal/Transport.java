package io.arusmq.internal;

import org.jspecify.annotations.Nullable;

/**
 * What all of a client's connections share, to configured and advertised addresses alike.
 *
 * @param tls is null for cleartext
 * @param bearer is null with no token
 * @param loopbackOnly is whether any other address would get the token in the clear
 */
record Transport(
    String userAgent,
    @Nullable Tls tls,
    @Nullable Bearer bearer,
    boolean loopbackOnly,
    CredentialExpiry expiry) {}
