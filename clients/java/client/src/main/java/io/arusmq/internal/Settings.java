package io.arusmq.internal;

import io.opentelemetry.api.OpenTelemetry;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What every kind of client is built with. A part that is null is off. */
public record Settings(
    List<String> servers,
    boolean useAdvertised,
    String clientId,
    Duration requestTimeout,
    @Nullable Tls tls,
    @Nullable TokenSource tokens,
    boolean allowPlaintextTokens,
    @Nullable OpenTelemetry telemetry) {}
