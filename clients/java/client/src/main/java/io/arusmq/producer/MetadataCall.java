package io.arusmq.producer;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Errors;
import io.arusmq.internal.Server;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.MetadataRequest;
import io.arusmq.v1.MetadataResponse;
import io.grpc.stub.StreamObserver;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;

/**
 * One Metadata call to one broker about a topic. Exactly one of the two callbacks runs, under the
 * lock.
 */
record MetadataCall(
    ProducerLock lock, Consumer<MetadataResponse> found, Consumer<ArusException> failed) {

  /** Starts the call from the timers' thread, so the caller's gRPC context cannot cancel it. */
  void startLater(Brokers brokers, String name, boolean mayCreate, Duration wait) {
    var request = MetadataRequest.newBuilder().setTopic(name).setForProduce(mayCreate).build();
    lock.laterUnlocked(wait.toNanos(), () -> start(brokers, request));
  }

  private void start(Brokers brokers, MetadataRequest request) {
    Server server = brokers.directory().current();
    Duration timeout = Collections.min(List.of(brokers.requestTimeout(), Brokers.SILENCE_LIMIT));
    BrokerServiceGrpc.newStub(server.channel())
        .withDeadlineAfter(timeout.toNanos(), NANOSECONDS)
        .metadata(
            request,
            new StreamObserver<>() {
              private MetadataResponse reply = MetadataResponse.getDefaultInstance();

              @Override
              public void onNext(MetadataResponse response) {
                reply = response;
              }

              @Override
              public void onCompleted() {
                brokers.directory().answered(server, reply);
                if (reply.getTopic().getConfig().getPartitions() > 0) {
                  lock.run(() -> found.accept(reply));
                } else {
                  fail(new ArusException(Reason.INTERNAL, "the broker named no partitions"));
                }
              }

              @Override
              public void onError(Throwable error) {
                ArusException failure = Errors.from(error, server.address());
                brokers.directory().avoid(server, failure);
                fail(failure);
              }
            });
  }

  /** Reports a failure whose outcome is known, since a Metadata call stores no record. */
  private void fail(ArusException e) {
    var certain = new ArusException(e.reason(), e.getMessage(), e.retryable(), false, e.getCause());
    lock.run(() -> failed.accept(certain));
  }
}
