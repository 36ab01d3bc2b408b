import { Backoff } from "./async.js";
import { ArusError, passing } from "./errors.js";
import type { Offsets } from "./gen/arus/v1/consume_pb.js";
import type { Entry } from "./record.js";
import type { Command, Session } from "./session.js";
import { disowns } from "./share.js";

/** The most records that a join or a command may name. */
export const MAX_HELD = 10_000;

/** How commands name a record. */
type Name = Pick<Entry, "epoch" | "offset">;

/** One delivery of a record. If the record is delivered again, that is a new Held. */
interface Held extends Name {
  /** The handler's signal, until the record is lost. */
  readonly tenure: AbortController;
  /** Unset while the handler runs. */
  result?: "ack" | Command;
}

/** Tracks the records of a queue that are in progress: from when a handler begins until the broker confirms its result. */
export class Holding {
  readonly #records = new Map<string, Held>();
  /** Those that have a result. */
  readonly #owed = new Set<Held>();
  #session: Session | undefined;
  #reporting = false;

  constructor(private readonly onConfirmed: () => void) {}

  get size(): number {
    return this.#records.size;
  }

  /** How many have no result yet. */
  get running(): number {
    return this.#records.size - this.#owed.size;
  }

  get offsets(): Pick<Offsets, "epoch" | "offsets">[] {
    return byEpoch(this.#records.values());
  }

  has(name: Name): boolean {
    return this.#records.has(keyOf(name));
  }

  add({ epoch, offset }: Name): Held {
    const held = { epoch, offset, tenure: new AbortController() };
    this.#records.set(keyOf(held), held);
    return held;
  }

  /** Notes that a record has arrived. If it failed here before, the new delivery confirms that Fail, whose reply may come later. */
  delivered(name: Name): void {
    const earlier = this.#owed.size > 0 ? this.#records.get(keyOf(name)) : undefined;
    if (earlier?.result) this.#forget(earlier);
  }

  /** Queues a record's result for the broker, unless the record is lost. */
  settle(held: Held, result: "ack" | Command): void {
    if (held.tenure.signal.aborted) return;
    held.result = result;
    this.#owed.add(held);
    this.#report();
  }

  /** Moves to a new stream, and loses the records that the broker has not kept for it. */
  attach(session: Session): void {
    const kept = new Set(namesIn(session.assigned.held).map(keyOf));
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
      if (!held.result) held.tenure.abort(why);
    }
  }

  #forget(held: Held): void {
    this.#owed.delete(held);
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
      if (this.#owed.size === 0) {
        this.#reporting = false;
        return;
      }
      const ended = await Promise.all(commandsFor(this.#owed).map(([command, records]) => this.#send(session, command, records)));
      this.onConfirmed();
      if (ended.every(Boolean)) pause = new Backoff();
      else await pause.wait(session.signal);
    }
  }

  /** Returns whether the records are finished, or false to send them again. It throws a refusal that is not transient. */
  async #send(session: Session, command: Command, records: Held[]): Promise<boolean> {
    const refusal = await new Promise<ArusError | undefined>((resolve) => session.post(command, resolve));
    if (refusal && passing(refusal)) return false;
    if (refusal && !disowns(refusal)) throw refusal;
    for (const held of records) this.#forget(held);
    return true;
  }
}

/** A Fail for each record that failed, and an ack for each epoch. */
function commandsFor(owed: Iterable<Held>): [Command, Held[]][] {
  const commands: [Command, Held[]][] = [];
  const acked: Held[] = [];
  for (const held of owed) {
    if (held.result === "ack") acked.push(held);
    else if (held.result) commands.push([held.result, [held]]);
  }
  for (const records of groups(acked)) commands.push([{ case: "ack", value: offsetsOf(records) }, records]);
  return commands;
}

/** Names records as commands do. */
export function byEpoch(names: Iterable<Name>): Pick<Offsets, "epoch" | "offsets">[] {
  return groups(names).map(offsetsOf);
}

export function namesIn(list: Offsets[]): Name[] {
  return list.flatMap(({ epoch, offsets }) => offsets.map((offset) => ({ epoch, offset })));
}

/** Divides records into those that one command can name. */
function groups<T extends Name>(names: Iterable<T>): [T, ...T[]][] {
  const all: [T, ...T[]][] = [];
  const open = new Map<bigint, [T, ...T[]]>();
  for (const name of names) {
    const group = open.get(name.epoch);
    if (group && group.length < MAX_HELD) {
      group.push(name);
    } else {
      const fresh: [T] = [name];
      open.set(name.epoch, fresh);
      all.push(fresh);
    }
  }
  return all;
}

function offsetsOf(group: [Name, ...Name[]]): Pick<Offsets, "epoch" | "offsets"> {
  return { epoch: group[0].epoch, offsets: group.map(({ offset }) => offset) };
}

function keyOf({ epoch, offset }: Name): string {
  return `${epoch}/${offset}`;
}
