package io.arusmq.internal;

import io.arusmq.ClientBuilder;
import io.arusmq.Deserializer;
import io.arusmq.Serializer;
import io.opentelemetry.api.GlobalOpenTelemetry;
import java.time.Duration;
import java.util.Collection;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Settings under Kafka's names. A builder takes those that it knows, each once, and then calls
 * {@link #finish}, which warns of the rest. A bad value is an IllegalArgumentException.
 */
public final class KafkaProperties {
  private static final Logger LOG = LoggerFactory.getLogger(KafkaProperties.class);
  private static final String KAFKA_CLASSES = "org.apache.kafka.common.serialization.";

  /**
   * Settings that Arus cannot honour, by prefix. They are refused, because ignoring one would break
   * a guarantee that the caller expects.
   */
  private static final Map<String, String> REFUSED =
      Map.of(
          "partitioner.class", "the partitioner is a setting of the topic, or name the partition",
          "partitioner.ignore.keys", "keys always decide the partition, unless a record names one",
          "interceptor.classes", "this library runs no interceptors",
          "sasl.", "Arus has no SASL; set token or token.file");

  /**
   * A UTF-8 byte-order mark, decoded as Latin-1. Properties.load reads Latin-1, so it puts this
   * before the first name in a file that has the mark.
   */
  private static final String MISREAD_BYTE_ORDER_MARK = "\u00ef\u00bb\u00bf";

  private final Map<String, Object> left = new TreeMap<>();

  /** Copies the properties, their defaults included. */
  public KafkaProperties(Properties properties) {
    properties.stringPropertyNames().forEach(name -> put(name, properties.getProperty(name)));
    properties.forEach((name, value) -> put(name.toString(), value));
    REFUSED.forEach(this::refuse);
  }

  private void put(String name, Object value) {
    left.put(SavedText.trim(name.replace(MISREAD_BYTE_ORDER_MARK, "")), value);
  }

  /** Fails if a setting with this prefix is left, unless it is empty or false. */
  void refuse(String prefix, String why) {
    left.forEach(
        (name, value) -> {
          if (name.startsWith(prefix) && !text(value).matches("|false")) {
            throw new IllegalArgumentException(name + " is not supported: " + why);
          }
        });
  }

  void refuseBoth(String one, String other) {
    if (left.containsKey(one) && left.containsKey(other)) {
      throw new IllegalArgumentException("set " + one + " or " + other + ", not both");
    }
  }

  /** Takes the settings that every kind of client has. */
  public void applyTo(ClientBuilder<?> builder) {
    string("bootstrap.servers").ifPresent(builder::servers);
    flag("servers.only").ifPresent(builder::serversOnly);
    string("client.id").ifPresent(builder::clientId);
    millis("request.timeout.ms").ifPresent(builder::requestTimeout);
    if (flag("tracing").orElse(false)) {
      builder.tracing(GlobalOpenTelemetry.get());
    }
    new SecurityProperties(this, builder).apply();
  }

  /** Takes a setting as text. */
  public Optional<String> string(String name) {
    return Optional.ofNullable(left.remove(name)).map(KafkaProperties::text);
  }

  private static String text(@Nullable Object value) {
    if (value instanceof Collection<?> items) {
      return items.stream().map(KafkaProperties::text).collect(Collectors.joining(","));
    }
    return value instanceof Class<?> type ? type.getName() : SavedText.trim(String.valueOf(value));
  }

  /** Takes a whole number from least to most. */
  public Optional<Long> number(String name, long least, long most) {
    return string(name)
        .map(
            text -> {
              try {
                long n = Long.parseLong(text);
                if (least <= n && n <= most) {
                  return n;
                }
              } catch (NumberFormatException e) {
                // The message below says what is wanted.
              }
              throw invalid(name, text, "a whole number from " + least + " to " + most);
            });
  }

  /** Takes a number of milliseconds. */
  public Optional<Duration> millis(String name) {
    return number(name, 0, Long.MAX_VALUE).map(Duration::ofMillis);
  }

  /** Takes true or false. */
  public Optional<Boolean> flag(String name) {
    return choice(name, Map.of("true", true, "false", false));
  }

  /** Takes one of some words, in any case, and returns what it stands for. */
  public <T> Optional<T> choice(String name, Map<String, T> words) {
    return string(name)
        .map(
            text -> {
              T meaning = words.get(text.toLowerCase(Locale.ROOT));
              if (meaning == null) {
                throw invalid(name, text, String.join(" or ", new TreeSet<>(words.keySet())));
              }
              return meaning;
            });
  }

  /** Takes a serializer's class. The caller vouches for its type, as with Kafka's. */
  @SuppressWarnings("unchecked")
  public <T> Optional<Serializer<T>> serializer(String name) {
    return codec(name, Serializer.class, Serializer.string(), Serializer.bytes())
        .map(codec -> (Serializer<T>) codec);
  }

  /** Takes a deserializer's class. The caller vouches for its type, as with Kafka's. */
  @SuppressWarnings("unchecked")
  public <T> Optional<Deserializer<T>> deserializer(String name) {
    return codec(name, Deserializer.class, Deserializer.string(), Deserializer.bytes())
        .map(codec -> (Deserializer<T>) codec);
  }

  /** Kafka's own classes are known by name alone, so they need not be on the class path. */
  private Optional<Object> codec(String name, Class<?> kind, Object string, Object bytes) {
    String suffix = kind.getSimpleName();
    var known =
        Map.of(
            KAFKA_CLASSES + "String" + suffix, string, KAFKA_CLASSES + "ByteArray" + suffix, bytes);
    return string(name)
        .map(
            className -> {
              try {
                return known.containsKey(className) ? known.get(className) : make(className, kind);
              } catch (ReflectiveOperationException | ClassCastException e) {
                String wanted =
                    "Kafka's String%s or ByteArray%1$s, or a public class with a constructor of no"
                        + " arguments that implements %s";
                var refusal = invalid(name, className, wanted.formatted(suffix, kind.getName()));
                refusal.initCause(e);
                throw refusal;
              }
            });
  }

  private static Object make(String className, Class<?> kind) throws ReflectiveOperationException {
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    return Class.forName(className, false, loader).asSubclass(kind).getConstructor().newInstance();
  }

  private static IllegalArgumentException invalid(String name, String text, String wanted) {
    return new IllegalArgumentException("%s is \"%s\"; use %s".formatted(name, text, wanted));
  }

  /**
   * Warns of the settings that nobody took. Their values may be secrets, and are not shown. It
   * fails if transactional.id is among them.
   */
  public void finish() {
    refuse(
        "transactional.id",
        "this client has no transactions; use TransactionalProducer, or Listener's startExactlyOnce");
    for (String name : left.keySet()) {
      LOG.warn("the setting {} is not known, and has no effect", name.replaceAll("\\p{Cc}", "?"));
    }
  }
}
