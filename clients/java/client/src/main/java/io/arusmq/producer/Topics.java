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

/**
 * Partitions records into their topics' queues, and repartitions them if a topic changes. Callers
 * hold the lock.
 */
final class Topics implements Dispatcher.TopicEvents {
  final Dispatcher dispatcher;

  private final ProducerLock lock;
  private final Buffer buffer;
  private final Brokers brokers;
  private final long deliveryNanos;
  private final Map<String, TopicState> byName = new HashMap<>();
  private final Map<String, CompletableFuture<Topic>> lookups = new HashMap<>(); // under way
  private long lastBatch;

  Topics(
      ProducerLock lock,
      Buffer buffer,
      Brokers brokers,
      Senders senders,
      Duration deliveryTimeout) {
    this.lock = lock;
    this.buffer = buffer;
    this.brokers = brokers;
    this.deliveryNanos = deliveryTimeout.toNanos();
    this.dispatcher =
        new Dispatcher(lock, buffer, brokers.directory(), senders, deliveryTimeout, this);
  }

  @Nullable TopicState known(String name) {
    return byName.get(name);
  }

  /** Returns the number of the newest batch. */
  long lastBatch() {
    return lastBatch;
  }

  /**
   * Looks a topic up, with one call for all waiting senders. The answer is cached even if they have
   * given up, so that a send that may not block can succeed on a later try.
   */
  CompletableFuture<Topic> lookUp(String name) {
    CompletableFuture<Topic> underWay = lookups.get(name);
    if (underWay != null) {
      return underWay;
    }
    var lookup = new CompletableFuture<Topic>();
    lookups.put(name, lookup);
    new MetadataCall(
            lock,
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
      state = new TopicState(name, topic, reply.getFeaturesList().contains("cuts"));
      byName.put(name, state);
    }
    state.update(topic.getConfig());
    state.canExpire = reply.getFeaturesList().contains(TimeToLive.FEATURE);
    state.hint(reply.getLeadersList());
    state.canClose = reply.getFeaturesList().contains(ClosedIds.FEATURE);
    state.canSchedule = reply.getFeaturesList().contains(Schedule.FEATURE);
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
    PartitionQueue queue;
    if (partition != null) {
      queue = topic.queues.get(partition);
    } else if (record.key != null) {
      queue = topic.queueOf(record.key);
    } else {
      queue = keylessQueue(topic, size);
    }
    if (!queue.fits(size)) {
      dispatcher.openBatch(queue, ++lastBatch, System.nanoTime() + deliveryNanos, size);
    }
    dispatcher.append(queue, record, partition != null && record.key != null, future);
  }

  private PartitionQueue keylessQueue(TopicState topic, int size) {
    PartitionQueue current = topic.queues.get(topic.keyless);
    if (current.fits(size)) {
      return current;
    }
    dispatcher.seal(current);
    topic.keyless = (topic.keyless + 1) % topic.count;
    return topic.queues.get(topic.keyless);
  }

  /** Stops the topic's queues until its settings have been fetched again. */
  @Override
  public void changed(TopicState topic) {
    if (!topic.stale) {
      topic.stale = true;
      refresh(topic);
    }
  }

  /**
   * Fetches a topic's settings. It waits first, in case the last refresh came from a broker that
   * had not heard of the change.
   */
  private void refresh(TopicState topic) {
    new MetadataCall(
            lock,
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
      repartitionIfReady(topic);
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
    topic.queues.forEach(queue -> dispatcher.abandon(queue, why));
  }

  /**
   * Repartitions a stale topic's records, once its new settings are known and none of those records
   * is in flight or may be stored.
   */
  @Override
  public void repartitionIfReady(TopicState topic) {
    TopicConfig fresh = topic.fresh;
    if (fresh == null || topic.queues.stream().anyMatch(l -> l.inFlight > 0 || l.inDoubt())) {
      return;
    }
    Queue<ProducerBatch> old = new ArrayDeque<>();
    for (PartitionQueue queue : topic.queues) {
      old.addAll(queue.batches);
      dispatcher.empty(queue);
    }
    topic.update(fresh);
    if (fresh.getPartitions() > topic.count) {
      topic.count = fresh.getPartitions();
      topic.pause.reset();
    }
    topic.stale = false;
    topic.fresh = null;
    // A flush that waited for any of the old batches must wait for all the new ones.
    long oldest = old.stream().mapToLong(batch -> batch.number).min().orElse(lastBatch);
    while (!old.isEmpty()) {
      ProducerBatch batch = old.remove();
      repartition(batch, oldest);
      if (batch.removed.isEmpty()) {
        buffer.release(batch);
      } else {
        batch.replaced = true;
        buffer.finish(batch);
      }
    }
  }

  /** Lets the stale topics go on, after their batches in flight were abandoned. */
  void repartitionAllIfReady() {
    byName.values().forEach(this::repartitionIfReady);
  }

  /** Copies a batch's records into new batches, which take the given number. */
  private void repartition(ProducerBatch old, long number) {
    TopicState topic = old.queue.topic;
    int i = -1;
    for (var encoded : parse(old).getRecordsList()) {
      i = old.removed.nextClearBit(i + 1);
      RawRecord record = RawRecord.of(encoded);
      boolean pinned = old.pinned.get(i);
      PartitionQueue queue = record.key == null || pinned ? old.queue : topic.queueOf(record.key);
      // A record over a lowered limit gets a batch of its own, so that only it is refused, and in
      // order.
      boolean alone = record.size > topic.maxRecordBytes;
      // If the topic has become compacted, the records with no key are batched apart likewise.
      boolean apart =
          topic.compacted && queue.open != null && queue.open.hasKeyless != (record.key == null);
      if (alone || apart || !queue.fits(record.encodedSize())) {
        dispatcher.openBatch(queue, number, old.deadline, record.encodedSize());
      }
      dispatcher.append(queue, record, pinned, old.futures.get(i));
      if (alone) {
        queue.seal();
      }
    }
  }

  private static Batch parse(ProducerBatch batch) {
    try {
      return Batch.parseFrom(UnsafeByteOperations.unsafeWrap(batch.bytes, 0, batch.size));
    } catch (InvalidProtocolBufferException e) {
      throw new IllegalStateException("the producer cannot read a batch that it wrote", e);
    }
  }
}
