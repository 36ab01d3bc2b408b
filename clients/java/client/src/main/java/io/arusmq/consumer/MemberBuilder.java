package io.arusmq.consumer;

import static java.util.Objects.requireNonNull;

import io.arusmq.ClientBuilder;
import io.arusmq.Position;
import io.arusmq.internal.KafkaProperties;
import io.arusmq.v1.Join;
import java.time.Duration;
import java.util.Map;

/**
 * The settings of a group's member, which a {@link Listener} and a {@link Consumer} share.
 *
 * @param <B> the builder's own type
 */
public abstract class MemberBuilder<B extends MemberBuilder<B>> extends ClientBuilder<B> {
  private final Join.Builder join = Join.newBuilder().setHeartbeats(true).setReleases(true);
  java.util.function.Consumer<Gap> onGap = Session::logGap;

  MemberBuilder() {}

  /** Sets the group, which is required. Its first member creates it. */
  public final B group(String name) {
    join.setGroup(name);
    return self();
  }

  /** Sets where the group starts in topics that are new to it. The default is the earliest. */
  public final B from(Position start) {
    join.setStart(start.toProto());
    return self();
  }

  /**
   * Sets the member's id, so that a process that dies and is back within the session timeout keeps
   * its partitions. By default the broker makes one up.
   */
  public final B memberId(String id) {
    join.setMemberId(id);
    return self();
  }

  /**
   * Sets how long its partitions or records wait for a silent member: 100 ms to an hour, 10 s by
   * default.
   */
  public final B sessionTimeout(Duration timeout) {
    join.setSessionTimeout(positive("session", timeout));
    return self();
  }

  /**
   * Sets how long the member may hold unpaused records and commit none, or take to hand a partition
   * back: 100 ms to a day, 5 minutes by default. In a queue group it is the lease on each record,
   * which a listener extends for as long as the handler runs.
   */
  public final B progressTimeout(Duration timeout) {
    join.setProgressTimeout(positive("progress", timeout));
    return self();
  }

  /** Refuses a timeout of zero, which the broker would take for its default. */
  private static com.google.protobuf.Duration positive(String name, Duration timeout) {
    if (timeout.isZero()) {
      throw new IllegalArgumentException("the " + name + " timeout is 0; use 100 ms or more");
    }
    return Commands.duration(timeout);
  }

  /** Sets the callback for records that were removed before they were read. The default logs. */
  public final B onGap(java.util.function.Consumer<Gap> callback) {
    onGap = requireNonNull(callback);
    return self();
  }

  /** Takes the settings that every member has. */
  final void take(KafkaProperties settings) {
    settings.applyTo(this);
    settings.string("group.id").ifPresent(this::group);
    settings.string("group.instance.id").ifPresent(this::memberId);
    settings.millis("session.timeout.ms").ifPresent(this::sessionTimeout);
    settings.millis("max.poll.interval.ms").ifPresent(this::progressTimeout);
    var starts = Map.of("earliest", Position.earliest(), "latest", Position.latest());
    settings.choice("auto.offset.reset", starts).ifPresent(this::from);
    // This is accepted and ignored: only committed records are ever read.
    settings.choice("isolation.level", Map.of("read_committed", true, "read_uncommitted", true));
  }

  /** Returns the join, which lacks its topics and all that depends on the mode. */
  final Join join() {
    if (join.getGroup().isEmpty()) {
      throw new IllegalStateException("no group is set; set group.id, or use a Reader");
    }
    return join.build();
  }
}
