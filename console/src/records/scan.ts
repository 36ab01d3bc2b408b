// Merges a topic's partitions into one list in order of time. It reads by Fetch, so it joins no group and keeps no connection.
import { type Api, hasReason, Slots, type wire } from "../api.js";
import { BackwardCursor, type Cursor, ForwardCursor, type Query, type Row, type Source } from "./cursor.js";
import { endsAccess } from "./stored.js";

/** How many records a page has. */
export const PAGE_ROWS = 100;
/** A page of large records ends once their values reach this size, if it has MIN_PAGE_ROWS. */
const PAGE_BYTES = 16 << 20;
const MIN_PAGE_ROWS = 10;
/** The most rows that are read ahead in all, though each partition may have two. */
const READ_AHEAD_ROWS = 20_000;
/** A browser has six connections to a broker, and the rest of the page needs some. */
const MAX_FETCHES = 3;

/** For each partition, the offset at which a list begins. In a newest-first list, it is the offset after the first row's. */
export type Origins = Map<number, bigint>;

export interface Unread {
  partition: number;
  error: unknown;
}

type Rank = Pick<Row, "time" | "partition">;

/**
 * Gives a query's records in order, and leaves none out: a record is given only once no partition can have an
 * unread one that comes before it. A partition that cannot be read is passed over, and named in `unreadable`.
 */
export class Scan {
  readonly #source: Source;
  readonly #newestFirst: boolean;
  readonly #cursors = new Map<number, Cursor>();
  readonly #slots = new Slots(MAX_FETCHES);

  constructor(
    api: Api,
    query: Query,
    topicId: string,
    private readonly firstOrigins: Origins = new Map(),
  ) {
    this.#source = { api, query, topicId, firstWidth: 1, maxRows: 1 };
    this.#newestFirst = query.from === "latest";
  }

  /** Takes in the state of the query's partitions, and gives those that failed another try. */
  update(partitions: wire.PartitionStatus[], following: boolean): void {
    this.#source.maxRows = Math.max(2, Math.min(2 * PAGE_ROWS, Math.floor(READ_AHEAD_ROWS / partitions.length)));
    this.#source.firstWidth = Math.min(PAGE_ROWS, Math.ceil((2 * PAGE_ROWS) / partitions.length));
    const Kind = this.#newestFirst ? BackwardCursor : ForwardCursor;
    for (const status of partitions) {
      const { partition } = status;
      const cursor = this.#cursors.get(partition) ?? new Kind(this.#source, partition, this.firstOrigins.get(partition));
      this.#cursors.set(partition, cursor);
      cursor.update(status, following);
    }
  }

  get origins(): Origins {
    return new Map(this.#all.flatMap(({ partition, origin }) => (origin === undefined ? [] : [[partition, origin]])));
  }

  get unreadable(): Unread[] {
    return this.#all.filter(({ error }) => error).map(({ partition, error }) => ({ partition, error }));
  }

  /** How many offsets are still to be searched, in the partitions that can be read. */
  get unread(): bigint {
    return this.#all.reduce((total, cursor) => (cursor.error ? total : total + cursor.unread), 0n);
  }

  get hasMore(): boolean {
    return this.unread > 0n || this.#all.some(({ rows }) => rows.length > 0);
  }

  get #all(): Cursor[] {
    return [...this.#cursors.values()];
  }

  /** Makes the scan give these rows again. They must be the last that it gave. */
  putBack(rows: Row[]): void {
    for (const row of rows.toReversed()) this.#cursors.get(row.partition)?.rows.unshift(row);
  }

  /**
   * Adds the next records to `page` until `isFull` says so or none is left.
   * After a failure or an abort, `page` has what was found, and another call goes on from there.
   */
  async fill(page: Row[], isFull: (page: Row[]) => boolean, signal: AbortSignal): Promise<void> {
    const cursors = this.#all;
    while (!isFull(page)) {
      const best = this.#best(cursors);
      const behind = cursors.filter((cursor) => this.#mayPrecede(cursor, best?.rows[0]));
      if (behind.length > 0) {
        await this.#stepEach(behind, best !== undefined, signal);
        continue;
      }
      const row = best?.rows.shift();
      if (!row) break;
      page.push(row);
    }
    for (const cursor of cursors) if (cursor instanceof BackwardCursor) cursor.trim();
  }

  /** Negative if `a` comes before `b` in the list. Within a partition, a cursor keeps the order of offsets. */
  #compare(a: Rank, b: Rank): number {
    const order = a.time - b.time || a.partition - b.partition;
    return this.#newestFirst ? -order : order;
  }

  /** The cursor whose next row comes first. */
  #best(cursors: Cursor[]): Cursor | undefined {
    let best: Cursor | undefined;
    for (const cursor of cursors) {
      const row = cursor.rows[0];
      const rival = best?.rows[0];
      if (row && (!rival || this.#compare(row, rival) < 0)) best = cursor;
    }
    return best;
  }

  /** Whether a cursor may have an unread record that comes before a row. */
  #mayPrecede(cursor: Cursor, row: Row | undefined): boolean {
    const { rows, error, timeBound, partition } = cursor;
    if (rows.length > 0 || error) return false;
    const mayBeEarlier = !row || timeBound === undefined || this.#compare({ time: timeBound, partition }, row) < 0;
    return mayBeEarlier && cursor.unread > 0n;
  }

  async #stepEach(cursors: Cursor[], rowsWait: boolean, signal: AbortSignal): Promise<void> {
    const failures: unknown[] = [];
    const step = async (cursor: Cursor) => {
      if (failures.length > 0) return;
      try {
        await cursor.step(rowsWait, signal);
      } catch (error) {
        // A request that is not valid, such as one with a bad route pattern, is no fault of one partition.
        if (signal.aborted || endsAccess(error) || hasReason(error, "INVALID_REQUEST", "LIMIT_EXCEEDED")) failures.push(error);
        else cursor.error = error;
      }
    };
    // All are waited for, even after a failure, so that none moves its cursor later.
    await Promise.allSettled(cursors.map((cursor) => this.#slots.run(signal, () => step(cursor))));
    signal.throwIfAborted();
    if (failures.length > 0) throw failures[0];
  }
}

/** Whether these rows make a page. */
export function isPage(rows: Row[]): boolean {
  if (rows.length >= PAGE_ROWS) return true;
  return rows.length >= MIN_PAGE_ROWS && rows.reduce((total, row) => total + row.size, 0) >= PAGE_BYTES;
}

/** Returns where a list begins once its first rows are taken away. */
export function originsAfter(origins: Origins, rows: Row[], newestFirst: boolean): Origins {
  const moved = new Map(origins);
  for (const { partition, offset } of rows) moved.set(partition, newestFirst ? offset : offset + 1n);
  return moved;
}
