package io.arusmq.producer;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;

/** Checks that a {@link Load}'s numbers arrive once each, and in each key's order. */
final class Tally {
  private final int[] seen = new int[Load.KEYS];
  private final List<String> faults = new ArrayList<>();
  private int count;

  synchronized void add(String value) {
    int n = Integer.parseInt(value);
    int key = n % Load.KEYS;
    int expected = key + Load.KEYS * seen[key];
    if (n != expected && faults.size() < 10) {
      faults.add(n + " came in place of " + expected);
    }
    seen[key] = n / Load.KEYS + 1;
    count++;
  }

  synchronized int count() {
    return count;
  }

  synchronized void assertHas(int total) {
    assertEquals(List.of(), faults);
    assertEquals(total, count);
  }

  /** Checks what the brokers hold of a topic of three partitions. */
  static void assertStored(String address, String topic, int total) {
    Tally tally = new Tally();
    try (var stubs = new Stubs(address)) {
      for (int p = 0; p < 3; p++) {
        stubs.values(topic, p).forEach(tally::add);
      }
    }
    tally.assertHas(total);
  }
}
