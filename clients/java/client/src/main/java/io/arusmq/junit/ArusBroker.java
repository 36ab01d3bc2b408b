package io.arusmq.junit;

import static java.util.Objects.requireNonNullElse;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.arusmq.admin.Admin;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.extension.AfterAllCallback;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeAllCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * Runs the real {@code arus} binary for a test, on a free loopback port and a temporary folder.
 *
 * <pre>{@code
 * @RegisterExtension final ArusBroker broker = new ArusBroker();
 * }</pre>
 *
 * <p>In an instance field each test gets a new broker; in a static one the class shares it. The
 * binary is the one that the system property {@code arus.binary} or the variable {@code
 * ARUS_BINARY} names, or else {@code arus} on the {@code PATH}. Without one the test fails.
 */
public final class ArusBroker
    implements BeforeAllCallback, AfterAllCallback, BeforeEachCallback, AfterEachCallback {
  private static final Pattern ANNOUNCEMENT = Pattern.compile("\"address\": ?\"([^\"]+)\"");
  private static final long TIMEOUT_SECONDS = 60;

  private final List<String> flags;
  private final Thread exitHook = new Thread(this::kill);
  private int users; // the classes and tests that have begun and not ended
  private @Nullable Run run;
  private volatile @Nullable Process process;

  /** What stays the same when the broker restarts. */
  private record Run(Path folder, String address, Admin admin) {}

  /** Makes a broker with these flags for {@code arus serve}, such as --auto-create-topics. */
  public ArusBroker(String... flags) {
    this.flags = List.of(flags);
  }

  /** Returns the address that the broker listens on, as {@code host:port}. */
  public String address() {
    return run().address();
  }

  /** Returns new properties whose {@code bootstrap.servers} is the broker. */
  public Properties properties() {
    Properties properties = new Properties();
    properties.setProperty("bootstrap.servers", address());
    return properties;
  }

  /** Returns an admin client, which is closed with the broker. */
  public Admin admin() {
    return run().admin();
  }

  /** Shuts the broker down in good order, and keeps its data. */
  public void stop() {
    end(false);
  }

  /** Ends the broker as a crash would, and keeps its data. */
  public void kill() {
    end(true);
  }

  /** Starts a broker that was stopped or killed again, on the same address and data. */
  public synchronized void start() {
    if (process != null) {
      throw new IllegalStateException("the broker is running already");
    }
    launch(run().folder(), run().address());
  }

  @Override
  public void beforeAll(ExtensionContext context) throws IOException {
    acquire();
  }

  @Override
  public void beforeEach(ExtensionContext context) throws IOException {
    acquire();
  }

  @Override
  public void afterEach(ExtensionContext context) throws IOException {
    release();
  }

  @Override
  public void afterAll(ExtensionContext context) throws IOException {
    release();
  }

  private synchronized Run run() {
    if (run == null) {
      throw new IllegalStateException(
          "the broker runs only during tests; put it in a field with @RegisterExtension");
    }
    return run;
  }

  private synchronized void acquire() throws IOException {
    if (users++ > 0) {
      return;
    }
    Path folder = Files.createTempDirectory("arus-");
    Runtime.getRuntime().addShutdownHook(exitHook);
    try {
      String address = launch(folder, "127.0.0.1:0");
      run = new Run(folder, address, Admin.builder().servers(address).build());
    } finally {
      if (run == null) {
        delete(folder);
      }
    }
  }

  private synchronized void release() throws IOException {
    if (users == 0 || --users > 0) {
      return;
    }
    kill();
    Runtime.getRuntime().removeShutdownHook(exitHook);
    if (run != null) {
      run.admin().close();
      delete(run.folder());
      run = null;
    }
  }

  private static void delete(Path folder) throws IOException {
    try (Stream<Path> files = Files.walk(folder)) {
      for (Path file : files.sorted(Comparator.reverseOrder()).toList()) {
        file.toFile().setWritable(true); // Sealed segments are read-only.
        Files.delete(file);
      }
    }
  }

  /** Starts the binary, and returns its address once it listens. */
  private String launch(Path folder, String listen) {
    String binary =
        System.getProperty("arus.binary", requireNonNullElse(System.getenv("ARUS_BINARY"), "arus"));
    List<String> command = new ArrayList<>(List.of(binary, "serve", "--output", "json"));
    command.addAll(List.of("--data-dir", folder.resolve("data").toString(), "--listen", listen));
    command.addAll(List.of("--disk-reserve", "1MiB", "--log-level", "warn"));
    command.addAll(flags);
    Path log = folder.resolve("log");
    ProcessBuilder builder = new ProcessBuilder(command).redirectError(log.toFile());
    builder.environment().keySet().removeIf(name -> name.startsWith("ARUS_"));
    try {
      Process started = builder.start();
      process = started;
      // Ending the process ends the wait for its first line.
      var announced = new CompletableFuture<Boolean>().orTimeout(TIMEOUT_SECONDS, SECONDS);
      var unused = announced.exceptionally(late -> started.destroyForcibly().isAlive());
      Matcher line = ANNOUNCEMENT.matcher(requireNonNullElse(started.inputReader().readLine(), ""));
      announced.complete(true);
      if (line.find()) {
        return line.group(1);
      }
      kill();
      throw new IllegalStateException("the broker did not start: " + Files.readString(log));
    } catch (IOException e) {
      throw new UncheckedIOException(
          "cannot run %s; build it with `go install ./cmd/arus`, and put it on the PATH or in ARUS_BINARY"
              .formatted(binary),
          e);
    }
  }

  private void end(boolean forcibly) {
    Process running = process;
    if (running == null) {
      return;
    }
    if (forcibly) {
      running.destroyForcibly();
    } else {
      running.destroy();
    }
    running.onExit().orTimeout(TIMEOUT_SECONDS, SECONDS).join();
    process = null;
  }
}
