package io.arusmq.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;

/**
 * Drives a Java client. It takes "arus" or "kafka" and an address, and then lines of "TOPIC BYTES
 * MILLISECONDS". For each it sends for that long, counts the records back through a group, and
 * prints the two rates.
 */
public final class Driver {
  /** A client, with its producer's and its consumer's settings. */
  interface Client {
    /** Sends the load's values until it is over, and returns once all are acknowledged. */
    void produce(String topic, Load load);

    /** Gives the load a topic's values until it has all, and returns once they are committed. */
    void consume(String topic, Load load);
  }

  private Driver() {}

  public static void main(String[] args) throws IOException {
    Client client = args[0].equals("arus") ? new Arus(args[1]) : new Kafka(args[1]);
    var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      String[] words = line.split(" ", -1);
      var load = new Load(Integer.parseInt(words[1]), Long.parseLong(words[2]));
      client.produce(words[0], load);
      client.consume(words[0], load);
      System.out.println(load.rates());
    }
  }
}
