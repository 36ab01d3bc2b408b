package io.arusmq.internal;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.grpc.Status;
import io.grpc.protobuf.StatusProto;
import java.net.ConnectException;
import java.net.NoRouteToHostException;
import java.net.UnknownHostException;
import java.util.Arrays;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Turns what the broker and gRPC report into the library's exceptions. */
public final class Errors {
  private Errors() {}

  /** Returns the exception for an error of the broker's catalogue. */
  public static ArusException from(io.arusmq.v1.Error error) {
    Reason reason =
        Arrays.stream(Reason.values())
            .filter(r -> error.getReason().name().equals("REASON_" + r))
            .findAny()
            .orElse(Reason.UNRECOGNIZED);
    return new ArusException(
        reason, error.getMessage(), error.getRetryable(), reason == Reason.OUTCOME_UNKNOWN, null);
  }

  /** Returns the exception for a call to this address that failed. */
  public static ArusException from(Throwable failure, String address) {
    if (Status.fromThrowable(failure).getCause() instanceof ArusException explained) {
      return explained;
    }
    return brokerError(failure).orElseGet(() -> unanswered(failure, address));
  }

  /** Returns the broker's own error. There is none if the transport failed. */
  static Optional<ArusException> brokerError(Throwable failure) {
    var status = StatusProto.fromThrowable(failure);
    if (status != null) {
      for (Any detail : status.getDetailsList()) {
        try {
          // Any.is would load protobuf's descriptors on first use. That takes 130 ms, which would
          // delay a failover.
          if (detail.getTypeUrl().endsWith("/arus.v1.Error")) {
            return Optional.of(from(io.arusmq.v1.Error.parseFrom(detail.getValue())));
          }
        } catch (InvalidProtocolBufferException e) {
          return Optional.empty();
        }
      }
    }
    return Optional.empty();
  }

  private static ArusException unanswered(Throwable failure, String address) {
    Status status = Status.fromThrowable(failure);
    Throwable cause = status.getCause();
    boolean neverLeft = unreachable(cause);
    String message =
        neverLeft
            ? "cannot reach a broker at %s (%s); check the address and that it is running"
            : "no answer from a broker at %s: %s";
    String detail =
        cause == null ? status.getCode() + ": " + status.getDescription() : cause.getMessage();
    return new ArusException(
        Reason.UNAVAILABLE, message.formatted(address, detail), true, !neverLeft, failure);
  }

  static boolean unreachable(@Nullable Throwable cause) {
    return cause instanceof ConnectException
        || cause instanceof NoRouteToHostException
        || cause instanceof UnknownHostException;
  }

  /** Returns whether the transport failed. An error that the broker itself sent has no cause. */
  public static boolean fromTransport(ArusException e) {
    return e.getCause() != null;
  }

  /** Returns whether the client's credentials were refused, and retrying cannot help. */
  public static boolean denied(ArusException e) {
    return switch (e.reason()) {
      case UNAUTHENTICATED, FORBIDDEN, TOKEN_EXPIRED -> !e.retryable();
      default -> false;
    };
  }

  /** Returns whether a stream ended for a routine reason, which needs no warning. */
  public static boolean routine(ArusException e) {
    return e.reason() == Reason.DRAINING || e.reason() == Reason.TOKEN_EXPIRED;
  }

  /** Returns a copy of the failure, marked as a request that may have taken effect. */
  public static ArusException inDoubt(ArusException e) {
    return new ArusException(e.reason(), e.getMessage(), e.retryable(), true, e.getCause());
  }

  /** Restores the thread's interrupt flag, and returns the exception to throw in place of e. */
  public static ArusException interrupted(InterruptedException e) {
    Thread.currentThread().interrupt();
    return new ArusException(Reason.INTERRUPTED, "the thread was interrupted", false, false, e);
  }
}
