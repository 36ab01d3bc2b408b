package io.arusmq.programs;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.Serializer;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.context.Scope;
import io.opentelemetry.exporter.otlp.http.trace.OtlpHttpSpanExporter;
import io.opentelemetry.sdk.OpenTelemetrySdk;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.export.BatchSpanProcessor;
import java.net.URI;

/**
 * Takes SERVER TOPIC OTLP_HTTP_ENDPOINT. It sends one record under a root span named "checkout",
 * exports the spans, and prints the trace's id.
 */
public final class TraceSend {
  private TraceSend() {}

  public static void main(String[] args) {
    if (args.length != 3) {
      throw new IllegalArgumentException("usage: trace-send SERVER TOPIC OTLP_HTTP_ENDPOINT");
    }
    String endpoint = URI.create(args[2]).resolve("/v1/traces").toString();
    var exporter = OtlpHttpSpanExporter.builder().setEndpoint(endpoint).build();
    var spans =
        SdkTracerProvider.builder()
            .addSpanProcessor(BatchSpanProcessor.builder(exporter).build())
            .build();
    try (var sdk = OpenTelemetrySdk.builder().setTracerProvider(spans).build()) {
      Span root = sdk.getTracer("trace-send").spanBuilder("checkout").startSpan();
      var builder = Producer.builder(Serializer.string(), Serializer.string());
      try (var producer = builder.servers(args[0]).tracing(sdk).build()) {
        try (Scope unused = root.makeCurrent()) {
          producer.send(new ProducerRecord<>(args[1], "traced")).join();
        }
      }
      root.end();
      if (!spans.forceFlush().join(20, SECONDS).isSuccess()) {
        throw new IllegalStateException("the spans did not reach " + endpoint);
      }
      System.out.println(root.getSpanContext().getTraceId());
    }
  }
}
