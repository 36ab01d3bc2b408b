package io.arusmq.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.grpc.CallCredentials.MetadataApplier;
import io.grpc.Metadata;
import io.grpc.Status;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;

class BearerTest {
  private static CompletableFuture<String> authorization(Bearer bearer) {
    var header = new CompletableFuture<String>();
    bearer.applyRequestMetadata(
        null,
        Runnable::run,
        new MetadataApplier() {
          @Override
          public void apply(Metadata headers) {
            header.complete(
                headers.get(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER)));
          }

          @Override
          public void fail(Status status) {
            header.completeExceptionally(status.asException());
          }
        });
    return header;
  }

  @Test
  void aCallGetsNoTokenThatWasReadBeforeItBegan() {
    var token = new AtomicReference<>("old");
    var bearer = new AtomicReference<Bearer>();
    var later = new CompletableFuture<CompletableFuture<String>>();
    bearer.set(
        new Bearer(
            TokenSource.of(
                () -> {
                  String read = token.getAndSet("new");
                  if (!later.isDone()) {
                    later.complete(authorization(bearer.get()));
                  }
                  return read;
                }),
            "token"));
    try {
      assertEquals("Bearer old", authorization(bearer.get()).join());
      assertEquals("Bearer new", later.join().join());
    } finally {
      bearer.get().close();
    }
  }
}
