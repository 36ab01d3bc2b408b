package io.arusmq.producer;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.arusmq.ArusException;
import io.arusmq.ClientBuilder;
import io.arusmq.Deserializer;
import io.arusmq.Header;
import io.arusmq.Reason;
import io.arusmq.Reply;
import io.arusmq.Serializer;
import io.arusmq.internal.Backoff;
import io.arusmq.internal.Brokers;
import io.arusmq.internal.Errors;
import io.arusmq.internal.TraceHeaders;
import io.arusmq.internal.Tracing;
import io.arusmq.v1.BrokerServiceGrpc;
import io.arusmq.v1.RequestRequest;
import io.grpc.Deadline;
import io.opentelemetry.api.trace.Span;
import java.time.Duration;
import java.util.List;

/**
 * Sends requests, and waits for the replies that a listener's {@link
 * io.arusmq.consumer.ReplyHandler} gives. It is safe for concurrent use.
 *
 * @param <K> the type of the requests' keys
 * @param <V> the type of their values
 * @param <R> the type of the replies' values
 */
public final class Requester<K, V, R> implements AutoCloseable {
  private static final Duration MAX_TIMEOUT = Duration.ofHours(1);

  /**
   * How long past the deadline the broker's own answer may take. A broker that gives none is taken
   * to be down, and later calls go to another.
   */
  private static final long GRACE_MILLIS = 250;

  private final Brokers brokers;
  private final Serializer<K> keys;
  private final Serializer<V> values;
  private final Deserializer<R> replies;

  private Requester(Brokers brokers, Builder<K, V, R> settings) {
    this.brokers = brokers;
    this.keys = settings.keys;
    this.values = settings.values;
    this.replies = settings.replies;
  }

  /** Returns a builder, given the serializers of requests and the deserializer of replies. */
  public static <K, V, R> Builder<K, V, R> builder(
      Serializer<K> keys, Serializer<V> values, Deserializer<R> replies) {
    return new Builder<>(keys, values, replies);
  }

  /**
   * The settings of a requester.
   *
   * @param <K> the type of the requests' keys
   * @param <V> the type of their values
   * @param <R> the type of the replies' values
   */
  public static final class Builder<K, V, R> extends ClientBuilder<Builder<K, V, R>> {
    private final Serializer<K> keys;
    private final Serializer<V> values;
    private final Deserializer<R> replies;

    private Builder(Serializer<K> keys, Serializer<V> values, Deserializer<R> replies) {
      this.keys = requireNonNull(keys, "the key serializer");
      this.values = requireNonNull(values, "the value serializer");
      this.replies = requireNonNull(replies, "the reply deserializer");
    }

    @Override
    protected Builder<K, V, R> self() {
      return this;
    }

    /**
     * Returns the requester, once a broker has answered.
     *
     * @throws ArusException if none does, or if the cluster has no request and reply
     */
    public Requester<K, V, R> build() {
      Brokers brokers = brokers();
      try {
        brokers.require("request-reply", "a requester");
        return new Requester<>(brokers, this);
      } catch (RuntimeException e) {
        brokers.close();
        throw e;
      }
    }
  }

  /** Makes a request whose timeout is the builder's request timeout, which is 30 s by default. */
  public Reply<R> request(ProducerRecord<K, V> record) {
    return request(record, brokers.requestTimeout());
  }

  /**
   * Stores a record, and returns its reply. The record expires after the timeout, which is from 1
   * ms to an hour. It is never sent again once it may be stored.
   *
   * @throws ArusException with {@link Reason#UNROUTABLE} at once if no group is bound to the
   *     record, {@link Reason#REQUEST_FAILED} if a group dead-letters it, or {@link
   *     Reason#REQUEST_TIMED_OUT}. If its outcome is unknown, a handler may have run.
   */
  public Reply<R> request(ProducerRecord<K, V> record, Duration timeout) {
    if (timeout.compareTo(Duration.ofMillis(1)) < 0 || timeout.compareTo(MAX_TIMEOUT) > 0) {
      throw new IllegalArgumentException("the timeout must be from 1 ms to 1 h, not " + timeout);
    }
    if (record.partition() != null) {
      throw new IllegalArgumentException("a request cannot name its partition; give it a key");
    }
    Tracing tracing = brokers.tracing();
    if (tracing == null) {
      return exchange(record, record.headers(), timeout);
    }
    Span span = Tracing.link(tracing.request(record.topic()), record.headers()).startSpan();
    try {
      Reply<R> reply = exchange(record, TraceHeaders.inject(span, record.headers()), timeout);
      span.end();
      return reply;
    } catch (RuntimeException e) {
      Tracing.end(span, e);
      throw e;
    }
  }

  private Reply<R> exchange(ProducerRecord<K, V> record, List<Header> headers, Duration timeout) {
    String topic = record.topic();
    var raw =
        new RawRecord(
            RecordSender.serialize(keys, topic, record.key(), "key"),
            RecordSender.serialize(values, topic, record.value(), "value"),
            headers,
            record.producerTime(),
            record.route());
    var request = RequestRequest.newBuilder().setTopic(topic).setRecord(raw.toMessage());
    return decode(topic, send(request, timeout));
  }

  /** Tries until the deadline, for as long as the request is surely not stored. */
  private io.arusmq.v1.Record send(RequestRequest.Builder request, Duration timeout) {
    Deadline deadline = Deadline.after(timeout.toNanos(), NANOSECONDS);
    Deadline lastAnswer = deadline.offset(GRACE_MILLIS, MILLISECONDS);
    for (Backoff backoff = new Backoff(); ; ) {
      Duration left = Duration.ofMillis(Math.max(deadline.timeRemaining(MILLISECONDS), 0) + 1);
      left = left.compareTo(timeout) < 0 ? left : timeout;
      request.getTimeoutBuilder().setSeconds(left.getSeconds()).setNanos(left.getNano());
      try {
        var method = BrokerServiceGrpc.getRequestMethod();
        return brokers.callOnce(method, request.build(), lastAnswer).getRecord();
      } catch (ArusException e) {
        if (e.reason() == Reason.REQUEST_TIMED_OUT
            || (e.outcomeUnknown() && deadline.isExpired())) {
          throw timedOut(timeout, e);
        }
        long wait = backoff.next().toMillis();
        if (!e.retryable() || e.outcomeUnknown() || deadline.timeRemaining(MILLISECONDS) <= wait) {
          throw e;
        }
        sleep(wait);
      }
    }
  }

  private static ArusException timedOut(Duration timeout, ArusException cause) {
    String message =
        "no reply came within %d ms; the request may have been handled, or may be in a handler now"
            .formatted(timeout.toMillis());
    return new ArusException(Reason.REQUEST_TIMED_OUT, message, false, true, cause);
  }

  private static void sleep(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException e) {
      throw Errors.interrupted(e);
    }
  }

  private Reply<R> decode(String topic, io.arusmq.v1.Record reply) {
    List<Header> headers = reply.getHeadersList().stream().map(RawRecord::headerOf).toList();
    if (!reply.hasValue()) {
      return new Reply<>(null, headers);
    }
    try {
      return new Reply<>(replies.deserialize(topic, reply.getValue().toByteArray()), headers);
    } catch (Exception e) {
      // The request has been handled, so its outcome must not pass for one that had no effect.
      throw new ArusException(
          Reason.SERIALIZATION, "the reply's deserializer failed: " + e, false, true, e);
    }
  }

  /** Closes the connections. Requests that still wait end with an unknown outcome. */
  @Override
  public void close() {
    brokers.close();
  }
}
