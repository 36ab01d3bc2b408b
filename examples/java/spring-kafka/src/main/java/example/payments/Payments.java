package example.payments;

import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.DltHandler;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;

/** A Spring Boot service with spring-kafka's retry topics. Nothing here knows of Arus. */
@SpringBootApplication
public class Payments {
  public static void main(String[] args) {
    SpringApplication.run(Payments.class, args);
  }

  /** A "busy" payment fails once, and a "declined" one fails every time. */
  @RetryableTopic(attempts = "3", backOff = @BackOff(delay = 500, multiplier = 2))
  @KafkaListener(topics = "payments", groupId = "billing")
  void charge(ConsumerRecord<String, String> payment) {
    boolean firstAttempt = payment.topic().equals("payments");
    if (payment.value().equals("declined") || (payment.value().equals("busy") && firstAttempt)) {
      report("failed", payment);
      throw new IllegalStateException("the card is " + payment.value());
    }
    report("charged", payment);
  }

  @DltHandler
  void giveUp(ConsumerRecord<String, String> payment) {
    report("gave up on", payment);
  }

  private static void report(String outcome, ConsumerRecord<String, String> payment) {
    System.out.println(outcome + " " + payment.key() + " in " + payment.topic());
  }
}
