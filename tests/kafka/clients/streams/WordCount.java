import java.io.File;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/**
 * Counts the words of the topic "sentences" into the topic "counts", through a repartition topic
 * and a store. Its arguments are the servers, a folder for its state, and a folder of traps.
 *
 * <p>A trap is a file that is named after a word. The instance that counts the word deletes the
 * file and hangs, with that count sent and not committed.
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
    var counts =
        builder
            .<String, String>stream("sentences")
            .flatMapValues(sentence -> List.of(sentence.split(" ")))
            .groupBy((key, word) -> word)
            .count()
            .toStream()
            .mapValues(count -> count.toString());
    counts.to("counts");
    counts.foreach((word, count) -> hangIfTrapped(new File(args[2], word)));
    var streams = new KafkaStreams(builder.build(), settings);
    streams.setUncaughtExceptionHandler(
        error -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
          return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
    streams.start();
  }

  private static void hangIfTrapped(File trap) {
    if (trap.delete()) {
      System.out.println("hanging");
      while (true) {
        LockSupport.park();
      }
    }
  }
}
