import { ArusError } from "./errors.js";
import type { Delivery, Event } from "./gen/arus/v1/consume_pb.js";
import { handle } from "./handler.js";
import { byEpoch, AckTracker, MAX_HELD, idsIn } from "./ack-tracker.js";
import { entriesOf, type Entry } from "./record.js";
import type { Command, Session } from "./session.js";
import { type RejoinState, lostOwnership, type Member, type Dispatcher } from "./dispatcher.js";

const RENEWALS_PER_LEASE = 3;
const MAX_RENEWAL_MS = 10_000;

/** A record whose handler has not begun. */
interface Waiting extends Entry {
  readonly attempt: number;
}

/**
 * The dispatcher of a queue's member. The broker never delivers two records of one key at the same time, so handlers
 * simply begin in the order that the records came.
 */
export class Queue implements Dispatcher {
  readonly #member: Member;
  readonly #acks = new AckTracker(() => this.#advance());
  /** The records that wait for a handler. All of them came from the current #session. */
  #waiting: Waiting[] = [];
  /** How many at the head of #waiting were there at the last renewal. */
  #overdue = 0;
  /** How many handlers run, those of lost records too. */
  #running = 0;

  #session: Session | undefined;
  #draining = false;
  #closing = false;
  /** While connected, it fires at the next lease renewal. While disconnected, it fires when the session timeout ends. */
  #timer: ReturnType<typeof setTimeout> | undefined;
  #renewAt = 0;

  constructor(member: Member) {
    this.#member = member;
  }

  get finished(): boolean {
    return this.#running === 0 && this.#acks.size === 0;
  }

  rejoinState(): RejoinState {
    return { holding: { records: this.#acks.offsets } };
  }

  attach(session: Session): void {
    this.#session = session;
    if (this.#closing) this.close();
    this.#scheduleRenewal(session);
    this.#acks.attach(session);
    // The session timeout may have run out here while the join was on its way.
    const abandoned = idsIn(session.assigned.held).filter((id) => !this.#acks.has(id));
    for (const value of byEpoch(abandoned)) this.#post({ case: "release", value });
  }

  detach(): void {
    const session = this.#session;
    if (!session) return;
    this.#session = undefined;
    this.#draining = false;
    this.#waiting = [];
    this.#overdue = 0;
    this.#acks.detach();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      // Finished results are kept. If the broker was down for all this time, it may still accept them.
      const why = new ArusError("NOT_ASSIGNED", "the consumer has had no broker for its session timeout, so another may have the record");
      this.#acks.lose(why, (held) => !held.result);
    }, session.sessionTimeoutMs);
  }

  apply(event: Event["kind"]): void {
    if (!this.#session) return; // The consumer was aborted as the event arrived.
    // Events drive renewals too, because a background tab's timers are throttled and the broker's heartbeats are not.
    if (performance.now() > this.#renewAt) this.#renew(this.#session);
    if (event.case === "delivery") this.#receive(event.value);
    if (event.case === "gap") this.#member.onGap(event.value);
    if (event.case === "draining") this.#draining = true;
    this.#advance();
  }

  close(): void {
    this.#closing = true;
    this.#post({ case: "prefetch", value: { count: 0 } });
    this.#release(this.#waiting.length);
  }

  loseAll(why: ArusError): void {
    clearTimeout(this.#timer);
    this.#acks.lose(why);
  }

  #receive(delivery: Delivery): void {
    for (const entry of entriesOf(delivery)) {
      this.#acks.delivered(entry);
      this.#waiting.push({ ...entry, attempt: delivery.failures + 1 });
    }
  }

  /** Begins the handlers that there is room for, or gives back what it will not begin. */
  #advance(): void {
    if (this.#closing || this.#draining) this.#release(this.#waiting.length);
    for (let next; this.#hasRoom && (next = this.#waiting.shift()); ) {
      this.#overdue = Math.max(this.#overdue - 1, 0);
      void this.#run(next);
    }
    this.#member.onProgress();
  }

  get #hasRoom(): boolean {
    // A lost record, or the next of its key, may be delivered again, and must not run beside the old handler.
    const noneLost = this.#running === this.#acks.running;
    return noneLost && this.#running < (this.#member.concurrency ?? 1) && this.#acks.size < MAX_HELD;
  }

  async #run(waiting: Waiting): Promise<void> {
    const held = this.#acks.add(waiting);
    this.#running++;
    const fail = await handle(this.#member.handler, waiting, { attempt: waiting.attempt, signal: held.ownership.signal });
    this.#running--;
    this.#acks.settle(held, fail ?? "ack");
    this.#advance();
  }

  /**
   * Extends the leases of the records in progress. It gives back those that have waited a whole period, so that stuck
   * handlers do not keep them from other members.
   */
  #renew(session: Session): void {
    for (const value of this.#acks.offsets) this.#post({ case: "extend", value });
    this.#release(this.#overdue);
    this.#overdue = this.#waiting.length;
    this.#scheduleRenewal(session);
  }

  #scheduleRenewal(session: Session): void {
    const ms = Math.min(session.progressTimeoutMs / RENEWALS_PER_LEASE, MAX_RENEWAL_MS);
    this.#renewAt = performance.now() + ms;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#renew(session), ms);
  }

  /** Gives back the records that have waited longest. */
  #release(count: number): void {
    for (const value of byEpoch(this.#waiting.splice(0, count))) this.#post({ case: "release", value });
    this.#overdue = 0;
  }

  /** Sends a command that needs no retry of its own, because opening a new stream has the same effect. */
  #post(command: Command): void {
    const session = this.#session;
    session?.post(command, (refusal) => {
      if (refusal && !lostOwnership(refusal)) session.drop(refusal);
    });
  }
}
