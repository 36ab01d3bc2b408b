import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/**
 * Counts the words of the topic "sentences" into the topic "counts", through a repartition topic
 * and a store. Its arguments are the servers and a folder for its state.
 */
public final class WordCount {
  public static void main(String[] args) {
    var settings = new Properties();
    settings.put("application.id", "word-count");
    settings.put("bootstrap.servers", args[0]);
    settings.put("state.dir", args[1]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    // With no cache every count is sent, so that the test can check each one.
    settings.put("statestore.cache.max.bytes", 0);
    // The group would otherwise wait 45 s for an instance that was killed.
    settings.put("session.timeout.ms", 6000);
    settings.put("heartbeat.interval.ms", 1000);

    var builder = new StreamsBuilder();
    builder
        .<String, String>stream("sentences")
        .flatMapValues(sentence -> List.of(sentence.split(" ")))
        .groupBy((key, word) -> word)
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to("counts");
    var streams = new KafkaStreams(builder.build(), settings);
    streams.setUncaughtExceptionHandler(
        error -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
          return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
    streams.start();
  }
}
