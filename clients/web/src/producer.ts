import { Backoff, childOf, onAbort, Waiters, within } from "./async.js";
import { CALL_TIMEOUT_MS, type Connection, unroutableIn } from "./connection.js";
import { abortError, ArusError, asArusError, fromWire, isTransient, withOutcome } from "./errors.js";
import { Partitioner, type Topic } from "./gen/arus/v1/topic_pb.js";
import { hasKey, PartitionQueue, type Pending } from "./partition-queue.js";
import { type Abortable, checkRange } from "./options.js";
import { partitionOf } from "./partitioner.js";
import { type OutgoingRecord, toWire } from "./record.js";
import { requireScheduling } from "./schedule.js";
import { requireExpiry } from "./ttl.js";

export interface ProducerOptions extends Abortable {
  topic: string;
  /** Bounds the records that are not confirmed yet: 32 MiB by default. One record may exceed it. */
  bufferBytes?: number;
  /** How long a record is retried: 2 minutes by default, 15 at most. Those behind it in its partition then fail too. */
  deliveryTimeoutMs?: number;
  /** A record that matches no binding of any group is not stored, and fails with UNROUTABLE. */
  mandatory?: boolean;
}

/** Where a record is stored. */
export interface Receipt {
  partition: number;
  offset: bigint;
}

/** How long a broker is sure to remember a producer, and so to detect a duplicate batch. */
const MAX_DELIVERY_TIMEOUT_MS = 15 * 60_000;
/** What a record, and each of its headers, costs beyond its bytes. */
const OVERHEAD_BYTES = 128;
/** @internal The slowest upload that a Publish is given time for. */
export const MIN_BYTES_PER_MS = 10;
/** How long the call that closes the producer's ids may go on after close has returned. */
const CLOSE_IDS_TIMEOUT_MS = 5000;
/** The most producer ids that one request closes. */
const MAX_CLOSED_IDS = 4096;

/** A topic, and what its broker can do. */
interface Described {
  topic: Topic;
  features: string[];
}

/** One batch's attempts. */
interface BatchAttempts {
  batch: Pending[];
  /** An attempt ended with no answer, so the batch may be stored. */
  inDoubt: boolean;
  lastError?: ArusError;
}

/**
 * Stores records in one topic. It sends at once when a partition is idle, and batches what
 * arrives meanwhile. Its retries never store a record twice or out of order.
 */
export class Producer {
  readonly #connection: Connection;
  readonly #topic: Topic;
  readonly #bufferBytes: number;
  readonly #deliveryTimeoutMs: number;
  readonly #features: readonly string[];
  readonly #mandatory: boolean;
  readonly #canCloseIds: boolean;
  /** A refusal of the partition count covers every copy of the batch. */
  readonly #hasCuts: boolean;
  readonly #life: AbortController;
  readonly #changed = new Waiters();

  readonly #queues: PartitionQueue[] = [];
  /** The partition that takes records with no key, until it sends a batch. */
  #keyless = 0;
  /** The topic is or was compacted, so the broker may refuse any batch that has a record with no key. */
  #needsKeys: boolean;
  /** The topic's settings have changed. No new batch starts until the records are repartitioned. */
  #stale = false;
  /** Every record that is not settled, in the order sent. */
  readonly #pending = new Set<Pending>();
  #buffered = 0;
  #refusal: ArusError | undefined;

  /** @internal */
  static async open(connection: Connection, options: ProducerOptions): Promise<Producer> {
    const { topic, signal } = options;
    if (!topic) throw new ArusError("INVALID_REQUEST", "a producer needs a topic");
    return new Producer(connection, options, await connection.open(signal, () => lookUp(connection, topic, true, signal)));
  }

