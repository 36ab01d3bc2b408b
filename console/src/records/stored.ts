// One stored record: where it is, its link, and reading it.
import { type Api, hasReason, needsSignIn, type wire } from "../api.js";
import { href } from "../page.js";

/** A topic's id tells it from an earlier or later topic of the same name. An empty id means whichever has the name now. */
export interface RecordLocation {
  topic: string;
  topicId: string;
  partition: number;
  offset: bigint;
}

export interface Stored extends RecordLocation {
  /** When the broker stored it, in Unix milliseconds. */
  time: number;
  record: wire.Record;
}

/** Whether an error means that a topic's records may no longer be seen. */
export function endsAccess(error: unknown): boolean {
  return hasReason(error, "FORBIDDEN", "TOPIC_NOT_FOUND") || needsSignIn(error);
}

export function recordHref({ topic, topicId, partition, offset }: RecordLocation): string {
  const address = href("topics", topic, partition, offset);
  return topicId ? `${address}?id=${encodeURIComponent(topicId)}` : address;
}

export function* recordsOf({ topic, topicId, partition }: Omit<RecordLocation, "offset">, batches: wire.Batch[]): Generator<Stored> {
  for (const { baseOffset, appendTimeMs, records } of batches) {
    for (const [i, record] of records.entries()) {
      yield { topic, topicId, partition, offset: baseOffset + BigInt(i), time: Number(appendTimeMs), record };
    }
  }
}

/** Returns the record at an offset, or else the next one that the caller may read, if the broker finds one nearby. */
export async function fetchFirst(api: Api, place: RecordLocation, signal: AbortSignal): Promise<Stored | undefined> {
  const { topic, topicId, partition, offset } = place;
  // This filter chooses every record. With a filter the broker sends one record, and not the rest of its batch.
  const filters = [{ route: "#" }];
  const { batches } = await api.fetch({ topic, topicId, partition, from: offset, filters, maxBytes: 1 }, signal);
  const [first] = recordsOf(place, batches);
  return first;
}

/** Where a partition's readers stop: at its oldest open transaction, or else at its end. */
export const stableOffset = ({ heldBack, endOffset }: wire.PartitionStatus): bigint => heldBack?.offset ?? endOffset;

/** Returns a partition's first offset and its stable offset. It reads no record, but fails as reading one would. */
export async function fetchBounds(api: Api, { topic, topicId, partition }: Omit<RecordLocation, "offset">, signal: AbortSignal): Promise<{ start: bigint; end: bigint }> {
  const { startOffset, endOffset } = await api.fetch({ topic, topicId, partition, from: "latest", maxBytes: 1 }, signal);
  return { start: startOffset, end: endOffset };
}
