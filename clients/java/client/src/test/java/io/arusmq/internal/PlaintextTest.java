package io.arusmq.internal;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.arusmq.ClientBuilder;
import java.util.List;
import java.util.Properties;
import org.junit.jupiter.api.Test;

/** Connections are set up but never used, so none of these addresses is dialled. */
class PlaintextTest {
  private static final class Builder extends ClientBuilder<Builder> {
    @Override
    protected Builder self() {
      return this;
    }

    void build() {
      brokers().close();
    }
  }

  private static Builder withToken(String servers) {
    return new Builder().servers(servers).token("sesame");
  }

  private static void assertRefused(Builder builder) {
    String message =
        String.valueOf(assertThrows(IllegalArgumentException.class, builder::build).getMessage());
    assertTrue(message.contains("in the clear") && message.contains("allowPlaintextTokens"));
  }

  @Test
  void aTokenGoesInTheClearOnlyToLoopback() {
    assertDoesNotThrow(withToken("127.0.0.1:1,127.1.2.3:1,LocalHost:1,[::1]:1")::build);
    assertRefused(withToken("127.0.0.999:1"));
    assertRefused(withToken("127.0.0.1:1,127.0.0.1.example:1"));
    for (String remote : List.of("broker.example:1", "192.0.2.1:1", "[2001:db8::1]:1")) {
      assertRefused(withToken(remote));
      assertDoesNotThrow(withToken(remote).allowPlaintextTokens(true)::build);
      assertDoesNotThrow(withToken(remote).tls()::build);
      assertDoesNotThrow(new Builder().servers(remote)::build);
    }
  }

  @Test
  void aPropertyAllowsItToo() {
    Properties properties = new Properties();
    // Properties.load makes these three characters of a byte-order mark.
    properties.put("\u00ef\u00bb\u00bfbootstrap.servers", "broker.example:1\u00a0");
    properties.put("token", "sesame");
    Builder builder = new Builder();
    new KafkaProperties(properties).applyTo(builder);
    assertRefused(builder);

    properties.put("allow.plaintext.tokens", "true");
    new KafkaProperties(properties).applyTo(builder);
    assertDoesNotThrow(builder::build);
  }
}
