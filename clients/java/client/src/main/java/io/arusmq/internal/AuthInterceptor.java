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
 * Sees every call to one address in: it adds the token, and explains a call that is turned away.
 * The explanation becomes the cause of the call's status, where {@link Errors} finds it.
 */
final class Admission implements ClientInterceptor {
  private final Server server;
  private final Transport transport;
  private volatile boolean spoken; // A broker has answered here, so the choice of TLS is right.

  Admission(Server server, Transport transport) {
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
    private boolean admitted;

    Watcher(ClientCall.Listener<R> listener) {
      super(listener);
    }

    @Override
    public void onMessage(R message) {
      if (!admitted) {
        admitted = true;
        spoken = true;
        transport.expiry().accepted();
      }
      super.onMessage(message);
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      ArusException why = admitted || status.isOk() ? null : explain(status, trailers, began);
      super.onClose(why == null ? status : status.withCause(why), trailers);
    }
  }

  /** Returns a better account of a failure than the status gives, if there is one. */
  private @Nullable ArusException explain(Status status, Metadata trailers, long began) {
    Optional<ArusException> verdict = Errors.verdict(status.asException(trailers));
    if (verdict.isEmpty()) {
      return status.getCause() instanceof ArusException ? null : unconnected(status);
    }
    spoken = true;
    if (verdict.get().reason() != Reason.TOKEN_EXPIRED) {
      transport.expiry().accepted();
      return null;
    }
    Tls tls = transport.tls();
    if (tls != null && !tls.keys().isEmpty()) {
      server.disconnect(); // Only a new handshake can show a renewed certificate.
    }
    return transport.expiry().hopeless(began) ? transport.expiry().failure() : null;
  }

  /** These may pass, as when a broker's certificate is mended, so a running client keeps trying. */
  private @Nullable ArusException unconnected(Status status) {
    Throwable cause = status.getCause();
    if (causes(cause).anyMatch(Errors::unreachable)) {
      return null;
    }
    if (transport.tls() == null) {
      // A TLS port just hangs up, as a broker that crashed in the midst of the call would.
      return spoken || status.getCode() != Status.Code.UNAVAILABLE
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
    return spoken || status.getCode() != Status.Code.UNAVAILABLE
        ? null
        : failure(
            "TLS with the broker at %s failed (%s); check that it has TLS, and trusts the client's certificate",
            true, status);
  }

  /** The format is given the address, and what lies at the root of the status. */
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
