package io.arusmq.programs;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import io.arusmq.ArusException;
import io.arusmq.Deserializer;
import io.arusmq.Header;
import io.arusmq.Position;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import io.arusmq.consumer.ConsumerRecord;
import io.arusmq.consumer.Listener;
import io.arusmq.consumer.Reader;
import io.arusmq.consumer.RejectException;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.Receipt;
import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;

/** Uses this client under faults. tests/chaos/actor describes what it does, and its arguments. */
public final class Actor {
  private static final Deserializer<String> TEXT = Deserializer.string();
  private static final Duration SESSION_TIMEOUT = Duration.ofSeconds(3);
  private static final Duration PROGRESS_TIMEOUT = Duration.ofSeconds(8);
  private static final Map<Integer, String> FATES =
      Map.of(10, "!rejected", 11, "!poison", 130, "!flaky", 260, "!poison", 391, "!flaky");
  private static final int BURST = 5;

  private final FileOutputStream history;
  private final Path brake;
  private final String name;
  private final String member;
  private final String servers;
  private final Map<String, AtomicLong> stalls =
      Map.of("stream", new AtomicLong(), "queue", new AtomicLong());
  private final CountDownLatch flushing = new CountDownLatch(1);
  private final CountDownLatch closing = new CountDownLatch(1);
  private final List<Thread> parts = new ArrayList<>();

  private Actor(String[] args) throws IOException {
    history = new FileOutputStream(args[0], true);
    brake = Path.of(args[0] + ".brake");
    name = args[1];
    member = args[2];
    servers = args[3];
  }

