import { durationFromMs, durationMs } from "@bufbuild/protobuf/wkt";
import { Backoff, childOf, onAbort } from "./async.js";
import type { Connection, OpenInit } from "./connection.js";
import { Epoch } from "./epoch.js";
import { ArusError, asArusError, fromWire, passing, unavailable } from "./errors.js";
import type { Assignment, Event } from "./gen/arus/v1/consume_pb.js";
import { GroupMode } from "./gen/arus/v1/group_pb.js";
import { failCommand, type Handler } from "./handler.js";
import { notify, type Abortable, checkRange, reportGap, type StreamOptions, topicsOf, toPosition, windowOf } from "./options.js";
import type { Entry } from "./record.js";
import { firstSession, type Session } from "./session.js";

export interface ConsumerOptions extends StreamOptions {
  /** The group, which its first member creates. */
  group: string;
  /** A member that comes back under its id within the session timeout keeps its partitions. The default is a new id. */
  memberId?: string;
  /** How long partitions wait for this member after its stream breaks: 10 s by default. */
  sessionTimeoutMs?: number;
  /** How long it may hold records and commit none before it is evicted: 5 minutes by default. */
  progressTimeoutMs?: number;
  /** Told when a partition cannot be read. The broker keeps trying. The default is a console warning. */
  onStalled?: (error: ArusError) => void;
}

/** One partition may use this share of the window, so that a slow one does not hold up the others. */
const PARTITION_SHARE = 4n;
/** How long a draining broker is kept waiting for the records in hand. What ends later is committed on the next stream. */
const DRAIN_WAIT_MS = 200;
/** How long after its stream broke a closing member still tries to rejoin, only to leave. That outlasts a failover. */
const LEAVE_WAIT_MS = 3000;

/** A partition that is held, or whose handler is still finishing. It outlasts epochs, so a new one waits for the old one's handler. */
interface Partition {
  readonly key: string;
  epoch: Epoch | undefined;
  /** The handler's signal, until the partition is lost. */
  tenure: AbortController;
  busy: boolean;
}

/**
 * A member of a group. It handles its partitions in parallel, and each one's records in order.
 *
 * It promises the broker no heartbeats, since a background tab's timers are throttled: its open
 * stream shows that it is alive.
 */
export class Consumer {
  /** Resolves when {@link close} has finished. Rejects if the consumer ends in any other way. */
  readonly closed: Promise<void>;
  readonly memberId: string;

  readonly #options: ConsumerOptions;
  readonly #handler: Handler;
  readonly #life: AbortController;
  readonly #sessionTimeoutMs: number;
  readonly #partitions = new Map<string, Partition>();
  readonly #byEpoch = new Map<bigint, Partition>();

  /** Unset between streams. Handlers then wait, since their partitions may be moving. */
  #session: Session | undefined;
  #draining = false;
  #closing = false;
  /** Leave was sent on this stream. */
  #leaving = false;
  /** Set by a broken stream. Once it is closing, new streams do not put it off. */
  #leaveBy: number | undefined;
  /** Ends a drain, or a close that has no stream. */
  #patience: ReturnType<typeof setTimeout> | undefined;

  /** @internal */
  static async open(connection: Connection, options: ConsumerOptions, handler: Handler): Promise<Consumer> {
    if (typeof handler !== "function") throw new ArusError("INVALID_REQUEST", "a consumer needs a handler as its second argument");
    const open = openMessage(options, []);
    const life = childOf(options.signal);
    return new Consumer(options, handler, life, await firstSession(connection, open, life));
  }

  private constructor(options: ConsumerOptions, handler: Handler, life: AbortController, session: Session) {
    const { memberId = "", sessionTimeout } = session.opened ?? {};
    this.memberId = memberId;
    this.#options = { ...options, topics: topicsOf(options), memberId };
    this.#handler = handler;
    this.#life = life;
    this.#sessionTimeoutMs = sessionTimeout ? durationMs(sessionTimeout) : 0;
    this.closed = new Promise((resolve, reject) => {
      onAbort(life.signal, (error) => {
        this.#detach();
        this.#loseAll(error);
        if (error.reason === "CLOSED") resolve();
        else reject(error);
      });
    });
    // A failure that nobody awaits shows in the console. An abort is no news to whoever asked for it.
    onAbort(life.signal, (error) => {
      if (error.reason === "ABORTED") this.closed.catch(() => undefined);
    });
    this.#run(session).catch((error: unknown) => this.#giveUp(asArusError(error)));
  }

