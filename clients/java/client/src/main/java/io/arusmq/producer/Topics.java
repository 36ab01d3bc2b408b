package io.arusmq.producer;

import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.UnsafeByteOperations;
import io.arusmq.ArusException;
import io.arusmq.Reason;
import io.arusmq.internal.Brokers;
import io.arusmq.v1.Batch;
import io.arusmq.v1.MetadataResponse;
import io.arusmq.v1.Topic;
import io.arusmq.v1.TopicConfig;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/** Places records in their topics' lanes, and again if a topic changes. Callers hold the guard. */
final class Topics implements Dispatcher.TopicEvents {
  final Dispatcher dispatcher;

  private final Guard guard;
  private final Buffer buffer;
  private final Brokers brokers;
  private final long deliveryNanos;
  private final Map<String, TopicState> byName = new HashMap<>();
  private final Map<String, CompletableFuture<Topic>> lookups = new HashMap<>(); // under way
  private long lastBatch;

  Topics(Guard guard, Buffer buffer, Brokers brokers, Senders senders, Duration deliveryTimeout) {
    this.guard = guard;
    this.buffer = buffer;
    this.brokers = brokers;
    this.deliveryNanos = deliveryTimeout.toNanos();
    this.dispatcher =
        new Dispatcher(guard, buffer, brokers.directory(), senders, deliveryTimeout, this);
  }

  @Nullable TopicState known(String name) {
    return byName.get(name);
  }

  /** Returns the number of the newest batch. */
  long lastBatch() {
    return lastBatch;
  }

  /**
   * Asks a broker about a topic, once for all who wait. The answer is remembered even if they have
   * given up, so a send that may not block at all succeeds later.
   */
  CompletableFuture<Topic> lookUp(String name) {
    CompletableFuture<Topic> underWay = lookups.get(name);
    if (underWay != null) {
      return underWay;
    }
    var lookup = new CompletableFuture<Topic>();
    lookups.put(name, lookup);
    new MetadataCall(
            guard,
            reply -> {
              lookups.remove(name);
              remember(name, reply);
              lookup.complete(reply.getTopic());
            },
            failure -> {
              lookups.remove(name);
              lookup.completeExceptionally(failure);
            })
        .startLater(brokers, name, true, Duration.ZERO);
    return lookup;
  }

  /** Fails the lookups that are under way, whose calls may now never start. */
  void cancelLookups(ArusException why) {
    lookups.values().forEach(lookup -> lookup.completeExceptionally(why));
  }

  private void remember(String name, MetadataResponse reply) {
    Topic topic = reply.getTopic();
    TopicState state = byName.get(name);
    if (state == null || !state.id.equals(topic.getId())) {
      state = new TopicState(name, topic);
      byName.put(name, state);
    }
    state.learn(topic.getConfig());
    state.hint(reply.getLeadersList());
    state.canClose = reply.getFeaturesList().contains(ClosedIds.FEATURE);
  }

  /** Takes the producer ids that a closing producer is done with. */
  ClosedIds takeIds() {
    return ClosedIds.takeFrom(byName.values());
  }

  /** Puts a record that the topic allows into its partition's open batch. */
  void add(
      TopicState topic,
      @Nullable Integer partition,
      RawRecord record,
      CompletableFuture<Receipt> future) {
    int size = record.encodedSize();
    Lane lane;
    if (partition != null) {
      lane = topic.lanes.get(partition);
    } else if (record.key != null) {
      lane = topic.laneOf(record.key);
    } else {
      lane = keylessLane(topic, size);
    }
    if (!lane.fits(size)) {
      dispatcher.openBatch(lane, ++lastBatch, System.nanoTime() + deliveryNanos, size);
    }
    dispatcher.append(lane, record, partition != null && record.key != null, future);
  }