  public static void main(String[] args) throws Exception {
    var a = new Actor(args);
    a.start(() -> a.produce(Integer.parseInt(args[4]), Duration.ofMillis(Long.parseLong(args[5]))));
    a.start(() -> a.consume("stream"));
    a.start(() -> a.consume("queue"));
    a.start(a::read);
    var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      if (line.startsWith("stall ")) {
        long ms = Long.parseLong(line.substring("stall ".length()));
        a.stalls.values().forEach(stall -> stall.set(ms));
      } else {
        a.flushing.countDown();
      }
    }
    a.flushing.countDown();
    a.closing.countDown();
    for (Thread part : a.parts) {
      part.join();
    }
    System.exit(0);
  }

  private interface Part {
    void run() throws Exception;
  }

  private void start(Part part) {
    var thread =
        new Thread(
            () -> {
              try {
                part.run();
              } catch (Exception e) {
                broke(e);
              }
            });
    parts.add(thread);
    thread.start();
  }

  /** Tries until a broker answers, as a program that starts during an outage would. */
  private <T> Optional<T> open(Supplier<T> opening) throws InterruptedException {
    do {
      try {
        return Optional.of(opening.get());
      } catch (ArusException e) {
        System.err.println("cannot start: " + e);
      }
    } while (!closing.await(200, TimeUnit.MILLISECONDS));
    return Optional.empty();
  }

  private void produce(int rate, Duration timeout) throws InterruptedException {
    var builder =
        Producer.builder(Serializer.string(), Serializer.string())
            .servers(servers)
            .deliveryTimeout(timeout);
    var opened = open(builder::build);
    if (opened.isPresent()) {
      try (var producer = opened.get()) {
        long rest = TimeUnit.SECONDS.toMicros(BURST) / (2L * rate);
        int n = 0;
        while (!flushing.await(Files.exists(brake) ? 20 * rest : rest, TimeUnit.MICROSECONDS)) {
          for (int end = n + BURST; n < end; n++) {
            String value = name + "-" + n + FATES.getOrDefault(n % 499, "");
            send(producer, n % 2 == 0 ? "log" : "jobs", value);
          }
        }
        producer.flush();
      }
    }
    add(event("flushed"));
  }

  private void send(Producer<String, String> producer, String topic, String value) {
    var random = ThreadLocalRandom.current();
    String key = "k" + random.nextInt(200);
    JsonObject send = event("send", topic, value);
    send.addProperty("key", key);
    add(send);
    var record =
        new ProducerRecord<>(topic, key, value)
            .withHeader(new Header("ballast", new byte[random.nextInt(400)]));
    try {
      var unused = producer.send(record).whenComplete((r, e) -> ended(topic, value, r, e));
    } catch (ArusException e) {
      ended(topic, value, null, e);
    }
  }

  private void ended(String topic, String value, Receipt receipt, Throwable failure) {
    if (failure == null) {
      JsonObject stored = event("stored", topic, value);
      stored.addProperty("partition", receipt.partition());
      stored.addProperty("offset", receipt.offset());
      add(stored);
    } else if (failure instanceof ArusException e) {
      JsonObject failed = event(e.outcomeUnknown() ? "unknown" : "refused", topic, value);
      failed.addProperty("text", e.toString());
      add(failed);
    } else {
      broke(failure);
    }
  }

  private void consume(String group) throws InterruptedException {
    var builder =
        Listener.builder(TEXT, TEXT)
            .servers(servers)
            .group(group)
            .memberId(member)
            .concurrency(8)
            .sessionTimeout(SESSION_TIMEOUT)
            .progressTimeout(PROGRESS_TIMEOUT)
            .onGap(this::broke);
    var opened = open(() -> builder.start(record -> handle(group, record)));
    if (opened.isEmpty()) {
      return;
    }
    var unused =
        opened
            .get()
            .termination()
            .whenComplete(
                (done, e) -> {
                  if (closing.getCount() > 0) {
                    broke("the member of " + group + ": " + e);
                  }
                });
    closing.await();
    try {
      opened.get().close(SESSION_TIMEOUT);
    } catch (ArusException e) { // In an outage, its last commits may go unconfirmed.
      System.err.println("closing: " + e);
    }
  }

  private void handle(String group, ConsumerRecord<String, String> record)
      throws InterruptedException {
    Thread.sleep(stalls.get(group).getAndSet(0));
    String value = record.value();
    if (value.endsWith("!rejected")) {
      note("failed", group, record);
      throw new RejectException("rejected");
    }
    if (value.endsWith("!poison") || (value.endsWith("!flaky") && record.attempt() == 1)) {
      note("failed", group, record);
      throw new IllegalStateException("failed");
    }
    note("processed", group, record);
  }

  private void read() throws InterruptedException {
    var builder =
        Reader.builder(TEXT, TEXT)
            .servers(servers)
            .topics("log")
            .from(Position.latest())
            .onGap(this::broke);
    var opened = open(builder::open);
    if (opened.isPresent()) {
      try (var reader = opened.get()) {
        while (closing.getCount() > 0) {
          try {
            reader.poll(Duration.ofMillis(100)).forEach(record -> note("read", "", record));
          } catch (ArusException e) {
            if (e.reason() != Reason.STORAGE_FAILED) { // After that one, it can go on.
              throw e;
            }
          }
        }
      }
    }
  }

  private void note(String op, String group, ConsumerRecord<String, String> record) {
    JsonObject event = event(op, record.topic(), record.value());
    event.addProperty("group", group);
    event.addProperty("member", member);
    event.addProperty("partition", record.partition());
    event.addProperty("offset", record.offset());
    event.addProperty("key", record.key());
    add(event);
  }

  private void broke(Object cause) {
    JsonObject event = event("broke");
    event.addProperty("text", cause.toString());
    add(event);
  }

  private JsonObject event(String op, String topic, String value) {
    JsonObject event = event(op);
    event.addProperty("topic", topic);
    event.addProperty("value", value);
    return event;
  }

  private JsonObject event(String op) {
    JsonObject event = new JsonObject();
    event.addProperty("op", op);
    event.addProperty("who", name);
    return event;
  }

  private void add(JsonObject event) {
    try {
      history.write(("\n" + event).getBytes(UTF_8));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