  /**
   * Waits for the handlers that are running, commits and leaves the group. The signal stops the
   * waiting, and what is not committed is then delivered again. A handler must not await it.
   */
  async close({ signal }: Abortable = {}): Promise<void> {
    this.#closing = true;
    this.#advance();
    const unlink = onAbort(signal, (error) => this.#life.abort(error));
    try {
      await this.closed;
    } finally {
      unlink();
    }
  }

  /** Serves one stream after another, until it throws why the consumer ends. */
  async #run(session: Session): Promise<never> {
    const { signal } = this.#life;
    for (const pause = new Backoff(); ; notify(this.#options.onReconnect)) {
      const why = await this.#serve(session);
      if (this.#leaving && session.completed) this.#left();
      if (signal.aborted || !passing(why)) throw why;
      this.#detach();
      const evicted = why.reason === "MEMBER_EVICTED";
      if (evicted) this.#loseAll(why);
      this.#leaveBy = evicted ? 0 : (this.#leaveBy ?? performance.now() + LEAVE_WAIT_MS);
      this.#advance();
      notify(this.#options.onDisconnect, why);
      const held = [...this.#partitions.values()].flatMap(({ epoch }) => (epoch && !epoch.ended ? [epoch] : []));
      session = await session.reopen(openMessage(this.#options, held), pause, signal);
    }
  }

  /** Applies a stream's events, and returns why it ended. */
  async #serve(session: Session): Promise<ArusError> {
    this.#attach(session);
    for (;;) {
      const event = await session.next().catch(asArusError);
      if (event instanceof ArusError) return event;
      this.#apply(session, event);
      this.#advance();
    }
  }

  /** Epochs that came back go on, with what the last stream left unconfirmed sent again. The others end. */
  #attach(session: Session): void {
    this.#detach();
    this.#session = session;
    if (!this.#closing) this.#leaveBy = undefined;
    const held = new Set(session.assigned.map(keyOf));
    for (const partition of this.#partitions.values()) {
      if (!held.has(partition.key)) this.#lose(partition);
    }
    for (const assignment of session.assigned) {
      const epoch = this.#byEpoch.get(assignment.epoch)?.epoch;
      if (epoch?.continuesAt(assignment)) {
        epoch.attach(session);
      } else {
        this.#begin(assignment);
      }
    }
    this.#advance();
  }

  #detach(): void {
    clearTimeout(this.#patience);
    this.#session = this.#patience = undefined;
    this.#draining = this.#leaving = false;
    for (const { epoch } of this.#partitions.values()) epoch?.attach(undefined);
  }

  #apply(session: Session, event: Event["kind"]): void {
    const partition = event.value && "epoch" in event.value ? this.#byEpoch.get(event.value.epoch) : undefined;
    const epoch = partition?.epoch;
    switch (event.case) {
      case "assigned":
        for (const assignment of event.value.assignments) this.#begin(assignment);
        break;
      case "delivery":
        if (epoch) epoch.enqueue(event.value);
        else session.post({ case: "credit", value: { epoch: event.value.epoch, bytes: event.value.bytes } });
        break;
      case "gap":
        epoch?.enqueueGap(event.value);
        break;
      case "revoking":
        if (epoch) epoch.revoking = true;
        epoch?.stop();
        break;
      case "unassigned":
        if (partition) this.#lose(partition, event.value.error && fromWire(event.value.error));
        break;
      case "stalled":
        if (event.value.error) notify(this.#options.onStalled ?? console.warn, fromWire(event.value.error));
        break;
      case "draining":
        this.#draining = true;
        this.#patience ??= setTimeout(() => session.dropForDrain(), DRAIN_WAIT_MS);
        break;
    }
    if (partition && !partition.busy) this.#work(partition).catch((error: unknown) => this.#life.abort(asArusError(error)));
  }

  /** Starts an epoch, which ends its partition's last one. */
  #begin(assignment: Assignment): void {
    const key = keyOf(assignment);
    const partition = this.#partitions.get(key) ?? { key, epoch: undefined, tenure: new AbortController(), busy: false };
    this.#endEpoch(partition);
    if (partition.tenure.signal.aborted) partition.tenure = new AbortController();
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
    if (!partition.busy) this.#partitions.delete(partition.key);
    partition.tenure.abort(why);
  }

  #loseAll(why: ArusError): void {
    for (const partition of this.#partitions.values()) this.#lose(partition, why);
  }

  /** Handles what a partition has queued, through changes of epoch, and releases it if it is being revoked. */
  async #work(partition: Partition): Promise<void> {
    partition.busy = true;
    for (let epoch, next; (epoch = partition.epoch) && !this.#closing && !this.#draining && (next = epoch.take()); ) {
      if ("gap" in next) {
        reportGap(this.#options, next.gap);
        epoch.processed = next.gap.endOffset;
      } else {
        await this.#handle(epoch, next, partition.tenure.signal);
      }
      epoch.report();
    }
    partition.busy = false;
    const { epoch } = partition;
    if (epoch?.revoking) epoch.finishWith({ case: "release", value: { epoch: epoch.assignment.epoch } });
    if (!epoch && this.#partitions.get(partition.key) === partition) this.#partitions.delete(partition.key);
    this.#advance();
  }

  async #handle(epoch: Epoch, { record, offset }: Entry, signal: AbortSignal): Promise<void> {
    const handler = this.#handler;
    try {
      await handler(record, { attempt: epoch.attemptAt(offset), signal });
      epoch.processed = offset + 1n;
    } catch (thrown) {
      // A lost partition's epoch has ended, and so sends nothing.
      epoch.finishWith(failCommand(epoch.assignment.epoch, offset, thrown));
    }
  }

  /** Takes the next step of a close or a drain, if its time has come. */
  #advance(): void {
    if (this.#life.signal.aborted || !(this.#closing || this.#draining)) return;
    const session = this.#session;
    const finished = this.#finished;
    if (!session) {
      const ms = finished ? (this.#leaveBy ?? 0) - performance.now() : this.#sessionTimeoutMs;
      if (finished && ms <= 0) return this.#left(); // The session timeout frees the partitions.
      this.#patience ??= setTimeout(() => {
        this.#giveUp(unavailable("no broker confirmed the consumer's last commits, so some records may be delivered again"));
      }, ms);
    } else if (finished && !this.#closing) {
      session.dropForDrain();
    } else if (finished && !this.#leaving) {
      this.#leaving = true;
      session.post({ case: "leave", value: {} }, (refusal) => {
        if (refusal?.retryable) session.drop(refusal); // The next stream sends it again.
        else this.#left();
      });
    }
  }

  /** Whether no handler runs, and the broker has confirmed everything. */
  get #finished(): boolean {
    return ![...this.#partitions.values()].some(({ busy, epoch }) => busy || epoch?.owes);
  }

  /** Ends the consumer. That is no failure if it was closing, and all its work is confirmed. */
  #giveUp(why: ArusError): void {
    if (this.#closing && this.#finished) this.#left();
    else this.#life.abort(why);
  }

  #left(): void {
    this.#life.abort(new ArusError("CLOSED", "the consumer is closed"));
  }
}

function keyOf({ topic, partition }: Assignment): string {
  return `${topic}/${partition}`;
}

function openMessage(options: ConsumerOptions, held: Epoch[]): OpenInit {
  const duration = (name: "sessionTimeoutMs" | "progressTimeoutMs") => {
    const ms = options[name];
    return ms === undefined ? undefined : durationFromMs(checkRange(name, ms));
  };
  const join = {
    group: options.group,
    topics: topicsOf(options),
    start: toPosition(options.from),
    memberId: options.memberId,
    mode: GroupMode.STREAM,
    sessionTimeout: duration("sessionTimeoutMs"),
    progressTimeout: duration("progressTimeoutMs"),
    releases: true,
    resume: held.map((epoch) => ({ epoch: epoch.assignment.epoch, offset: epoch.taken })),
  };
  const windowBytes = windowOf(options);
  return { role: { case: "join", value: join }, windowBytes, partitionWindowBytes: windowBytes / PARTITION_SHARE || 1n };
}