  private Lane keylessLane(TopicState topic, int size) {
    Lane current = topic.lanes.get(topic.keyless);
    if (current.fits(size)) {
      return current;
    }
    dispatcher.seal(current);
    topic.keyless = (topic.keyless + 1) % topic.count;
    return topic.lanes.get(topic.keyless);
  }

  /** Stops the topic's lanes until its settings have been fetched again. */
  @Override
  public void changed(TopicState topic) {
    if (!topic.stale) {
      topic.stale = true;
      refresh(topic);
    }
  }

  /** It waits first, in case the last refresh came from a broker that had not heard the news. */
  private void refresh(TopicState topic) {
    new MetadataCall(
            guard,
            fresh -> refreshed(topic, fresh.getTopic()),
            failure -> {
              if (failure.retryable()) {
                refresh(topic);
              } else {
                gone(topic, failure);
              }
            })
        .startLater(brokers, topic.name, false, topic.pause.next());
  }

  private void refreshed(TopicState topic, Topic fresh) {
    if (fresh.getId().equals(topic.id)) {
      topic.fresh = fresh.getConfig();
      settling(topic);
      return;
    }
    String message =
        "the topic \"%s\" was deleted and made again; send the records again if they belong in the new one"
            .formatted(topic.name);
    gone(topic, new ArusException(Reason.TOPIC_NOT_FOUND, message));
  }

  /** Fails all the topic's records. The next send looks its name up again. */
  @Override
  public void gone(TopicState topic, ArusException why) {
    byName.remove(topic.name, topic);
    topic.lanes.forEach(lane -> dispatcher.abandon(lane, why));
  }

  /**
   * Places a stale topic's records again, once its settings are known and none of those records can
   * be stored already.
   */
  @Override
  public void settling(TopicState topic) {
    TopicConfig fresh = topic.fresh;
    if (fresh == null || topic.lanes.stream().anyMatch(l -> l.inFlight > 0 || l.inDoubt())) {
      return;
    }
    Queue<Outgoing> old = new ArrayDeque<>();
    for (Lane lane : topic.lanes) {
      old.addAll(lane.batches);
      dispatcher.empty(lane);
    }
    topic.learn(fresh);
    if (fresh.getPartitions() > topic.count) {
      topic.count = fresh.getPartitions();
      topic.pause.reset();
    }
    topic.stale = false;
    topic.fresh = null;
    // A flush that waited for any of the old batches must wait for all the new ones.
    long oldest = old.stream().mapToLong(batch -> batch.number).min().orElse(lastBatch);
    while (!old.isEmpty()) {
      Outgoing batch = old.remove();
      replace(batch, oldest);
      if (batch.struck.isEmpty()) {
        buffer.release(batch);
      } else {
        batch.replaced = true;
        buffer.finish(batch);
      }
    }
  }

  /** Copies a batch's records into new batches, which take the given number. */
  private void replace(Outgoing old, long number) {
    TopicState topic = old.lane.topic;
    int i = -1;
    for (var encoded : parse(old).getRecordsList()) {
      i = old.struck.nextClearBit(i + 1);
      RawRecord record = RawRecord.of(encoded);
      boolean pinned = old.pinned.get(i);
      Lane lane = record.key == null || pinned ? old.lane : topic.laneOf(record.key);
      // A record over a lowered limit travels alone, and so is refused alone and in order.
      boolean alone = record.size > topic.maxRecordBytes;
      if (alone || !lane.fits(record.encodedSize())) {
        dispatcher.openBatch(lane, number, old.deadline, record.encodedSize());
      }
      dispatcher.append(lane, record, pinned, old.futures.get(i));
      if (alone) {
        lane.seal();
      }
    }
  }

  private static Batch parse(Outgoing batch) {
    try {
      return Batch.parseFrom(UnsafeByteOperations.unsafeWrap(batch.bytes, 0, batch.size));
    } catch (InvalidProtocolBufferException e) {
      throw new IllegalStateException("the producer cannot read a batch that it wrote", e);
    }
  }
}
