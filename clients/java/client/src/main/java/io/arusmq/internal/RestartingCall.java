package io.arusmq.internal;

import io.grpc.ClientCall;
import io.grpc.ForwardingClientCall;
import io.grpc.Metadata;
import java.util.function.Supplier;

/**
 * A call that is created again if its channel went idle while it was being created.
 *
 * <p>{@link Server#disconnect} makes the channel forget its resolved address. gRPC holds back a new
 * call until there is one again, but it checks that just before it creates the call. A call that is
 * created in between throws when it is started, having sent nothing.
 */
final class RestartingCall<Q, R> extends ForwardingClientCall<Q, R> {
  private static final String CHANNEL_WENT_IDLE = "Resolution is pending";

  private final Supplier<ClientCall<Q, R>> newCall;
  private volatile ClientCall<Q, R> call;

  RestartingCall(Supplier<ClientCall<Q, R>> newCall) {
    this.newCall = newCall;
    this.call = newCall.get();
  }

  @Override
  protected ClientCall<Q, R> delegate() {
    return call;
  }

  @Override
  public void start(Listener<R> listener, Metadata headers) {
    while (true) {
      try {
        call.start(listener, headers);
        return;
      } catch (IllegalStateException e) {
        if (!CHANNEL_WENT_IDLE.equals(e.getMessage())) {
          throw e;
        }
        call = newCall.get();
      }
    }
  }
}
