// Reads one partition for a list, forwards or backwards, with one Fetch at a time.
import { type Api, encodedSize, type Filter, hasReason, type Position, type wire } from "../api.js";
import { fetchBounds, fetchFirst, type RecordLocation, recordsOf, stableOffset, type Stored } from "./stored.js";
import { type Excerpt, excerpt, keyExcerpt } from "./text.js";

export interface Query {
  topic: string;
  partition?: number;
  /** From "latest" a list is newest first. From anywhere else it is oldest first. */
  from: Position;
  filters: Filter[];
}

/** What a list keeps of a record. It refers to none of its bytes, so it is small whatever the record's size. */
export interface Row extends RecordLocation {
  time: number;
  key?: Excerpt;
  value?: Excerpt;
  /** The size of the value. */
  size: number;
}

/** What the cursors of one scan share. */
export interface Source {
  api: Api;
  query: Query;
  topicId: string;
  /** How many offsets a cursor reads at first. */
  firstWidth: number;
  /** The most rows that a cursor reads ahead. */
  maxRows: number;
}

/** The most bytes that one Fetch asks for. The broker sends a larger record or batch whole. */
const FETCH_BYTES = 1 << 20;
/** About the most bytes of values that one window of a backward read takes in. */
const WINDOW_BYTES = 4 << 20;
/** A filter probably passes over most records, so its first window is wider. */
const FIRST_FILTERED_WIDTH = 1000;

const max = (a: bigint, b: bigint) => (a > b ? a : b);
const min = (a: bigint, b: bigint) => (a < b ? a : b);

function toRow({ record: { key, value }, ...place }: Stored): Row {
  return { ...place, key: key && keyExcerpt(key), value: value && excerpt(value), size: value?.length ?? 0 };
}

export abstract class Cursor {
  /** Rows that were read and are not in the list, in the list's order. The unread records come after them. */
  rows: Row[] = [];
  /** A bound on the unread records' times: none of them comes before this time in the list's order. Unset while unknown. */
  timeBound?: number;
  /** Why the partition cannot be read, if so. */
  error?: unknown;
  /** The partition's first offset and its stable offset. */
  protected start = 0n;
  protected end = 0n;
  /** How many offsets the next read is for. */
  protected width = 0;
  /** The last read found no record, so it passed offsets without moving timeBound. */
  protected boundIsOld = false;
  /** The partition's size over its number of offsets. Where compaction has left holes, that is far less than a record's size. */
  #bytesPerOffset = 1;
  /** The size of the last record that was fetched, as a guess at the size of the next ones. */
  #bytesPerRecord = 0;

  constructor(
    protected readonly source: Source,
    readonly partition: number,
    /** The offset at which the list begins in this partition. Unset, it is where the query says. */
    public origin?: bigint,
  ) {}

  /** How many offsets are still to be searched. */
  abstract get unread(): bigint;

  /** Moves on by one Fetch. A call that fails or is aborted moves nothing. */
  protected abstract read(signal: AbortSignal): Promise<void>;

  /** The offset of the next record that is unread. */
  protected abstract get nextUnread(): bigint;

  /** Takes in the partition's present state. A list that is newest first takes in new records only if it is `following`. */
  update(status: wire.PartitionStatus, following: boolean): void {
    this.error = status.error && new Error(status.error.message);
    if (status.error) return;
    const offsets = Number(status.endOffset - status.startOffset);
    this.#bytesPerOffset = Math.max(1, Number(status.bytes) / Math.max(1, offsets));
    this.setBounds(status.startOffset, stableOffset(status), following);
  }

  protected abstract setBounds(start: bigint, end: bigint, following: boolean): void;

