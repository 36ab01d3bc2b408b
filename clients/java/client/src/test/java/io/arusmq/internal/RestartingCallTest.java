package io.arusmq.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.grpc.ClientCall;
import io.grpc.InternalConfigSelector;
import io.grpc.Metadata;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class RestartingCallTest {
  private final List<String> steps = new ArrayList<>();

  /** A call that notes what is done to it, and runs {@code onStart} when it is started. */
  private ClientCall<String, String> call(String name, Runnable onStart) {
    return new ClientCall<>() {
      @Override
      public void start(Listener<String> listener, Metadata headers) {
        onStart.run();
        steps.add(name + " started");
      }

      @Override
      public void sendMessage(String message) {
        steps.add(name + " sent " + message);
      }

      @Override
      public void request(int messages) {}

      @Override
      public void cancel(String message, Throwable cause) {}

      @Override
      public void halfClose() {}
    };
  }

  private static void startAndSend(List<ClientCall<String, String>> attempts) {
    var call = new RestartingCall<>(attempts.iterator()::next);
    call.start(new ClientCall.Listener<>() {}, new Metadata());
    call.sendMessage("a request");
  }

  @Test
  void aCallThatMetAnIdleChannelIsCreatedAgain() throws Exception {
    // The race is too brief to cause at will. This is the object that throws in it, so the test
    // fails if a new gRPC changes the exception.
    var field =
        Class.forName("io.grpc.internal.ManagedChannelImpl")
            .getDeclaredField("INITIAL_PENDING_SELECTOR");
    field.setAccessible(true);
    var pending = (InternalConfigSelector) field.get(null);

    startAndSend(
        List.of(call("first", () -> pending.selectConfig(null)), call("second", () -> {})));
    assertEquals(List.of("second started", "second sent a request"), steps);
  }

  @Test
  void anyOtherFailureIsThrown() {
    Runnable fail =
        () -> {
          throw new IllegalStateException("Already started");
        };
    var attempts = List.of(call("first", fail), call("second", () -> {}));
    assertThrows(IllegalStateException.class, () -> startAndSend(attempts));
    assertEquals(List.of(), steps);
  }
}
