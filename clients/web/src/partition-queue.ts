import type { ArusError } from "./errors.js";
import type { Record as WireRecord } from "./gen/arus/v1/record_pb.js";

/**
 * The batch size, small enough for a slow link. Each record counts some overhead, so this also keeps a batch far below the broker's limit
 * on its number of records.
 */
const BATCH_BYTES = 512 << 10;
/** How long a partition may be idle and keep its producer id. It is much less than the time after which a broker may forget the id. */
const PRODUCER_ID_MAX_IDLE_MS = 5 * 60_000;

/** A record from send until its promise settles. */
export interface Pending {
  readonly wire: WireRecord;
  /** The record's size, as the topic's limit measures it. */
  readonly size: number;
  /** The bytes that it counts for in the buffer and in a batch. */
  readonly cost: number;
  /** When it runs out of time, by performance.now(). */
  readonly deadline: number;
  /** Where it waits, or is being sent from. */
  queue?: PartitionQueue;
  /** Only the first call counts. */
  readonly settle: (result: { partition: number; offset: bigint } | ArusError) => void;
}

export const hasKey = (record: Pending): boolean => record.wire.key !== undefined;

/** The records that wait for one partition, with the producer id and sequence that make its retries safe. */
export class PartitionQueue {
  /** Oldest first. A set, so that an aborted record can leave it. */
  readonly records = new Set<Pending>();
  running = false;
  producerId = 0n;
  sequence = 0n;
  /** When its last batch was formed, by the wall clock, which unlike timers runs while a laptop sleeps. */
  lastTakenAt = -Infinity;

  constructor(readonly partition: number) {}

  /**
   * Takes the next batch. The broker refuses a batch as a whole, so a record over the limit gets a batch of its own.
   * For the same reason, records with no key are kept apart from the others if the topic needs keys.
   */
  take(maxRecordBytes: number, needsKeys: boolean): Pending[] {
    // No batch is in doubt at this point, so the producer id can safely change.
    if (Date.now() - this.lastTakenAt > PRODUCER_ID_MAX_IDLE_MS) this.renumber();
    this.lastTakenAt = Date.now();

    const batch: Pending[] = [];
    let cost = 0;
    for (const record of this.records) {
      const alone = record.size > maxRecordBytes;
      cost += record.cost;
      const [first] = batch;
      if (first && (alone || cost > BATCH_BYTES)) break;
      if (first && needsKeys && hasKey(record) !== hasKey(first)) break;
      batch.push(record);
      this.records.delete(record);
      if (alone) break;
    }
    return batch;
  }

  /** Takes all that waits. */
  clear(): Pending[] {
    const records = [...this.records];
    this.records.clear();
    return records;
  }

  /** Starts over as a new producer, whose id is never 0. */
  renumber(): void {
    const [random = 0n] = crypto.getRandomValues(new BigUint64Array(1));
    this.producerId = random | 1n;
    this.sequence = 0n;
  }
}
