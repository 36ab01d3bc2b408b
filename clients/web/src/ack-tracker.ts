import { Backoff } from "./async.js";
import { ArusError, isTransient } from "./errors.js";
import type { Offsets } from "./gen/arus/v1/consume_pb.js";
import type { Entry } from "./record.js";
import type { Command, Session } from "./session.js";
import { lostOwnership } from "./dispatcher.js";

/** The most records that a join or a command may name. */
export const MAX_HELD = 10_000;

/** How commands name a record. */
type RecordId = Pick<Entry, "epoch" | "offset">;

/** One delivery of a record. If the record is delivered again, that is a new Held. */
interface Held extends RecordId {
  /** The handler's signal, until the record is lost. */
  readonly ownership: AbortController;
  /** Unset while the handler runs. */
  result?: "ack" | Command;
}

/** Tracks the records of a queue that are in progress: from when a handler begins until the broker confirms its result. */
export class AckTracker {
  readonly #records = new Map<string, Held>();
  /** The records whose handlers have finished, and whose results the broker has not confirmed. */
  readonly #unconfirmed = new Set<Held>();
  #session: Session | undefined;
  #reporting = false;

  constructor(private readonly onConfirmed: () => void) {}

  get size(): number {
    return this.#records.size;
  }

  /** How many of the records' handlers are still running. */
  get running(): number {
    return this.#records.size - this.#unconfirmed.size;
  }

  get offsets(): Pick<Offsets, "epoch" | "offsets">[] {
    return byEpoch(this.#records.values());
  }

  has(id: RecordId): boolean {
    return this.#records.has(keyOf(id));
  }

  add({ epoch, offset }: RecordId): Held {
    const held = { epoch, offset, ownership: new AbortController() };
    this.#records.set(keyOf(held), held);
    return held;
  }

  /**
   * Notes that a record has arrived. If this member failed it earlier, the redelivery shows that the broker applied that Fail, even if the
   * reply has not arrived.
   */
  delivered(id: RecordId): void {
    const earlier = this.#unconfirmed.size > 0 ? this.#records.get(keyOf(id)) : undefined;
    if (earlier?.result) this.#forget(earlier);
  }

  /** Queues a record's result for the broker, unless the record is lost. */
  settle(held: Held, result: "ack" | Command): void {
    if (held.ownership.signal.aborted) return;
    held.result = result;
    this.#unconfirmed.add(held);
    this.#report();
  }

  /** Moves to a new stream, and loses the records that the broker has not kept for it. */
  attach(session: Session): void {
    const kept = new Set(idsIn(session.assigned.held).map(keyOf));
    this.lose(new ArusError("NOT_ASSIGNED", "the consumer no longer holds the record"), (held) => !kept.has(keyOf(held)));
    this.#session = session;
    this.#report();
  }

  detach(): void {
    this.#session = undefined;
    this.#reporting = false;
  }

  lose(why: ArusError, which: (held: Held) => boolean = () => true): void {
    for (const held of this.#records.values()) {
      if (!which(held)) continue;
      this.#forget(held);
      if (!held.result) held.ownership.abort(why);
    }
  }

  #forget(held: Held): void {
    this.#unconfirmed.delete(held);
    if (this.#records.get(keyOf(held)) === held) this.#records.delete(keyOf(held));
  }

  #report(): void {
    const session = this.#session;
    if (!session || this.#reporting) return;
    this.#reporting = true;
    this.#sendAll(session).catch((error: ArusError) => session.drop(error));
  }

  /** Sends the unconfirmed results in rounds. One round is in flight at a time, and the next takes all that gathered meanwhile. */
  async #sendAll(session: Session): Promise<void> {
    for (let pause = new Backoff(); this.#session === session; ) {
      if (this.#unconfirmed.size === 0) {
        this.#reporting = false;
        return;
      }
      const ended = await Promise.all(commandsFor(this.#unconfirmed).map(([command, records]) => this.#send(session, command, records)));
      this.onConfirmed();
      if (ended.every(Boolean)) pause = new Backoff();
      else await pause.wait(session.signal);
    }
  }

  /** Returns whether the records are finished, or false to send them again. It throws a refusal that is not transient. */
  async #send(session: Session, command: Command, records: Held[]): Promise<boolean> {
    const refusal = await new Promise<ArusError | undefined>((resolve) => session.post(command, resolve));
    if (refusal && isTransient(refusal)) return false;
    if (refusal && !lostOwnership(refusal)) throw refusal;
    for (const held of records) this.#forget(held);
    return true;
  }
}

/** A Fail for each record that failed, and an ack for each epoch. */
function commandsFor(unconfirmed: Iterable<Held>): [Command, Held[]][] {
  const commands: [Command, Held[]][] = [];
  const acked: Held[] = [];
  for (const held of unconfirmed) {
    if (held.result === "ack") acked.push(held);
    else if (held.result) commands.push([held.result, [held]]);
  }
  for (const records of groups(acked)) commands.push([{ case: "ack", value: offsetsOf(records) }, records]);
  return commands;
}

/** Names records as commands do. */
export function byEpoch(ids: Iterable<RecordId>): Pick<Offsets, "epoch" | "offsets">[] {
  return groups(ids).map(offsetsOf);
}

export function idsIn(list: Offsets[]): RecordId[] {
  return list.flatMap(({ epoch, offsets }) => offsets.map((offset) => ({ epoch, offset })));
}

/** Splits records into groups that each fit in one command. */
function groups<T extends RecordId>(ids: Iterable<T>): [T, ...T[]][] {
  const all: [T, ...T[]][] = [];
  const open = new Map<bigint, [T, ...T[]]>();
  for (const id of ids) {
    const group = open.get(id.epoch);
    if (group && group.length < MAX_HELD) {
      group.push(id);
    } else {
      const fresh: [T] = [id];
      open.set(id.epoch, fresh);
      all.push(fresh);
    }
  }
  return all;
}

function offsetsOf(group: [RecordId, ...RecordId[]]): Pick<Offsets, "epoch" | "offsets"> {
  return { epoch: group[0].epoch, offsets: group.map(({ offset }) => offset) };
}

function keyOf({ epoch, offset }: RecordId): string {
  return `${epoch}/${offset}`;
}
