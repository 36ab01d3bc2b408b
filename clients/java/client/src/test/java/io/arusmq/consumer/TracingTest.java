package io.arusmq.consumer;

import static io.opentelemetry.api.common.AttributeKey.longKey;
import static io.opentelemetry.api.common.AttributeKey.stringKey;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Header;
import io.arusmq.Serializer;
import io.arusmq.admin.Admin;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.context.Scope;
import io.opentelemetry.sdk.testing.junit5.OpenTelemetryExtension;
import io.opentelemetry.sdk.trace.data.SpanData;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class TracingTest extends BrokerFixture {
  @RegisterExtension static final OpenTelemetryExtension OTEL = OpenTelemetryExtension.create();

  private static final Deserializer<String> TEXT = Deserializer.string();
  private static final String FOREIGN_TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";

  private final OpenTelemetry telemetry = OTEL.getOpenTelemetry();
  private final ProducerRecord<String, String> record = new ProducerRecord<>(name, "paid");

  @BeforeEach
  void createTopic() {
    createTopic(1);
  }

  /** Sends under a root span, which it returns. */
  private Span send(boolean tracing, ProducerRecord<String, String> what) {
    Properties properties = BROKER.properties();
    properties.put("tracing", tracing);
    Span root = telemetry.getTracer("test").spanBuilder("checkout").startSpan();
    try (Scope unused = root.makeCurrent();
        var producer = Producer.create(properties, Serializer.string(), Serializer.string())) {
      var unusedReceipt = producer.send(what);
    }
    return root;
  }

  private static List<SpanData> spans(String spanName) {
    return OTEL.getSpans().stream().filter(span -> span.getName().equals(spanName)).toList();
  }

  private static SpanData only(String spanName) {
    assertEquals(1, spans(spanName).size(), () -> OTEL.getSpans().toString());
    return spans(spanName).get(0);
  }

  private static String attribute(SpanData span, String key) {
    return span.getAttributes().get(stringKey(key));
  }

  private static List<String> links(SpanData span) {
    return span.getLinks().stream().map(link -> link.getSpanContext().getSpanId()).toList();
  }

  private ConsumerRecord<String, String> read() {
    try (var reader = Reader.builder(TEXT, TEXT).servers(BROKER.address()).topics(name).open()) {
      return take(reader::poll, 1).get(0);
    }
  }

  @ParameterizedTest
  @EnumSource(Mode.class)
  void eachAttemptRunsInTheSendersTrace(Mode mode) throws Exception {
    Span root = send(true, record);
    List<String> current = new CopyOnWriteArrayList<>();
    var builder = Listener.builder(TEXT, TEXT).servers(BROKER.address()).tracing(telemetry);
    Listener listener =
        builder
            .group(name)
            .topics(name)
            .mode(mode)
            .start(
                r -> {
                  current.add(Span.current().getSpanContext().getSpanId());
                  if (r.attempt() == 1) {
                    throw new RetryAfterException(MOMENT, "not yet");
                  }
                });
    runUntil(listener, () -> current.size() == 2);

    SpanData send = only("send " + name);
    assertEquals(SpanKind.PRODUCER, send.getKind());
    assertEquals(root.getSpanContext(), send.getParentSpanContext());
    assertEquals("arus", attribute(send, "messaging.system"));
    assertEquals("0", attribute(send, "messaging.destination.partition.id"));

    List<SpanData> attempts = spans("process " + name);
    assertEquals(current, attempts.stream().map(SpanData::getSpanId).toList());
    for (SpanData attempt : attempts) {
      assertEquals(SpanKind.CONSUMER, attempt.getKind());
      assertEquals(send.getTraceId(), attempt.getTraceId());
      assertEquals(send.getSpanId(), attempt.getParentSpanId());
      assertEquals(List.of(send.getSpanId()), links(attempt));
      assertEquals(name, attribute(attempt, "messaging.consumer.group.name"));
    }
    assertEquals(RetryAfterException.class.getName(), attribute(attempts.get(0), "error.type"));
    assertEquals(StatusCode.UNSET, attempts.get(1).getStatus().getStatusCode());
  }

  @Test
  void pollsLinkToTheirRecordsWhichGiveTheirContext() {
    send(true, record);
    String sender = only("send " + name).getSpanId();
    try (var consumer =
            Consumer.builder(TEXT, TEXT)
                .servers(BROKER.address())
                .tracing(telemetry)
                .group(name)
                .build();
        var reader =
            Reader.builder(TEXT, TEXT)
                .servers(BROKER.address())
                .tracing(telemetry)
                .topics(name)
                .open()) {
      consumer.subscribe(List.of(name));
      for (var got : List.of(take(consumer::poll, 1).get(0), take(reader::poll, 1).get(0))) {
        assertEquals(sender, Span.fromContext(got.traceContext()).getSpanContext().getSpanId());
      }
      assertEquals(0, reader.poll(MOMENT).count());
    }
    assertEquals(2, spans("poll " + name).size());
    for (SpanData poll : spans("poll " + name)) {
      assertEquals(List.of(sender), links(poll));
      assertEquals(1, poll.getAttributes().get(longKey("messaging.batch.message_count")));
    }
  }

  @Test
  void aRecordKeepsItsOwnContext() {
    var headers =
        List.of(
            new Header("traceparent", "00-" + FOREIGN_TRACE + "-00f067aa0ba902b7-01"),
            new Header("tracestate", "shop=7"));
    send(true, record.withHeaders(headers));
    var got = read();
    assertEquals(headers, got.headers());
    var context = Span.fromContext(got.traceContext()).getSpanContext();
    assertEquals(FOREIGN_TRACE, context.getTraceId());
    assertEquals("7", context.getTraceState().get("shop"));
    assertEquals(List.of("00f067aa0ba902b7"), links(only("send " + name)));
  }

  @Test
  void aMalformedContextCountsAsNone() {
    send(true, record.withHeader(new Header("traceparent", new byte[] {-1, 0})));
    assertFalse(Span.fromContext(read().traceContext()).getSpanContext().isValid());
    assertEquals(List.of(), links(only("send " + name)));
  }

  @Test
  void withTracingOffThereAreNoSpansOrHeaders() {
    send(false, record);
    assertEquals(List.of(), read().headers());
    assertEquals(List.of(), OTEL.getSpans());
  }

  @Test
  void failedSendsAndCallsCarryTheirReason() {
    send(true, new ProducerRecord<>("missing", "paid"));
    try (Admin admin = Admin.builder().servers(BROKER.address()).tracing(telemetry).build()) {
      assertThrows(ArusException.class, () -> admin.describeTopic("missing"));
    }
    for (String spanName : List.of("send missing", "arus.v1.AdminService/DescribeTopic")) {
      assertEquals(StatusCode.ERROR, only(spanName).getStatus().getStatusCode());
      assertEquals("TOPIC_NOT_FOUND", attribute(only(spanName), "error.type"));
    }
  }
}
