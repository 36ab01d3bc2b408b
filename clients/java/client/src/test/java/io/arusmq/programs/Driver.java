package io.arusmq.programs;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.gson.JsonPrimitive;
import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Filter;
import io.arusmq.Header;
import io.arusmq.Reply;
import io.arusmq.Serializer;
import io.arusmq.consumer.Consumer;
import io.arusmq.consumer.ConsumerRecord;
import io.arusmq.consumer.Listener;
import io.arusmq.consumer.Mode;
import io.arusmq.consumer.Reader;
import io.arusmq.producer.Compression;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.Requester;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.stream.Stream;

/** The conformance driver of this client. tests/drivers/README.md describes what it does. */
public final class Driver {
  private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);
  private static final Deserializer<byte[]> BYTES = Deserializer.bytes();
  private static final Duration POLL = Duration.ofMillis(50);

  private final JsonObject opening;
  private final CountDownLatch gate = new CountDownLatch(1);
  private Producer<byte[], byte[]> producer;
  private AutoCloseable closer;
  private volatile boolean closing;

  private Driver(JsonObject opening) {
    this.opening = opening;
  }

  public static void main(String[] args) throws Exception {
    OUT.println("{\"event\": \"ready\"}");
    Map<Integer, Driver> actors = new HashMap<>();
    var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      JsonObject command = JsonParser.parseString(line).getAsJsonObject();
      Driver actor =
          actors.computeIfAbsent(command.get("id").getAsInt(), id -> new Driver(command));
      actor.reportingFailure(() -> actor.run(command));
    }
    System.exit(0);
  }

  private interface Work {
    void run() throws Exception;
  }

  private void reportingFailure(Work work) {
    try {
      work.run();
    } catch (Exception e) {
      emit("failed", describe(e));
    }
  }

  private void run(JsonObject command) throws Exception {
    switch (command.get("op").getAsString()) {
      case "produce" -> produce();
      case "send" -> send(command.getAsJsonArray("records"));
      case "request" -> inBackground(this::request);
      case "read" -> inBackground(this::read);
      case "copy" -> inBackground(this::copy);
      case "join" -> {
        if (flag("poll")) {
          inBackground(this::poll);
        } else {
          listen();
        }
      }
      case "open" -> gate.countDown();
      default -> new Thread(() -> reportingFailure(this::close)).start();
    }
  }

  /** It has a thread of its own, since it may wait for a gate that a later command opens. */
  private void close() throws Exception {
    closing = true;
    closer.close();
    emit("closed", new JsonObject());
  }

  private void inBackground(Work work) {
    Thread thread = new Thread(() -> reportingFailure(work));
    closer = thread::join;
    thread.start();
  }

  private void produce() {
    producer =
        Producer.builder(Serializer.bytes(), Serializer.bytes())
            .servers(text("server"))
            .compression(Compression.valueOf(text("compression").toUpperCase(Locale.ROOT)))
            .mandatory(flag("mandatory"))
            .build();
    closer = producer;
    emit("opened", new JsonObject());
  }

  private void send(JsonArray records) {
    List<CompletableFuture<JsonObject>> results = new ArrayList<>();
    for (JsonElement record : records) {
      results.add(
          producer
              .send(toRecord(record.getAsJsonObject()))
              .handle((r, e) -> e == null ? place(r.partition(), r.offset()) : describe(e)));
    }
    var unused =
        CompletableFuture.allOf(results.toArray(CompletableFuture<?>[]::new))
            .thenRun(
                () -> {
                  JsonArray all = new JsonArray();
                  results.forEach(result -> all.add(result.join()));
                  JsonObject event = new JsonObject();
                  event.add("results", all);
                  emit("sent", event);
                });
  }

  private void request() {
    var threads = Executors.newCachedThreadPool();
    Duration timeout = Duration.ofMillis(number("timeout_ms"));
    try (var requester =
        Requester.builder(Serializer.bytes(), Serializer.bytes(), BYTES)
            .servers(text("server"))
            .build()) {
      List<CompletableFuture<JsonObject>> results = new ArrayList<>();
      for (JsonObject json : objects(opening.get("records")).toList()) {
        results.add(
            CompletableFuture.supplyAsync(() -> requester.request(toRecord(json), timeout), threads)
                .handle((reply, e) -> e == null ? describe(reply) : describe(e.getCause())));
      }
      JsonArray all = new JsonArray();
      results.forEach(result -> all.add(result.join()));
      JsonObject event = new JsonObject();
      event.add("results", all);
      emit("replied", event);
    } finally {
      threads.shutdown();
    }
  }

  private Reply<byte[]> answer(ConsumerRecord<byte[], byte[]> request) throws InterruptedException {
    process(request);
    boolean large = Arrays.equals(request.value(), "large".getBytes(UTF_8));
    var headers = request.headers().stream().filter(h -> !h.name().startsWith("arus-")).toList();
    return new Reply<>(large ? new byte[2048] : request.value(), headers);
  }

  private void read() {
    try (var reader =
        Reader.builder(BYTES, BYTES)
            .servers(text("server"))
            .topics(text("topic"))
            .filters(filters())
            .open()) {
      while (!closing) {
        reader.poll(POLL).forEach(this::report);
      }
    }
  }

  private void copy() {
    try (var reader =
            Reader.builder(BYTES, BYTES).servers(text("server")).topics(text("topic")).open();
        var copier =
            Producer.builder(Serializer.bytes(), Serializer.bytes())
                .servers(text("server"))
                .build()) {
      for (int copied = 0; copied < number("count"); ) {
        for (var record : reader.poll(POLL)) {
          var copy = new ProducerRecord<>(text("to"), record.key(), record.value());
          copier.send(copy.withHeaders(record.headers())).join();
          copied++;
        }
      }
    }
    emit("copied", new JsonObject());
  }

  private void listen() {
    var builder =
        Listener.builder(BYTES, BYTES)
            .servers(text("server"))
            .group(text("group"))
            .topics(text("topic"))
            .memberId(text("member"))
            .sessionTimeout(sessionTimeout());
    if (opening.has("mode") && !text("mode").isEmpty()) {
      builder.mode(Mode.valueOf(text("mode").toUpperCase(Locale.ROOT)));
    }
    if (number("concurrency") > 0) {
      builder.concurrency(number("concurrency"));
    }
    if (number("prefetch") > 0) {
      builder.prefetch(number("prefetch"));
    }
    Listener listener =
        flag("reply")
            ? builder.startReplying(Serializer.bytes(), this::answer)
            : builder.start(this::process);
    closer = listener;
    var unused =
        listener
            .termination()
            .whenComplete(
                (done, e) -> {
                  if (e != null) {
                    emit("failed", describe(e));
                  }
                });
  }

  private void poll() throws InterruptedException {
    try (var consumer =
        Consumer.builder(BYTES, BYTES)
            .servers(text("server"))
            .group(text("group"))
            .memberId(text("member"))
            .sessionTimeout(sessionTimeout())
            .maxPollRecords(1)
            .build()) {
      consumer.subscribe(List.of(text("topic")));
      while (!closing) {
        for (var record : consumer.poll(POLL)) {
          try {
            process(record);
            consumer.commitSync();
          } catch (IllegalArgumentException e) {
            consumer.fail(record, e);
          }
        }
      }
    }
  }

  private void process(ConsumerRecord<byte[], byte[]> record) throws InterruptedException {
    report(record);
    String value = record.value() == null ? "" : new String(record.value(), UTF_8);
    if (flag("hang") && value.equals("hang")) {
      new CountDownLatch(1).await();
    }
    if (value.equals("gate")) {
      gate.await();
    }
    if (value.equals("poison")) {
      throw new IllegalArgumentException("poisoned");
    }
  }

  private Filter[] filters() {
    return objects(opening.get("filters")).map(Driver::toFilter).toArray(Filter[]::new);
  }

  private static Filter toFilter(JsonObject json) {
    Filter filter = Filter.all();
    if (json.get("key") instanceof JsonPrimitive key) {
      filter = filter.withKey(decode(key));
    }
    if (json.get("route") instanceof JsonPrimitive route) {
      filter = filter.withRoute(route.getAsString());
    }
    for (JsonObject header : objects(json.get("headers")).toList()) {
      String name = header.get("name").getAsString();
      filter =
          header.get("value") instanceof JsonPrimitive value
              ? filter.withHeader(name, decode(value))
              : filter.withHeader(name);
    }
    return json.get("any_header") instanceof JsonPrimitive any && any.getAsBoolean()
        ? filter.withAnyHeader()
        : filter;
  }

  /** Returns the objects of a list that may be absent or null. */
  private static Stream<JsonObject> objects(JsonElement list) {
    return list instanceof JsonArray array
        ? array.asList().stream().map(JsonElement::getAsJsonObject)
        : Stream.empty();
  }

  private ProducerRecord<byte[], byte[]> toRecord(JsonObject json) {
    var record =
        new ProducerRecord<>(text("topic"), decode(json.get("key")), decode(json.get("value")))
            .withRoute(json.get("route").getAsString());
    for (JsonObject h : objects(json.get("headers")).toList()) {
      String name = h.get("name").getAsString();
      byte[] value = decode(h.get("value"));
      record = record.withHeader(value == null ? Header.ofNull(name) : new Header(name, value));
    }
    JsonElement time = json.get("producer_time_ms");
    return time.isJsonNull()
        ? record
        : record.withProducerTime(Instant.ofEpochMilli(time.getAsLong()));
  }

  private static JsonObject contents(byte[] value, List<Header> all) {
    JsonArray headers = new JsonArray();
    for (Header header : all) {
      JsonObject h = new JsonObject();
      h.addProperty("name", header.name());
      h.addProperty("value", header.isNull() ? null : encode(header.value()));
      headers.add(h);
    }
    JsonObject json = new JsonObject();
    json.addProperty("value", encode(value));
    json.add("headers", headers);
    return json;
  }

  private void report(ConsumerRecord<byte[], byte[]> record) {
    JsonObject json = contents(record.value(), record.headers());
    json.addProperty("key", encode(record.key()));
    json.addProperty("route", record.route());
    Instant time = record.producerTime();
    json.addProperty("producer_time_ms", time == null ? null : time.toEpochMilli());

    JsonObject event = place(record.partition(), record.offset());
    event.add("record", json);
    event.addProperty("topic", record.topic());
    event.addProperty("attempt", record.attempt());
    emit("record", event);
  }

  private static JsonObject place(int partition, long offset) {
    JsonObject json = new JsonObject();
    json.addProperty("partition", partition);
    json.addProperty("offset", offset);
    return json;
  }

  private static JsonObject describe(Reply<byte[]> reply) {
    JsonObject json = new JsonObject();
    json.add("record", contents(reply.value(), reply.headers()));
    return json;
  }

  private static JsonObject describe(Throwable failure) {
    JsonObject json = new JsonObject();
    json.addProperty("error", failure instanceof ArusException e ? e.reason().name() : "OTHER");
    json.addProperty("message", failure.toString());
    json.addProperty("unknown", failure instanceof ArusException e && e.outcomeUnknown());
    return json;
  }

  private void emit(String event, JsonObject fields) {
    fields.add("id", opening.get("id"));
    fields.addProperty("event", event);
    OUT.println(fields);
  }

  private String text(String field) {
    return opening.get(field).getAsString();
  }

  private int number(String field) {
    return opening.has(field) ? opening.get(field).getAsInt() : 0;
  }

  private boolean flag(String field) {
    return opening.has(field) && opening.get(field).getAsBoolean();
  }

  private Duration sessionTimeout() {
    return Duration.ofMillis(opening.get("session_timeout_ms").getAsLong());
  }

  private static byte[] decode(JsonElement base64) {
    return base64.isJsonNull() ? null : Base64.getDecoder().decode(base64.getAsString());
  }

  private static String encode(byte[] bytes) {
    return bytes == null ? null : Base64.getEncoder().encodeToString(bytes);
  }
}
