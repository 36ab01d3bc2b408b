import { Epoch } from "./epoch.js";
import { ArusError, fromWire } from "./errors.js";
import type { Assignment, Event } from "./gen/arus/v1/consume_pb.js";
import { handle } from "./handler.js";
import type { Entry } from "./record.js";
import type { Session } from "./session.js";
import type { RejoinState, Member, Dispatcher } from "./dispatcher.js";

/** How long a draining broker is kept waiting for running handlers. Records that finish later are committed on the next stream. */
const DRAIN_WAIT_MS = 200;

/** A partition that is held, or whose handler is still finishing. It outlasts epochs, so a new one waits for the old one's handler. */
interface Partition {
  readonly key: string;
  epoch: Epoch | undefined;
  /** The handler's signal, until the partition is lost. */
  ownership: AbortController;
  busy: boolean;
}

/** The dispatcher of a stream group's member. It handles its partitions in parallel, and each one's records in order. */
export class Partitions implements Dispatcher {
  readonly #member: Member;
  readonly #partitions = new Map<string, Partition>();
  readonly #byEpoch = new Map<bigint, Partition>();
  /** The partitions that are not busy and may have a record, in the order in which they are next served. */
  readonly #ready = new Set<Partition>();
  #running = 0;

  #session: Session | undefined;
  /** Set while the broker is draining. */
  #drain: ReturnType<typeof setTimeout> | undefined;
  #closing = false;

  constructor(member: Member) {
    this.#member = member;
  }

  get finished(): boolean {
    return this.#running === 0 && !this.#epochs.some((epoch) => epoch.hasUnconfirmed);
  }

  rejoinState(): RejoinState {
    return {
      resume: this.#epochs.map((epoch) => ({ epoch: epoch.assignment.epoch, offset: epoch.taken })),
      // A handler that still runs may be stuck, and the broker must not blame the next stream's records for that.
      commitsEach: this.#running === 0,
    };
  }

  attach(session: Session): void {
    this.#session = session;
    const held = new Set(session.assigned.assignments.map(keyOf));
    for (const partition of this.#partitions.values()) {
      if (!held.has(partition.key)) this.#lose(partition);
    }
    for (const assignment of session.assigned.assignments) {
      const epoch = this.#byEpoch.get(assignment.epoch)?.epoch;
      if (epoch?.continuesAt(assignment)) epoch.attach(session);
      else this.#begin(assignment);
    }
  }

  detach(): void {
    clearTimeout(this.#drain);
    this.#session = this.#drain = undefined;
    for (const { epoch } of this.#partitions.values()) epoch?.attach(undefined);
  }

  apply(event: Event["kind"]): void {
    const partition = event.value && "epoch" in event.value ? this.#byEpoch.get(event.value.epoch) : undefined;
    const epoch = partition?.epoch;
    switch (event.case) {
      case "assigned":
        for (const assignment of event.value.assignments) this.#begin(assignment);
        break;
      case "delivery":
        if (epoch) epoch.enqueue(event.value);
        else this.#session?.post({ case: "credit", value: { epoch: event.value.epoch, bytes: event.value.bytes } });
        break;
      case "gap":
        epoch?.skipTo(event.value.endOffset, () => this.#member.onGap(event.value));
        break;
      case "heartbeat":
        for (const position of event.value.positions) {
          const passed = this.#byEpoch.get(position.epoch);
          passed?.epoch?.skipTo(position.offset);
          if (passed) this.#review(passed);
        }
        break;
      case "revoking":
        if (epoch) epoch.revoking = true;
        epoch?.stop();
        break;
      case "unassigned":
        if (partition) this.#lose(partition, event.value.error && fromWire(event.value.error));
        break;
      case "draining":
        this.#drain ??= setTimeout(() => this.#session?.dropForDrain(), DRAIN_WAIT_MS);
        break;
    }
    if (partition) this.#review(partition);
    this.#advance();
  }

  close(): void {
    this.#closing = true;
  }

  loseAll(why: ArusError): void {
    for (const partition of this.#partitions.values()) this.#lose(partition, why);
  }

  /** The epochs that have not ended. */
  get #epochs(): Epoch[] {
    return [...this.#partitions.values()].flatMap(({ epoch }) => (epoch && !epoch.ended ? [epoch] : []));
  }

  /** Starts an epoch, which ends its partition's last one. */
  #begin(assignment: Assignment): void {
    const key = keyOf(assignment);
    const partition = this.#partitions.get(key) ?? { key, epoch: undefined, ownership: new AbortController(), busy: false };
    this.#endEpoch(partition);
    if (partition.ownership.signal.aborted) partition.ownership = new AbortController();
    partition.epoch = new Epoch(assignment, () => this.#advance());
    partition.epoch.attach(this.#session);
    this.#partitions.set(key, partition);
    this.#byEpoch.set(assignment.epoch, partition);
  }

  #endEpoch(partition: Partition): void {
    const { epoch } = partition;
    if (!epoch) return;
    epoch.end();
    partition.epoch = undefined;
    if (this.#byEpoch.get(epoch.assignment.epoch) === partition) this.#byEpoch.delete(epoch.assignment.epoch);
  }

  #lose(partition: Partition, why = new ArusError("NOT_ASSIGNED", "the consumer no longer holds the partition")): void {
    this.#endEpoch(partition);
    this.#review(partition);
    partition.ownership.abort(why);
  }

  /** Decides what is next for a partition whose handler is not running: it is forgotten, released, or marked ready. */
  #review(partition: Partition): void {
    const { epoch, busy } = partition;
    if (busy) return;
    if (!epoch) {
      this.#partitions.delete(partition.key);
      this.#ready.delete(partition);
    } else if (epoch.revoking) {
      epoch.finishWith({ case: "release", value: { epoch: epoch.assignment.epoch } });
    } else {
      this.#ready.add(partition);
    }
  }

  /** Begins the handlers that there is room for, and ends a drain that is over. */
  #advance(): void {
    for (const partition of this.#ready) {
      if (this.#closing || this.#drain !== undefined || this.#running >= (this.#member.concurrency ?? Infinity)) break;
      this.#ready.delete(partition);
      const { epoch } = partition;
      const entry = epoch?.take();
      if (epoch && entry) void this.#run(partition, epoch, entry);
    }
    if (this.#drain !== undefined && !this.#closing && this.finished) this.#session?.dropForDrain();
    this.#member.onProgress();
  }

  async #run(partition: Partition, epoch: Epoch, entry: Entry): Promise<void> {
    partition.busy = true;
    this.#running++;
    const fail = await handle(this.#member.handler, entry, { attempt: epoch.attemptAt(entry.offset), signal: partition.ownership.signal });
    // A lost partition's epoch has ended, and so sends nothing.
    if (fail) epoch.finishWith(fail);
    else epoch.commit(entry.offset + 1n);
    partition.busy = false;
    this.#running--;
    this.#review(partition);
    this.#advance();
  }
}

function keyOf({ topic, partition }: Assignment): string {
  return `${topic}/${partition}`;
}
