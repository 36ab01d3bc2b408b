package io.arusmq.consumer;

import com.google.protobuf.ByteString;
import io.arusmq.Position;
import io.arusmq.TopicPartition;
import io.arusmq.v1.Command;
import io.arusmq.v1.Credit;
import io.arusmq.v1.Fail;
import io.arusmq.v1.Heartbeat;
import io.arusmq.v1.Leave;
import io.arusmq.v1.Offsets;
import io.arusmq.v1.Pause;
import io.arusmq.v1.Prefetch;
import io.arusmq.v1.Release;
import io.arusmq.v1.Resume;
import io.arusmq.v1.Seek;
import java.time.Duration;

/** Builds what a client tells its session. */
final class Commands {
  private static final int MAX_ERROR_CHARS = 1024;

  private Commands() {}

  static Command.Builder heartbeat() {
    return Command.newBuilder().setHeartbeat(Heartbeat.getDefaultInstance());
  }

  static Command.Builder leave() {
    return Command.newBuilder().setLeave(Leave.getDefaultInstance());
  }

  static Command.Builder credit(long epoch, long bytes) {
    return Command.newBuilder().setCredit(Credit.newBuilder().setEpoch(epoch).setBytes(bytes));
  }

  static Command.Builder prefetch(int count) {
    return Command.newBuilder().setPrefetch(Prefetch.newBuilder().setCount(count));
  }

  static Command.Builder release(Offsets records) {
    var release = Release.newBuilder().setEpoch(records.getEpoch());
    return Command.newBuilder().setRelease(release.addAllOffsets(records.getOffsetsList()));
  }

  static Command.Builder pause(TopicPartition p) {
    return Command.newBuilder()
        .setPause(Pause.newBuilder().setTopic(p.topic()).setPartition(p.partition()));
  }

  static Command.Builder resume(TopicPartition p) {
    return Command.newBuilder()
        .setResume(Resume.newBuilder().setTopic(p.topic()).setPartition(p.partition()));
  }

  static Command.Builder seek(TopicPartition p, Position to) {
    var seek = Seek.newBuilder().setTopic(p.topic()).setPartition(p.partition());
    return Command.newBuilder().setSeek(seek.setTo(to.toProto()));
  }

  static Fail fail(ConsumerRecord<?, ?> record, Throwable why) {
    String text = why.toString();
    text = text.substring(0, Math.min(text.length(), MAX_ERROR_CHARS));
    var fail =
        Fail.newBuilder()
            .setEpoch(record.epochId())
            .setOffset(record.cursor())
            .setErrorBytes(ByteString.copyFromUtf8(text)) // This replaces half a surrogate pair.
            .setReject(why instanceof RejectException);
    if (why instanceof RetryAfterException retry) {
      fail.setDelay(duration(retry.delay()));
    }
    return fail.build();
  }

  static Duration duration(com.google.protobuf.Duration d) {
    return Duration.ofSeconds(d.getSeconds(), d.getNanos());
  }

  static com.google.protobuf.Duration duration(Duration d) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(d.getSeconds())
        .setNanos(d.getNano())
        .build();
  }
}
