// Reads a topic by Fetch, so browsing joins no group and keeps none of the browser's few connections.
import type { Api, Filter, Position, wire } from "../api.js";
import { preview } from "./text.js";

export interface Place {
  topic: string;
  partition: number;
  offset: bigint;
}

export interface Stored extends Place {
  time: number;
  record: wire.Record;
}

/** What a list keeps of a record. It refers to none of its bytes, so it is small whatever the record's size. */
export interface Row extends Place {
  time: number;
  key?: string;
  value?: string;
  size: number;
}

export interface Query {
  topic: string;
  partition?: number;
  from: Position;
  filters: Filter[];
}

/** How many records one step gives. It reads that many from each partition, since any may hold them all. */
export const STEP_ROWS = 100;
/** About how many bytes of records one step reads, so that large ones come a few at a time. */
const STEP_BYTES = 8 << 20;
/** A step reads at most this many partitions. The others have their turn in the next. */
const STEP_PARTITIONS = 32;
/** The most windows that a step tries in each, and the most calls for a window, however little its filter finds. */
const STEP_FETCHES = 8;
const FETCH_BYTES = 128 << 10;

export async function fetchOne(api: Api, { topic, partition, offset }: Place, signal: AbortSignal): Promise<Stored> {
  const { batches } = await api.fetch({ topic, partition, from: offset, maxBytes: 1 }, signal);
  const [first] = recordsOf(topic, partition, batches);
  if (first?.offset !== offset) throw new Error(`partition ${partition} of ${topic} has no record at offset ${offset} that you can read`);
  return first;
}

function* recordsOf(topic: string, partition: number, batches: wire.Batch[]): Generator<Stored> {
  for (const { baseOffset, appendTimeMs, records } of batches) {
    for (const [i, record] of records.entries()) yield { topic, partition, offset: baseOffset + BigInt(i), time: Number(appendTimeMs), record };
  }
}

function toRow({ record: { key, value }, ...place }: Stored): Row {
  return { ...place, key: key && preview(key), value: value && preview(value), size: value?.length ?? 0 };
}

export const oldestFirst = (a: Row, b: Row) => a.time - b.time || a.partition - b.partition || Number(a.offset - b.offset);

/** The stretch of a partition that a scan has covered. */
interface Cursor {
  status: wire.PartitionStatus;
  low: bigint;
  /** The offset after the stretch; unset until the broker has turned the query's time into one. */
  high?: bigint;
}

/** Walks a topic's partitions side by side in bounded steps, one step at a time. A step that fails moves nothing. */
export class Scan {
  /** Whether a live step has passed over records to keep up. */
  skipped = false;
  /** In the order of their turns. */
  #cursors = new Map<number, Cursor>();

  constructor(
    private readonly api: Api,
    private readonly query: Query,
    private readonly signal: AbortSignal,
  ) {}

  get hasOlder(): boolean {
    return [...this.#cursors.values()].some(hasOlder);
  }

  get hasNewer(): boolean {
    return [...this.#cursors.values()].some(hasNewer);
  }

  /** The records before those seen. */
  async older(): Promise<Row[]> {
    const rows = await this.#step(hasOlder, (cursor, share) => this.#backwards(cursor, cursor.status.startOffset, share));
    this.putBack(rows.slice(0, -STEP_ROWS));
    return rows.slice(-STEP_ROWS);
  }

  /** The records after those seen. */
  async newer(): Promise<Row[]> {
    const found = await this.#step(hasNewer, async (cursor, share) => {
      const { rows, next } = await this.#read(cursor.status, cursor.high, cursor.status.endOffset, share);
      cursor.high = next;
      return rows;
    });
    for (const { partition, offset } of found.slice(STEP_ROWS)) {
      const cursor = this.#cursors.get(partition);
      if (cursor) cursor.high = min(cursor.high ?? offset, offset);
    }
    return found.slice(0, STEP_ROWS);
  }

