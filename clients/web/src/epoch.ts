import type { ArusError } from "./errors.js";
import type { Assignment, Delivery } from "./gen/arus/v1/consume_pb.js";
import { entriesOf, type Entry } from "./record.js";
import type { Command, Session } from "./session.js";
import { lostOwnership } from "./dispatcher.js";

type Queued = { skipTo: bigint; onSkip?: () => void } | { bytes: bigint; entries: Iterator<Entry, void> };

/**
 * One unbroken pass of a member over a partition.
 *
 * What the epoch has yet to tell the broker is kept as state, and not as a queue of commands. One command is in
 * flight at a time, and its reply sends the next. That coalesces commits with no timer, and a new stream only has to
 * look at the state again.
 */
export class Epoch {
  /** The offset after the last record given to the handler or skipped, where a new stream resumes. */
  taken: bigint;
  revoking = false;
  /** The broker is done with it. */
  ended = false;

  #session: Session | undefined;
  /** The deliveries that wait for the handler. All of them came from the current #session. */
  #queue: Queued[] = [];
  /** It handles no more records. */
  #stopped = false;
  /** The offset after the last record that the handler finished, or that was skipped. */
  #processed: bigint;
  #committed: bigint;
  /** A Fail or a Release, to be sent. */
  #last: Command | undefined;
  #reporting = false;

  constructor(
    readonly assignment: Assignment,
    private readonly onReply: () => void,
  ) {
    this.taken = this.#processed = this.#committed = assignment.offset;
  }

  /** Whether the broker has yet to confirm something. */
  get hasUnconfirmed(): boolean {
    return !this.ended && (this.#last !== undefined || this.#processed > this.#committed);
  }

  /** Whether a new stream's assignment resumes this epoch where it stopped. */
  continuesAt({ topic, partition, offset }: Assignment): boolean {
    const same = topic === this.assignment.topic && partition === this.assignment.partition;
    return same && !this.ended && (this.#stopped || offset === this.taken);
  }

  /** Moves to another stream, or to none. What was queued will be delivered again. */
  attach(session: Session | undefined): void {
    this.#session = session;
    this.#queue = [];
    this.#reporting = false;
    this.#report();
  }

  enqueue(delivery: Delivery): void {
    if (this.#stopped) this.#credit(delivery.bytes);
    else this.#queue.push({ bytes: delivery.bytes, entries: entriesOf(delivery) });
  }

  /** Skips offsets that will not be delivered, once the records before them are processed. */
  skipTo(offset: bigint, onSkip?: () => void): void {
    if (this.#stopped) return;
    // Consecutive skips are merged, because the broker reports a position every few seconds however long a handler
    // takes.
    const last = this.#queue.at(-1);
    if (last && "skipTo" in last && !last.onSkip) this.#queue.pop();
    this.#queue.push({ skipTo: offset, onSkip });
  }

  /**
   * Returns the next record. Call it once the previous one is processed. It commits what it skips on the way, and
   * returns the bytes of finished deliveries to the flow-control window.
   */
  take(): Entry | undefined {
    for (let first; (first = this.#queue[0]); this.#queue.shift()) {
      if ("skipTo" in first) {
        first.onSkip?.();
        if (first.skipTo > this.taken) this.commit((this.taken = first.skipTo));
        continue;
      }
      const next = first.entries.next();
      if (!next.done) {
        this.taken = next.value.offset + 1n;
        return next.value;
      }
      this.#credit(first.bytes);
    }
    return undefined;
  }

  /** Notes that all before the offset is processed. */
  commit(offset: bigint): void {
    this.#processed = offset;
    this.#report();
  }

  attemptAt(offset: bigint): number {
    return 1 + (offset === this.assignment.offset ? this.assignment.failures : 0);
  }

  /** Handles no more records, and returns its queued deliveries' bytes to the flow-control window. */
  stop(): void {
    this.#stopped = true;
    for (const queued of this.#queue.splice(0)) if ("bytes" in queued) this.#credit(queued.bytes);
  }

  end(): void {
    this.stop();
    this.ended = true;
  }

  /** Stops, and queues a Fail or a Release for the broker, unless one is queued already. */
  finishWith(command: Command): void {
    this.stop();
    this.#last ??= command;
    this.#report();
  }

  /** Sends the next commit, Fail or Release, unless a command is in flight. */
  #report(): void {
    const session = this.#session;
    if (!session || this.#reporting || !this.hasUnconfirmed) return;
    const offset = this.#processed;
    // A Fail commits what is before it; a Release does not.
    const last = this.#last?.case === "fail" || offset <= this.#committed ? this.#last : undefined;
    this.#reporting = true;
    session.post(last ?? { case: "commit", value: { epoch: this.assignment.epoch, offset } }, (refusal?: ArusError) => {
      this.#reporting = false;
      if (!last && (!refusal || refusal.reason === "COMMIT_BEHIND")) this.#committed = offset;
      else if (!refusal || lostOwnership(refusal)) this.end();
      else session.drop(refusal); // The next stream sends it again, if trying again can help.
      this.#report();
      this.onReply();
    });
  }

  #credit(bytes: bigint): void {
    this.#session?.post({ case: "credit", value: { epoch: this.assignment.epoch, bytes } });
  }
}
