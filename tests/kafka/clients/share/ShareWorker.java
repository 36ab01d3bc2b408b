import java.io.File;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Works on the topic "jobs" in the share group "workers", and prints what it does with each record.
 * Its arguments are the server, a folder of signals, and the value of share.acquire.mode.
 *
 * <p>It releases the value "flaky" once, and "poison" until the folder has a file "repaired". It
 * renews "slow" once. It closes when the folder has a file "stop".
 */
public final class ShareWorker {
  public static void main(String[] args) {
    var settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("group.id", "workers");
    settings.put("share.acknowledgement.mode", "explicit");
    settings.put("share.acquire.mode", args[2]);
    var text = new StringDeserializer();
    var renewed = new HashSet<String>();
    try (var consumer = new KafkaShareConsumer<>(settings, text, text)) {
      consumer.setAcknowledgementCommitCallback(
          (offsets, failure) -> {
            if (failure != null) {
              System.err.println("acknowledging " + offsets + " failed: " + failure);
            }
          });
      consumer.subscribe(List.of("jobs"));
      while (!new File(args[1], "stop").exists()) {
        for (ConsumerRecord<String, String> job : consumer.poll(Duration.ofMillis(100))) {
          int delivery = job.deliveryCount().orElseThrow();
          var outcome = AcknowledgeType.ACCEPT;
          if (job.value().equals("flaky") && delivery == 1
              || job.value().equals("poison") && !new File(args[1], "repaired").exists()) {
            outcome = AcknowledgeType.RELEASE;
          } else if (job.value().equals("slow") && renewed.add(job.key())) {
            outcome = AcknowledgeType.RENEW;
          }
          System.out.printf(
              "%d %s %s %s #%d%n",
              System.currentTimeMillis(), job.key(), outcome, job.value(), delivery);
          consumer.acknowledge(job, outcome);
        }
      }
    }
  }
}