  /** The last of the records after those seen. Its cost is the same however fast the topic grows. */
  newest(): Promise<Row[]> {
    return this.#step(hasNewer, async (cursor, share) => {
      const { startOffset, endOffset } = cursor.status;
      const floor = max(cursor.high ?? 0n, startOffset);
      const tail = { status: cursor.status, low: endOffset };
      const rows = await this.#backwards(tail, floor, share);
      // A full step pushes all before it out of the list, so what it passed over is simply older.
      if (rows.length === STEP_ROWS) cursor.low = tail.low;
      else this.skipped ||= tail.low > floor;
      cursor.high = endOffset;
      return rows;
    });
  }

  /** Makes `older` give these records again. They must be the oldest that were seen. */
  putBack(rows: Row[]): void {
    for (const { partition, offset } of rows) {
      const cursor = this.#cursors.get(partition);
      if (cursor) cursor.low = max(cursor.low, offset + 1n);
    }
  }

  /** Reads from the partitions whose turn it is, and returns the records oldest first. */
  async #step(wanted: (cursor: Cursor) => boolean, read: (cursor: Cursor, share: number) => Promise<Row[]>): Promise<Row[]> {
    await this.#refresh();
    const turn = [...this.#cursors.values()].filter(wanted).slice(0, STEP_PARTITIONS).map((cursor) => ({ ...cursor }));
    const share = ({ bytes, startOffset, endOffset }: wire.PartitionStatus) => {
      const affordable = (STEP_BYTES * Number(endOffset - startOffset)) / (Number(bytes) + 1);
      return Math.max(1, Math.min(STEP_ROWS, Math.ceil(affordable / turn.length)));
    };
    const rows = await Promise.all(turn.map((cursor) => read(cursor, share(cursor.status))));
    for (const cursor of turn) {
      this.#cursors.delete(cursor.status.partition);
      this.#cursors.set(cursor.status.partition, cursor);
    }
    return rows.flat().sort(oldestFirst);
  }

  async #refresh(): Promise<void> {
    const { topic, partition, from } = this.query;
    const { partitions } = await this.api.admin.describeTopic({ name: topic }, { signal: this.signal });
    const chosen = partitions.filter((status) => partition === undefined || status.partition === partition);
    if (chosen.length === 0) throw new Error(`${topic} has no partition ${partition}; choose one from 0 to ${partitions.length - 1}`);
    const readable = chosen.filter((status) => !status.error);
    if (readable.length === 0) throw new Error(chosen[0]?.error?.message);
    const first = this.#cursors.size === 0;
    for (const status of readable) {
      const known = this.#cursors.get(status.partition);
      const high = from instanceof Date ? undefined : typeof from === "bigint" ? from : from === "latest" ? status.endOffset : 0n;
      // A partition that appears later is new to a live tail, which begins with its last records.
      const fresh = from === "latest" && !first ? { low: 0n, high: 0n } : { low: high ?? 0n, high };
      this.#cursors.set(status.partition, { ...(known ?? fresh), status });
    }
  }

  /** Lowers a cursor until it has passed some records. A log is read only forwards, so it tries ever wider windows. */
  async #backwards(cursor: Cursor, floor: bigint, wanted: number): Promise<Row[]> {
    let found: Row[] = [];
    let width = BigInt(wanted);
    for (let i = 0; i < STEP_FETCHES && cursor.low > floor && found.length < wanted; i++, width *= 4n) {
      const from = max(floor, cursor.low - width);
      const { rows, next } = await this.#read(cursor.status, from, cursor.low, Infinity);
      // A window too dense to read whole would leave a hole, unless it is read again in narrower ones.
      if (next < cursor.low) {
        width = max(1n, (cursor.low - next) / 16n);
        continue;
      }
      found = [...rows, ...found];
      cursor.low = from;
    }
    const kept = found.slice(-wanted);
    if (kept[0] && kept.length < found.length) cursor.low = kept[0].offset;
    return kept;
  }

  /** Reads forwards, from an offset or else the query's position, and returns where to go on. */
  async #read(status: wire.PartitionStatus, start: bigint | undefined, end: bigint, limit: number): Promise<{ rows: Row[]; next: bigint }> {
    const { topic, filters } = this.query;
    const { partition } = status;
    const rows: Row[] = [];
    let from = start === undefined ? this.query.from : max(start, status.startOffset);
    for (let i = 1; ; i++) {
      const { batches, nextOffset } = await this.api.fetch({ topic, partition, from, filters, maxBytes: FETCH_BYTES * i }, this.signal);
      for (const stored of recordsOf(topic, partition, batches)) {
        if (stored.offset >= end || rows.length >= limit) return { rows, next: stored.offset };
        rows.push(toRow(stored));
      }
      if (nextOffset >= end || rows.length >= limit || i === STEP_FETCHES) return { rows, next: nextOffset };
      from = nextOffset;
    }
  }
}

const hasOlder = ({ low, status }: Cursor) => low > status.startOffset;
const hasNewer = ({ high = 0n, status }: Cursor) => max(high, status.startOffset) < status.endOffset;
const max = (a: bigint, b: bigint) => (a > b ? a : b);
const min = (a: bigint, b: bigint) => (a < b ? a : b);
