package io.arusmq.producer;

import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.Serializer;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;

/**
 * A program that fills a default buffer once its broker is gone. For values of each size that it is
 * given, it prints how much the heap grew and why the last send failed.
 */
final class Flood {
  private Flood() {}

  public static void main(String[] args) throws IOException {
    var builder =
        Producer.builder(Serializer.string(), Serializer.bytes())
            .servers(args[0])
            .maxBlock(Duration.ofMillis(500));
    var producers = new ArrayList<Producer<String, byte[]>>();
    for (int i = 1; i < args.length; i++) {
      producers.add(builder.build());
      while (producers.get(i - 1).send(record(0, 0)).handle((r, e) -> timedOut(e)).join()) {
        // A JVM that has just started may need longer than maxBlock to look the topic up.
      }
    }
    System.out.println("ready");
    System.in.read(); // The input ends when the broker has stopped.
    for (int i = 1; i < args.length; i++) {
      flood(producers.get(i - 1), Integer.parseInt(args[i]));
    }
  }

  private static boolean timedOut(Throwable failure) {
    return failure instanceof ArusException e && e.reason() == Reason.TIMEOUT;
  }

  private static ProducerRecord<String, byte[]> record(int n, int size) {
    return new ProducerRecord<>("t", "k" + n % 100, new byte[size]);
  }

  private static void flood(Producer<String, byte[]> producer, int size) {
    long before = liveHeap();
    Semaphore ended = new Semaphore(0);
    CompletableFuture<Receipt> last;
    int sent = 0;
    do {
      last = producer.send(record(sent++, size));
      var unused = last.whenComplete((receipt, failure) -> ended.release());
    } while (!last.isDone());
    System.out.println(liveHeap() - before);
    System.out.println(last.handle((receipt, failure) -> failure.getMessage()).join());
    producer.close(Duration.ZERO);
    // close waits only so long for the stages. What is left would count against the next flood.
    ended.acquireUninterruptibly(sent);
  }

  private static long liveHeap() {
    System.gc();
    return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
  }
}
