import { Backoff, childOf } from "./async.js";
import type { Connection, OpenInit } from "./connection.js";
import { abortError, ArusError, asArusError, fromWire, isTransient, unavailable } from "./errors.js";
import { type Filter, toFilters } from "./filter.js";
import type { Assignment, Delivery, Event } from "./gen/arus/v1/consume_pb.js";
import type { Filter as WireFilter } from "./gen/arus/v1/filter_pb.js";
import { notify, checkRange, type Position, reportGap, type StreamOptions, topicsOf, toPosition, windowOf } from "./options.js";
import { entriesOf, type ReceivedRecord } from "./record.js";
import { firstSession, type Session } from "./session.js";

export interface ReaderOptions extends StreamOptions {
  /** The partitions to read, of each topic. The default is all, and those added later from their beginning. */
  partitions?: readonly number[];
  /** The broker sends only the records that match one of these filters. At most 100; none means all records. */
  filters?: readonly Filter[];
}

/** The options, copied so that the caller may change them. */
type Settings = Omit<ReaderOptions, "filters"> & { filters: WireFilter[] };

/** How far a topic has been handed to the user, or passed by its filters. */
interface Progress {
  id: string;
  /** The next offset, by partition. */
  offsets: Record<number, bigint>;
}

/**
 * The live records of some topics, on one stream, for one `for await` loop. Each partition's come
 * in order, with no gap or repeat through reconnections. Leaving the loop closes the reader.
 *
 * It takes events only as the loop asks for records, so what waits is bounded by the broker's window.
 */
export class Reader implements AsyncIterable<ReceivedRecord> {
  readonly #options: Settings;
  readonly #life: AbortController;
  readonly #progress = new Map<string, Progress>();
  readonly #records = this.#read();

  #session!: Session;
  readonly #epochs = new Map<bigint, Assignment>();
  /** The bytes that are read and not given back yet, by epoch and in all. */
  readonly #credits = new Map<bigint, bigint>();
  #uncredited = 0n;

  /** @internal */
  static async open(connection: Connection, options: ReaderOptions): Promise<Reader> {
    const settings = { ...options, topics: topicsOf(options), partitions: options.partitions?.slice(), filters: toFilters(options.filters) };
    const open = openMessage(settings, options.from, new Map());
    const life = childOf(options.signal);
    return new Reader(settings, life, await firstSession(connection, () => open, life));
  }

  private constructor(options: Settings, life: AbortController, session: Session) {
    this.#options = options;
    this.#life = life;
    this.#attach(session);
  }

  [Symbol.asyncIterator](): AsyncIterator<ReceivedRecord, void> {
    return {
      next: () => this.#records.next(),
      // A generator's own return() would not run until a pending next() had finished, so this one closes the reader first.
      return: () => {
        this.close();
        return this.#records.return();
      },
    };
  }

  /** Ends the stream, and the loop with no error. */
  close(): void {
    this.#life.abort(new ArusError("CLOSED", "the reader is closed"));
  }

  async *#read(): AsyncGenerator<ReceivedRecord, void> {
    const { signal } = this.#life;
    const pause = new Backoff();
    try {
      for (;;) {
        const event = await this.#session.next().catch(asArusError);
        if (event instanceof ArusError) await this.#reconnect(event, pause);
        else if (event.case === "delivery") yield* this.#deliver(event.value);
        else this.#apply(event);
      }
    } catch (error) {
      if (!signal.aborted) throw error;
      if (abortError(signal).reason !== "CLOSED") throw abortError(signal);
    } finally {
      this.close();
    }
  }

  async #reconnect(why: ArusError, pause: Backoff): Promise<void> {
    if (this.#life.signal.aborted || !isTransient(why)) throw why;
    notify(this.#options.onDisconnect, why);
    // Partitions that have no offset were added since, so they start at their beginning.
    const open = () => openMessage(this.#options, "earliest", this.#progress);
    this.#attach(await this.#session.reopen(open, pause, this.#life.signal));
    notify(this.#options.onReconnect);
  }

  #attach(session: Session): void {
    this.#session = session;
    this.#epochs.clear();
    this.#credits.clear();
    this.#uncredited = 0n;
    this.#assign(session.assigned.assignments);
  }

  #assign(assignments: Assignment[]): void {
    for (const assignment of assignments) {
      const progress = this.#progress.get(assignment.topic) ?? { id: assignment.topicId, offsets: {} };
      progress.offsets[assignment.partition] ??= assignment.offset;
      this.#progress.set(assignment.topic, progress);
      this.#epochs.set(assignment.epoch, assignment);
    }
  }

  #advance(epoch: bigint, offset: bigint): void {
    const assignment = this.#epochs.get(epoch);
    const progress = assignment && this.#progress.get(assignment.topic);
    if (progress) progress.offsets[assignment.partition] = offset;
  }

  *#deliver(delivery: Delivery): Generator<ReceivedRecord, void> {
    for (const { record, offset } of entriesOf(delivery)) {
      this.#life.signal.throwIfAborted();
      this.#advance(delivery.epoch, offset + 1n);
      yield record;
    }
    this.#credit(delivery);
  }

  /** Returns bytes to the flow-control window half a window at a time, so that a trickle of records does not cost a call each. */
  #credit({ epoch, bytes }: Delivery): void {
    this.#credits.set(epoch, (this.#credits.get(epoch) ?? 0n) + bytes);
    this.#uncredited += bytes;
    if (2n * this.#uncredited < windowOf(this.#options)) return;
    for (const [epoch, bytes] of this.#credits) this.#session.post({ case: "credit", value: { epoch, bytes } });
    this.#credits.clear();
    this.#uncredited = 0n;
  }

  #apply(event: Event["kind"]): void {
    switch (event.case) {
      case "assigned":
        return this.#assign(event.value.assignments);
      case "gap":
        this.#advance(event.value.epoch, event.value.endOffset);
        return reportGap(this.#options, event.value);
      case "heartbeat":
        for (const { epoch, offset } of event.value.positions) this.#advance(epoch, offset);
        return;
      case "unassigned":
        return this.#session.drop(event.value.error ? fromWire(event.value.error) : unavailable("the broker stopped sending a partition"));
      case "stalled":
        if (event.value.error?.retryable === false) throw fromWire(event.value.error);
        return;
      case "draining":
        return this.#session.dropForDrain();
    }
  }
}

function openMessage(options: Settings, from: Position | undefined, progress: Map<string, Progress>): OpenInit {
  const start = toPosition(from);
  const partitions = options.partitions?.map((partition) => checkRange("a partition", partition, 0));
  const sources = options.topics.map((topic) => {
    const known = progress.get(topic);
    return { topic, partitions, start, filters: options.filters, topicId: known?.id, offsets: known?.offsets };
  });
  return { role: { case: "read", value: { sources } }, windowBytes: windowOf(options) };
}
