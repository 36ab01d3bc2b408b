package io.arusmq.bench;

import java.nio.ByteBuffer;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;

/** One run's values, counts and times. Each way is timed from its first record. */
final class Load {
  private static final int NOISE_BYTES = 8 << 20;
  private static final int BETWEEN_CLOCKS = 1024;

  private final byte[][] values;
  private final long nanos;
  private final LongAdder received = new LongAdder();
  private final LongAdder receivedSum = new LongAdder();
  private final CompletableFuture<Long> firstReceived = new CompletableFuture<>();
  private long sent;
  private long sentSum;
  private long producing;
  private long consuming;

  Load(int size, long millis) {
    nanos = TimeUnit.MILLISECONDS.toNanos(millis);
    values = new byte[NOISE_BYTES / size][size];
    var random = new Random();
    for (byte[] value : values) {
      random.nextBytes(value);
    }
  }

  /** Sends until the time is up, and then flushes. */
  void produce(Consumer<byte[]> send, Runnable flush) {
    long began = System.nanoTime();
    while (System.nanoTime() - began < nanos) {
      for (int i = 0; i < BETWEEN_CLOCKS; i++) {
        byte[] value = values[(int) (sent++ % values.length)];
        sentSum += ByteBuffer.wrap(value).getLong();
        send.accept(value);
      }
    }
    flush.run();
    producing = System.nanoTime() - began;
  }

  /** Counts a record, on any thread. */
  void receive(byte[] value) {
    if (!firstReceived.isDone()) {
      firstReceived.complete(System.nanoTime());
    }
    receivedSum.add(ByteBuffer.wrap(value).getLong());
    received.increment();
  }

  /** Polls until as many records are back as were sent, and then commits. */
  void consume(Runnable poll, Runnable commit) {
    long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(2);
    while (received.sum() < sent && System.nanoTime() - deadline < 0) {
      poll.run();
    }
    commit.run();
    if (received.sum() != sent || receivedSum.sum() != sentSum) {
      throw new IllegalStateException(received + " records came back, not the " + sent + " sent");
    }
    consuming = System.nanoTime() - firstReceived.join();
  }

  /** Returns the records a second, in and out. */
  String rates() {
    return sent * 1e9 / producing + " " + sent * 1e9 / consuming;
  }
}