  /**
   * Does one Fetch. If other partitions' rows are waiting, it may fetch the time of the next unread record instead of searching on. That
   * advances timeBound, so those rows need not wait until this partition has been searched to its end.
   */
  async step(othersWait: boolean, signal: AbortSignal): Promise<void> {
    try {
      if (othersWait && this.boundIsOld) await this.#learnTime(signal);
      else await this.read(signal);
    } catch (error) {
      if (!hasReason(error, "OFFSET_OUT_OF_RANGE")) throw error;
      // Retention has removed what was to be read next, or a recovery has shortened the partition.
      const { start, end } = await fetchBounds(this.source.api, this.#place, signal);
      if (start <= this.start && end >= this.end) throw error;
      this.setBounds(start, end, false);
    }
  }

  /**
   * Times never decrease in a partition, so the next unread record's time bounds all the others. If that offset is in a hole,
   * the broker sends the first record after the hole, whose time is also a bound in either direction.
   */
  async #learnTime(signal: AbortSignal): Promise<void> {
    const next = await fetchFirst(this.source.api, { ...this.#place, offset: this.nextUnread }, signal);
    this.timeBound = next?.time ?? this.timeBound;
    this.boundIsOld = false;
  }

  get #place(): Omit<RecordLocation, "offset"> {
    return { topic: this.source.query.topic, topicId: this.source.topicId, partition: this.partition };
  }

  protected resetWidth(): void {
    const wanted = this.source.query.filters.length > 0 ? FIRST_FILTERED_WIDTH : this.source.firstWidth;
    this.width = Math.min(wanted, Math.ceil(FETCH_BYTES / this.#bytesPerOffset));
  }

  /** Fetches about `count` records, and returns those before `until`. */
  protected async fetch(from: Position, count: number, until: bigint, signal: AbortSignal): Promise<{ records: Stored[]; next: bigint }> {
    const { api, query } = this.source;
    const maxBytes = Math.min(FETCH_BYTES, Math.ceil(2 * count * Math.max(this.#bytesPerOffset, this.#bytesPerRecord)));
    const { batches, nextOffset } = await api.fetch({ ...this.#place, from, filters: query.filters, maxBytes }, signal);
    if (nextOffset === from && from < until) throw new Error(`the broker has not yet received its records from offset ${from} on`);
    const fetched = [...recordsOf(this.#place, batches)];
    const last = fetched.at(-1);
    if (last) this.#bytesPerRecord = encodedSize(last.record);
    return { records: fetched.filter(({ offset }) => offset < until), next: min(nextOffset, until) };
  }
}

export class ForwardCursor extends Cursor {
  /** The next offset to read. It is unset until the broker has found the offset of the query's time. */
  #next?: bigint;

  get unread(): bigint {
    return max(0n, this.end - this.nextUnread);
  }

  protected get nextUnread(): bigint {
    return max(this.#next ?? 0n, this.start);
  }

  protected setBounds(start: bigint, end: bigint): void {
    const { from } = this.source.query;
    this.start = start;
    this.end = end;
    this.#next ??= this.origin ?? (from instanceof Date ? undefined : typeof from === "bigint" ? from : start);
    if (this.width === 0) this.resetWidth();
  }

  protected async read(signal: AbortSignal): Promise<void> {
    const { query, maxRows } = this.source;
    const from = this.#next === undefined ? query.from : this.nextUnread;
    const { records: all, next } = await this.fetch(from, this.width, this.end, signal);
    // If the query's time was in the future, the broker resolved it to the partition's end. Records stored since then may still be older
    // than that time, so they are filtered out.
    const records = all.filter(({ time }) => !(query.from instanceof Date) || time >= query.from.getTime());
    this.rows = records.slice(0, maxRows).map(toRow);
    this.#next = records[maxRows]?.offset ?? next;
    this.timeBound = this.rows.at(-1)?.time ?? this.timeBound;
    this.boundIsOld = records.length === 0;
    this.width = Math.max(this.width, Math.min(2 * this.width, maxRows));
  }
}

/** The offsets from `from` up to a backward cursor's position, of which those before `next` are read. */
interface Window {
  from: bigint;
  next: bigint;
  /** Oldest first. */
  rows: Row[];
  bytes: number;
}

/** A backward cursor's state from before its partition grew. It is taken up again once the new records are read. */
interface Earlier {
  end: bigint;
  low: bigint;
  rows: Row[];
  timeBound?: number;
}

/** A log can only be read forwards, so this reads one window of offsets after another, each before the last. */
export class BackwardCursor extends Cursor {
  /** The records before this offset are unread. It is unset until the partition's end is known. */
  #low?: bigint;
  #window?: Window;
  #earlier?: Earlier;

  get unread(): bigint {
    const inWindow = this.#window ? this.#window.next - this.#window.from : 0n;
    const unread = (this.#low ?? 0n) - this.#floor - inWindow;
    return max(0n, unread) + max(0n, (this.#earlier?.low ?? 0n) - this.start);
  }

  protected get nextUnread(): bigint {
    return (this.#low ?? 0n) - 1n;
  }

  get #floor(): bigint {
    return max(this.start, this.#earlier?.end ?? 0n);
  }

  protected setBounds(start: bigint, end: bigint, following: boolean): void {
    this.start = start;
    if (this.#window && this.#window.from < start) this.#window = undefined;
    const shortened = end < (following ? this.end : (this.#low ?? 0n));
    if (this.#low === undefined || shortened) {
      this.#earlier = undefined;
      this.#beginAt(min(this.origin ?? end, end));
    } else if (following && end > this.end) {
      // If the last growth was not read to its end, what came before it is simply read again.
      this.#earlier = { end: this.end, low: this.#low, rows: this.rows, timeBound: this.timeBound };
      this.#beginAt(end);
    }
    if (following) this.rows = this.rows.filter(({ offset }) => offset >= start);
    this.#joinEarlier();
  }

  #beginAt(end: bigint): void {
    this.origin = this.end = this.#low = end;
    this.rows = [];
    this.#window = this.timeBound = undefined;
    this.boundIsOld = false;
    this.resetWidth();
  }

  #joinEarlier(): void {
    const earlier = this.#earlier;
    if (!earlier || (this.#low ?? 0n) > this.#floor) return;
    this.rows.push(...earlier.rows.filter(({ offset }) => offset >= this.start));
    this.#low = earlier.low;
    this.timeBound = earlier.timeBound ?? this.timeBound;
    this.boundIsOld = false;
    this.#earlier = undefined;
  }

  /** Forgets the rows beyond the limit, which are read again if they are wanted. */
  trim(): void {
    const last = this.rows[this.source.maxRows - 1];
    if (!last || this.rows.length === this.source.maxRows) return;
    this.rows.length = this.source.maxRows;
    this.#low = last.offset;
    this.timeBound = last.time;
    this.#window = undefined;
  }

  protected async read(signal: AbortSignal): Promise<void> {
    const low = this.#low ?? 0n;
    const from = max(this.#floor, low - BigInt(this.width));
    const window = this.#window ?? { from, next: from, rows: [], bytes: 0 };
    const { records, next } = await this.fetch(window.next, Number(low - window.next), low, signal);
    const { maxRows } = this.source;
    const fullness = Math.max((window.rows.length + records.length) / maxRows, (window.bytes + sizeOf(records)) / WINDOW_BYTES);
    // One row more than the limit is kept, so that trim sees that some were left out.
    window.rows = [...window.rows, ...records.slice(-maxRows - 1).map(toRow)].slice(-maxRows - 1);
    window.bytes += sizeOf(records);
    window.next = next;
    this.#window = undefined;

    if (next >= low) {
      this.#finish(window);
      if (fullness <= 1 / 4) this.width *= 4;
    } else if (fullness > 1) {
      // The newest records are at the window's end, so a narrower window gets to them sooner.
      this.width = Math.ceil(Number(next - window.from) / 2);
    } else {
      this.#window = window;
    }
  }

  #finish({ from, rows }: Window): void {
    this.#low = from;
    this.timeBound = rows[0]?.time ?? this.timeBound;
    this.boundIsOld = rows.length === 0;
    this.rows = rows.reverse();
    this.trim();
    this.#joinEarlier();
  }
}

function sizeOf(records: Stored[]): number {
  return records.reduce((total, { record }) => total + (record.value?.length ?? 0), 0);
}