  private constructor(connection: Connection, options: ProducerOptions, { topic, features }: Described) {
    this.#connection = connection;
    this.#topic = topic;
    this.#bufferBytes = checkRange("bufferBytes", options.bufferBytes ?? 32 << 20);
    this.#deliveryTimeoutMs = checkRange("deliveryTimeoutMs", options.deliveryTimeoutMs ?? 120_000, 1, MAX_DELIVERY_TIMEOUT_MS);
    this.#features = features;
    this.#mandatory = Boolean(options.mandatory);
    this.#canCloseIds = features.includes("close-producers");
    this.#hasCuts = features.includes("cuts");
    this.#needsKeys = topic.config?.compact ?? false;
    this.#addQueues();
    this.#keyless = Math.floor(Math.random() * this.#queues.length); // Random, since many pages send only one record each.
    this.#life = childOf(options.signal);
    onAbort(this.#life.signal, (error) => {
      this.#refuse(error);
      this.#failWaiting(this.#queues, error);
    });
  }

  /**
   * Copies a record into the buffer, and resolves once it is durable. Records of one key are
   * stored in the order of the calls, which need not wait for one another.
   *
   * It rejects with BUFFER_FULL if there is no room: see {@link ready}. The signal withdraws a
   * record that is still waiting; one that has left rejects with outcomeUnknown.
   */
  send(record: OutgoingRecord, { signal }: Abortable = {}): Promise<Receipt> {
    return new Promise((resolve, reject) => {
      if (signal?.aborted) throw abortError(signal);
      if (this.#refusal) throw this.#refusal;
      if (this.#buffered >= this.#bufferBytes) {
        const message = `the producer's buffer of ${this.#bufferBytes} bytes is full; await producer.ready() before sending`;
        throw new ArusError("BUFFER_FULL", message, { retryable: true });
      }
      const { wire, size } = toWire(record);
      requireExpiry(wire, this.#features);
      requireScheduling(wire, this.#features);
      const pending: Pending = {
        wire,
        size,
        cost: size + OVERHEAD_BYTES * (1 + wire.headers.length),
        deadline: performance.now() + this.#deliveryTimeoutMs,
        settle: (result) => {
          if (!this.#pending.delete(pending)) return;
          unlink();
          if (result instanceof ArusError) reject(result);
          else resolve(result);
          this.#buffered -= pending.cost;
          this.#changed.wake();
        },
      };
      const unlink = onAbort(signal, (error) => {
        if (pending.queue?.records.delete(pending)) pending.settle(error);
        else reject(withOutcome(error, true)); // It counts against the buffer until its batch ends.
      });
      this.#pending.add(pending);
      this.#buffered += pending.cost;
      this.#enqueue(pending);
    });
  }

  /** Waits until the buffer has room for a record. */
  async ready({ signal }: Abortable = {}): Promise<void> {
    await this.#changed.until(() => this.#refusal !== undefined || this.#buffered < this.#bufferBytes, signal);
    if (this.#refusal) throw this.#refusal;
  }

  /** Waits until every record sent so far is stored or has failed. Each one's own promise says which. */
  flush({ signal }: Abortable = {}): Promise<void> {
    const records = [...this.#pending];
    let settled = 0;
    return this.#changed.until(() => {
      for (let next; (next = records[settled]) && !this.#pending.has(next); ) settled++;
      return settled === records.length;
    }, signal);
  }

  /** Refuses new records and flushes. If the signal aborts first, the records that are left fail with CLOSED. */
  async close(options: Abortable = {}): Promise<void> {
    const closed = new ArusError("CLOSED", "the producer is closed");
    this.#refuse(closed);
    try {
      await this.flush(options);
      if (this.#canCloseIds && !this.#life.signal.aborted) void this.#closeIds();
    } finally {
      this.#life.abort(closed);
    }
  }

  /** Tells the broker, once, that the producer's ids will send nothing more. */
  async #closeIds(): Promise<void> {
    const used = this.#queues.filter((queue) => queue.sequence > 0n).slice(0, MAX_CLOSED_IDS);
    if (used.length === 0) return;
    const { name: topic, id: topicId } = this.#topic;
    // It never sets allAnswered, since a browser may repeat a request without telling the page.
    const producers = used.map(({ partition, producerId }) => ({ topic, topicId, partition, producerId }));
    for (const queue of used) queue.renumber();
    try {
      await this.#connection.call(undefined, (rpc, call) => rpc.closeProducers({ producers }, call), CLOSE_IDS_TIMEOUT_MS);
    } catch {
      // The partitions forget the ids in time anyway.
    }
  }

  #refuse(why: ArusError): void {
    this.#refusal ??= why;
    this.#changed.wake();
  }

  #addQueues(): void {
    while (this.#queues.length < (this.#topic.config?.partitions ?? 1)) this.#queues.push(new PartitionQueue(this.#queues.length));
  }

  #enqueue(record: Pending): void {
    const { key } = record.wire;
    const partitioner = this.#topic.config?.partitioner ?? Partitioner.MURMUR2;
    const queue = this.#queues[key ? partitionOf(partitioner, key, this.#queues.length) : this.#keyless]!;
    record.queue = queue;
    queue.records.add(record);
    if (!queue.running && !this.#stale) void this.#run(queue);
  }

  #failWaiting(queues: PartitionQueue[], why: ArusError): void {
    const error = withOutcome(why, false);
    for (const record of queues.flatMap((queue) => queue.clear())) record.settle(error);
  }

  /** Sends a partition's batches, one at a time, until none is left. */
  async #run(queue: PartitionQueue): Promise<void> {
    queue.running = true;
    await Promise.resolve(); // The records of one synchronous loop share a batch.
    for (;;) {
      const [oldest] = queue.records;
      if (!oldest || this.#stale) break;
      const sending: BatchAttempts = { batch: [], inDoubt: false };
      try {
        await this.#beforeDeadline(oldest, sending, (signal) => this.#deliver(queue, sending, signal));
      } catch (error) {
        this.#recover(queue, sending, asArusError(error));
      }
    }
    queue.running = false;
    this.#changed.wake();
  }

  #beforeDeadline<T>(oldest: Pending, attempts: { lastError?: ArusError }, task: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const late = () => {
      const cause = attempts.lastError;
      const why = cause?.message ?? `the broker at ${this.#connection.url} has not answered`;
      const message = `the topic "${this.#topic.name}" did not confirm a record in ${this.#deliveryTimeoutMs} ms: ${why}`;
      return new ArusError("DELIVERY_TIMEOUT", message, { retryable: true, cause });
    };
    return within(oldest.deadline - performance.now(), late, this.#life.signal, task);
  }

  /** Tries one batch, always under the same number, until it is stored or trying again cannot help. */
  async #deliver(queue: PartitionQueue, sending: BatchAttempts, signal: AbortSignal): Promise<void> {
    for (const pause = new Backoff(); ; ) {
      try {
        return await this.#connection.publishes.run(signal, () => this.#publish(queue, sending, signal));
      } catch (thrown) {
        const error = (sending.lastError = asArusError(thrown));
        if (signal.aborted) throw abortError(signal);
        if (error.reason === "UNROUTABLE") {
          failUnroutable(this.#topic, sending, error);
          if (sending.batch.length === 0) return;
          continue;
        }
        const forgotten = error.reason === "UNKNOWN_PRODUCER" || error.reason === "SEQUENCE_GAP";
        if (forgotten && !sending.inDoubt && queue.sequence > 0n) queue.renumber();
        else if (!error.retryable && !error.outcomeUnknown) throw error;
      }
      await pause.wait(signal);
    }
  }

  async #publish(queue: PartitionQueue, sending: BatchAttempts, signal: AbortSignal): Promise<void> {
    if (sending.batch.length === 0) {
      // The batch is formed only once it has a slot, so that it takes all the records that came meanwhile.
      if (this.#stale || queue.records.size === 0) return;
      sending.batch = queue.take(this.#topic.config?.maxRecordBytes ?? Infinity, this.#needsKeys);
      if (this.#keyless === queue.partition) this.#keyless = (this.#keyless + 1) % this.#queues.length;
    }
    if (sending.inDoubt && Date.now() - queue.lastTakenAt > MAX_DELIVERY_TIMEOUT_MS) {
      throw new ArusError("DELIVERY_TIMEOUT", "the page was suspended for so long that the broker might not know a repeat");
    }
    const { batch } = sending;
    const { partition, producerId, sequence } = queue;
    const request = {
      topic: this.#topic.name,
      topicId: this.#topic.id,
      partition,
      // A broker with no cuts might refuse the count while an earlier copy, on its way through another broker, can be stored.
      partitionCount: sending.inDoubt && !this.#hasCuts ? 0 : this.#queues.length,
      mandatory: this.#mandatory,
      batch: { producerId, sequence, records: batch.map((record) => record.wire) },
    };
    const uploadMs = Math.round(batch.reduce((sum, record) => sum + record.size, 0) / MIN_BYTES_PER_MS);
    try {
      const response = await this.#connection.call(signal, (rpc, call) => rpc.publish(request, call), CALL_TIMEOUT_MS + uploadMs);
      const result = response.outcomes[0]?.result;
      if (result?.case === "notStored") throw fromWire(result.value);
      if (result?.case !== "stored") throw withOutcome(new ArusError("INTERNAL", "the broker's answer has no offset"), true);
      queue.sequence++;
      batch.forEach((record, index) => record.settle({ partition, offset: result.value.baseOffset + BigInt(index) }));
    } catch (error) {
      sending.inDoubt ||= signal.aborted || asArusError(error).outcomeUnknown;
      throw error;
    }
  }

  /** Decides what a partition's queue does next, from the failure of its batch. */
  #recover(queue: PartitionQueue, { batch, inDoubt }: BatchAttempts, error: ArusError): void {
    queue.renumber();
    // If a batch of records with and without keys is refused as malformed, compaction was turned on after the producer opened.
    const nowNeedsKeys = error.reason === "BATCH_MALFORMED" && batch.some(hasKey) && !batch.every(hasKey);
    this.#needsKeys ||= nowNeedsKeys;
    const mustSplit = nowNeedsKeys || (error.reason === "RECORD_TOO_LARGE" && batch.length > 1);
    const outdated = error.reason === "STALE_PARTITION_COUNT" || (mustSplit && !inDoubt);
    if (outdated && !this.#life.signal.aborted) {
      for (const record of batch) queue.records.add(record); // Out of order, until #refresh repartitions them.
      if (!this.#stale) void this.#refresh();
      return;
    }
    for (const record of batch) record.settle(withOutcome(error, inDoubt));
    // Later records fail too: none may overtake a record that could still be stored, or that its sender will want to
    // send again.
    if (error.reason === "OUTCOME_UNKNOWN") this.#failWaiting([queue], behind(error));
    else if (error.reason === "TOKEN_EXPIRED" || error.reason === "UNAUTHENTICATED") this.#failWaiting(this.#queues, error);
    else if (inDoubt || error.reason === "DELIVERY_TIMEOUT") this.#failWaiting([queue], error);
  }

  /** Fetches the topic's new settings once no batch is in flight, and repartitions every record in the order sent. */
  async #refresh(): Promise<void> {
    this.#stale = true;
    await this.#changed.until(() => !this.#queues.some((queue) => queue.running), undefined);
    const [oldest] = this.#pending;
    const attempts: { lastError?: ArusError } = {};
    try {
      if (oldest) await this.#beforeDeadline(oldest, attempts, (signal) => this.#fetchSettings(attempts, signal));
    } catch (error) {
      this.#failWaiting(this.#queues, asArusError(error));
    }
    this.#stale = false;
    for (const queue of this.#queues) queue.clear();
    for (const record of this.#pending) this.#enqueue(record);
  }

  async #fetchSettings(attempts: { lastError?: ArusError }, signal: AbortSignal): Promise<void> {
    for (const pause = new Backoff(); ; ) {
      await pause.wait(signal); // First, in case the last answer came from a broker that had not heard of the change.
      try {
        const { topic: fresh } = await lookUp(this.#connection, this.#topic.name, false, signal);
        // If the topic was deleted and made again, the broker refuses the next batch because of its id.
        if (fresh.id === this.#topic.id) this.#topic.config = fresh.config;
        return this.#addQueues();
      } catch (error) {
        attempts.lastError = asArusError(error);
        if (!isTransient(attempts.lastError)) throw error;
      }
    }
  }
}

/** Fails the records that a refusal names, and leaves the rest to be sent again. The refusal used no sequence number. */
function failUnroutable(topic: Topic, sending: BatchAttempts, refusal: ArusError): void {
  if (sending.inDoubt) {
    // The bindings may have changed since an earlier copy, which could yet be stored whole.
    const message = "a batch got no answer, and its repeat was refused for an unroutable record";
    throw new ArusError("OUTCOME_UNKNOWN", message, { retryable: true, cause: refusal });
  }
  const indexes = unroutableIn(refusal);
  const rest = sending.batch.filter((_, index) => !indexes.has(index));
  if (rest.length === sending.batch.length) throw refusal;
  // The broker's own message gives an index in a batch, which means nothing to the sender.
  const message = `the record is mandatory, and matches no group's binding to the topic "${topic.name}"; arus group list shows the bindings`;
  const error = new ArusError("UNROUTABLE", message, { cause: refusal });
  for (const index of indexes) sending.batch[index]?.settle(error);
  sending.batch = rest;
}

function behind(cause: ArusError): ArusError {
  return new ArusError("EARLIER_BATCH_FAILED", `the record was not sent, since ${cause.message}`, { retryable: true, cause });
}

async function lookUp(connection: Connection, name: string, forProduce: boolean, signal: AbortSignal | undefined): Promise<Described> {
  const { topic, features } = await connection.call(signal, (rpc, call) => rpc.metadata({ topic: name, forProduce }, call));
  if (!topic) throw new ArusError("INTERNAL", `the broker did not describe the topic "${name}"`);
  return { topic, features };
}
