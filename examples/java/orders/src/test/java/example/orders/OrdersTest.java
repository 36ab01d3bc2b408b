package example.orders;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.arusmq.junit.ArusBroker;
import java.util.List;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.RegisterExtension;

@Timeout(120)
class OrdersTest {
  @RegisterExtension final ArusBroker broker = new ArusBroker();

  @BeforeEach
  void placeOrders() {
    broker.admin().createTopic("orders", 2);
    try (var orders = new OrderService(broker.address())) {
      orders.place("customer-7", "tea").join();
      orders.place("customer-7", "rice").join();
    }
  }

  @Test
  void customersAreToldInOrder() throws InterruptedException {
    var mail = new LinkedBlockingQueue<String>();
    try (var notifier = Notifier.start(broker.address(), (to, message) -> mail.add(message))) {
      assertEquals("Your tea is on its way.", mail.take());
      assertEquals("Your rice is on its way.", mail.take());
    }
    assertEquals(0, broker.admin().describeGroup("notifier").getSummary().getLag());
  }

  @Test
  void theAuditorSeesEveryOrder() {
    assertEquals(List.of("tea", "rice"), Auditor.audit(broker.address(), 2));
  }
}
