package example.orders;

import io.arusmq.Serializer;
import io.arusmq.producer.Producer;
import io.arusmq.producer.ProducerRecord;
import io.arusmq.producer.Receipt;
import java.util.concurrent.CompletableFuture;

/** Takes orders. The customer is the key, so each customer's orders stay in order. */
public final class OrderService implements AutoCloseable {
  private final Producer<String, String> producer;

  public OrderService(String server) {
    producer = Producer.builder(Serializer.string(), Serializer.string()).servers(server).build();
  }

  /** Returns a future that completes once the order is on disk. */
  public CompletableFuture<Receipt> place(String customer, String item) {
    return producer.send(new ProducerRecord<>("orders", customer, item));
  }

  @Override
  public void close() {
    producer.close();
  }

  /** Takes a broker's address, a customer and an item. */
  public static void main(String[] args) {
    try (OrderService orders = new OrderService(args[0])) {
      System.out.println(orders.place(args[1], args[2]).join());
    }
  }
}
