package io.arusmq.internal;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.security.cert.CertificateException;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Intercepts every call to one address. It adds the token, and explains failures of authentication
 * and TLS. The explanation becomes the cause of the call's status, where {@link Errors} finds it.
 */
final class AuthInterceptor implements ClientInterceptor {
  private final Server server;
  private final Transport transport;

  /** A broker has answered at this address, so the client is right to use TLS or not to. */
  private volatile boolean everAnswered;

  AuthInterceptor(Server server, Transport transport) {
    this.server = server;
    this.transport = transport;
  }

  @Override
  public <Q, R> ClientCall<Q, R> interceptCall(
      MethodDescriptor<Q, R> method, CallOptions options, Channel next) {
    CallOptions withToken = options.withCallCredentials(transport.bearer());
    var call = new RestartingCall<Q, R>(() -> next.newCall(method, withToken));
    return new SimpleForwardingClientCall<>(call) {
      @Override
      public void start(Listener<R> listener, Metadata headers) {
        super.start(new Watcher<>(listener), headers);
      }
    };
  }

  private final class Watcher<R> extends SimpleForwardingClientCallListener<R> {
    private final long began = System.nanoTime();
    private boolean accepted;

    Watcher(ClientCall.Listener<R> listener) {
      super(listener);
    }

    @Override
    public void onMessage(R message) {
      if (!accepted) {
        accepted = true;
        everAnswered = true;
        transport.expiry().accepted();
      }
      super.onMessage(message);
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      ArusException why = accepted || status.isOk() ? null : explain(status, trailers, began);
      super.onClose(why == null ? status : status.withCause(why), trailers);
    }
  }

  /** Returns a clearer error than the status gives, or null if there is none. */
  private @Nullable ArusException explain(Status status, Metadata trailers, long began) {
    Optional<ArusException> brokerError = Errors.brokerError(status.asException(trailers));
    if (brokerError.isEmpty()) {
      return status.getCause() instanceof ArusException ? null : explainConnectionFailure(status);
    }
    everAnswered = true;
    if (brokerError.get().reason() != Reason.TOKEN_EXPIRED) {
      transport.expiry().accepted();
      return null;
    }
    Tls tls = transport.tls();
    if (tls != null && !tls.keys().isEmpty()) {
      server.disconnect(); // Only a new handshake can show a renewed certificate.
    }
    return transport.expiry().shouldGiveUp(began) ? transport.expiry().failure() : null;
  }

  /**
   * Explains a call that no broker answered. These errors are retryable, because the cause may be
   * fixed while the client runs, for example by renewing the broker's certificate.
   */
  private @Nullable ArusException explainConnectionFailure(Status status) {
    Throwable cause = status.getCause();
    if (causes(cause).anyMatch(Errors::unreachable)) {
      return null;
    }
    if (transport.tls() == null) {
      // A TLS port closes a cleartext connection without a reply. So does a broker that crashes
      // during the call, so the outcome is unknown.
      return everAnswered || status.getCode() != Status.Code.UNAVAILABLE
          ? null
          : failure(
              "no answer from a broker at %s (%s); if it has TLS, use https://%1$s", true, status);
    }
    if (causes(cause).anyMatch(CertificateException.class::isInstance)) {
      return failure(
          "cannot verify the certificate of the broker at %s (%s); check the address, and that tlsAuthority names its issuer",
          false, status);
    }
    if (causes(cause).anyMatch(e -> e.getClass().getSimpleName().equals("NotSslRecordException"))) {
      return failure(
          "the broker at %s does not speak TLS; start it with --tls-cert, or connect without",
          false, status);
    }
    return everAnswered || status.getCode() != Status.Code.UNAVAILABLE
        ? null
        : failure(
            "TLS with the broker at %s failed (%s); check that it has TLS, and trusts the client's certificate",
            true, status);
  }

  /** Formats a message from the address and the message of the status's root cause. */
  private ArusException failure(String format, boolean outcomeUnknown, Status status) {
    String root =
        causes(status.getCause())
            .map(Throwable::getMessage)
            .filter(Objects::nonNull)
            .reduce(String.valueOf(status.getDescription()), (outer, inner) -> inner);
    String message = format.formatted(server.address(), root);
    return new ArusException(
        Reason.UNAVAILABLE, message, true, outcomeUnknown, status.asException());
  }

  private static Stream<Throwable> causes(@Nullable Throwable first) {
    return Stream.iterate(first, Objects::nonNull, Throwable::getCause);
  }
}
