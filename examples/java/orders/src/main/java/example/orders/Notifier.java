package example.orders;

import io.arusmq.Deserializer;
import io.arusmq.consumer.Listener;

/** Tells customers of their orders. One that cannot be told is retried, then dead-lettered. */
public final class Notifier {
  private Notifier() {}

  /** Sends a message to a customer. */
  public interface Mailer {
    void send(String customer, String message) throws Exception;
  }

  public static Listener start(String server, Mailer mailer) {
    return Listener.builder(Deserializer.string(), Deserializer.string())
        .servers(server)
        .group("notifier")
        .topics("orders")
        .start(order -> mailer.send(order.key(), "Your " + order.value() + " is on its way."));
  }

  /** Takes a broker's address, and runs until it is stopped. */
  public static void main(String[] args) {
    Listener notifier = start(args[0], (to, message) -> System.out.println(to + ": " + message));
    Runtime.getRuntime().addShutdownHook(new Thread(notifier::close));
    notifier.termination().join();
  }
}
