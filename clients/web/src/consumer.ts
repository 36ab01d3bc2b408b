import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { Backoff, childOf, onAbort } from "./async.js";
import type { Connection, OpenInit } from "./connection.js";
import { ArusError, asArusError, fromWire, invalid, isTransient, unavailable } from "./errors.js";
import { GroupMode } from "./gen/arus/v1/group_pb.js";
import type { Handler } from "./handler.js";
import { MAX_HELD } from "./ack-tracker.js";
import { notify, type Abortable, checkRange, reportGap, type StreamOptions, topicsOf, toPosition, windowOf } from "./options.js";
import { Partitions } from "./partitions.js";
import { Queue } from "./queue.js";
import { firstSession, type Session } from "./session.js";
import type { RejoinState, Member, Dispatcher } from "./dispatcher.js";

/** How a group's members share records: by partition, or one by one with each key in order. */
export type Mode = "stream" | "queue";

export interface ConsumerOptions extends StreamOptions {
  /** The group, which its first member creates. */
  group: string;
  /** The mode that the group must have, or is created with. By default any will do, and a new group is a stream group. */
  mode?: Mode;
  /** How many handlers run at once, up to 10,000. The default is one for each partition of a stream group, and 1 in a queue. */
  concurrency?: number;
  /** How many of a queue's records it may hold, up to 10,000. By default the broker sizes this from its concurrency and speed. */
  prefetch?: number;
  /** A member that comes back under its id within the session timeout keeps its partitions. The default is a new id. */
  memberId?: string;
  /** How long partitions or records wait for this member after its stream breaks: 10 s by default. */
  sessionTimeoutMs?: number;
  /**
   * How long it may hold records and commit none before it is evicted: 5 minutes by default. In a
   * queue it is the lease, which the consumer extends for as long as a handler runs.
   */
  progressTimeoutMs?: number;
  /** Called when a partition cannot be read, or the group is not bound to a topic. The consumer waits. The default is a console warning. */
  onStalled?: (error: ArusError) => void;
}

/** One partition may use at most this fraction of the window, so that a slow one does not hold up the others. */
const PARTITION_SHARE = 4n;
/** How long after its stream broke a closing member still tries to rejoin in order to leave. It is longer than a failover. */
const LEAVE_WAIT_MS = 3000;

/**
 * A member of a group. It joins, joins again after a broken stream, and leaves.
 *
 * It does not promise the broker heartbeats, because a background tab's timers are throttled. Its open stream shows
 * that it is alive.
 */
export class Consumer {
  /** Resolves when {@link close} has finished. Rejects if the consumer ends in any other way. */
  readonly closed: Promise<void>;
  readonly memberId: string;
  readonly mode: Mode;

  readonly #options: ConsumerOptions;
  readonly #life: AbortController;
  readonly #sessionTimeoutMs: number;
  readonly #dispatcher: Dispatcher;

  /** Unset between streams. */
  #session: Session | undefined;
  #closing = false;
  /** Leave was sent on this stream. */
  #leaving = false;
  /** The deadline for leaving, set when a stream breaks. Once the consumer is closing, new streams do not extend it. */
  #leaveBy: number | undefined;
  /** Ends a close that has no stream. */
  #closeTimer: ReturnType<typeof setTimeout> | undefined;

  /** @internal */
  static async open(connection: Connection, options: ConsumerOptions, handler: Handler): Promise<Consumer> {
    if (typeof handler !== "function") throw invalid("a consumer needs a handler as its second argument");
    const open = () => openMessage(options);
    open(); // Bad options fail before anything is begun.
    const life = childOf(options.signal);
    return new Consumer(options, handler, life, await firstSession(connection, open, life));
  }

  private constructor(options: ConsumerOptions, handler: Handler, life: AbortController, session: Session) {
    this.memberId = session.opened.memberId;
    this.mode = session.opened.mode === GroupMode.QUEUE ? "queue" : "stream";
    this.#options = { ...options, topics: topicsOf(options), memberId: this.memberId, mode: this.mode };
    this.#life = life;
    this.#sessionTimeoutMs = session.sessionTimeoutMs;
    const member: Member = {
      handler,
      concurrency: options.concurrency,
      onGap: (gap) => reportGap(this.#options, gap),
      onProgress: () => this.#advance(),
    };
    this.#dispatcher = this.mode === "queue" ? new Queue(member) : new Partitions(member);
    this.closed = new Promise((resolve, reject) => {
      onAbort(life.signal, (error) => {
        this.#detach();
        this.#dispatcher.loseAll(error);
        if (error.reason === "CLOSED") resolve();
        else reject(error);
      });
    });
    // A failure that nobody awaits shows in the console. An abort should not, since the caller asked for it.
    onAbort(life.signal, (error) => {
      if (error.reason === "ABORTED") this.closed.catch(() => undefined);
    });
    this.#run(session).catch((error: unknown) => this.#giveUp(asArusError(error)));
  }

  /**
   * Waits for the handlers that are running, reports their results and leaves the group. The signal
   * stops the waiting, and what is not confirmed is then delivered again. A handler must not await it.
   */
  async close({ signal }: Abortable = {}): Promise<void> {
    if (!this.#closing) this.#dispatcher.close();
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
      if (signal.aborted || !isTransient(why)) throw why;
      this.#detach();
      const evicted = why.reason === "MEMBER_EVICTED";
      if (evicted) this.#dispatcher.loseAll(why);
      this.#leaveBy = evicted ? 0 : (this.#leaveBy ?? performance.now() + LEAVE_WAIT_MS);
      this.#advance();
      notify(this.#options.onDisconnect, why);
      session = await session.reopen(() => openMessage(this.#options, this.#dispatcher.rejoinState()), pause, signal);
    }
  }

  /** Applies a stream's events, and returns why it ended. */
  async #serve(session: Session): Promise<ArusError> {
    this.#attach(session);
    for (;;) {
      const event = await session.next().catch(asArusError);
      if (event instanceof ArusError) return event;
      if (event.case !== "stalled" && event.case !== "unbound") this.#dispatcher.apply(event);
      else if (event.value.error) notify(this.#options.onStalled ?? console.warn, fromWire(event.value.error));
    }
  }

  #attach(session: Session): void {
    this.#life.signal.throwIfAborted(); // Otherwise nothing would stop the dispatcher's timers.
    this.#detach();
    this.#session = session;
    if (!this.#closing) this.#leaveBy = undefined;
    this.#dispatcher.attach(session);
    this.#advance();
  }

  #detach(): void {
    clearTimeout(this.#closeTimer);
    this.#session = this.#closeTimer = undefined;
    this.#leaving = false;
    this.#dispatcher.detach();
  }

  /** Continues a close, if its next step is due. */
  #advance(): void {
    if (this.#life.signal.aborted || !this.#closing) return;
    const session = this.#session;
    const { finished } = this.#dispatcher;
    if (!session) {
      const ms = finished ? (this.#leaveBy ?? 0) - performance.now() : this.#sessionTimeoutMs;
      if (finished && ms <= 0) return this.#left(); // The session timeout frees what it held.
      this.#closeTimer ??= setTimeout(() => {
        this.#giveUp(unavailable("no broker confirmed the consumer's last results, so some records may be delivered again"));
      }, ms);
    } else if (finished && !this.#leaving) {
      this.#leaving = true;
      session.post({ case: "leave", value: {} }, (refusal) => {
        if (refusal?.retryable) session.drop(refusal); // The next stream sends it again.
        else this.#left();
      });
    }
  }

  /** Ends the consumer. That is no failure if it was closing, and all its work is confirmed. */
  #giveUp(why: ArusError): void {
    if (this.#closing && this.#dispatcher.finished) this.#left();
    else this.#life.abort(why);
  }

  #left(): void {
    this.#life.abort(new ArusError("CLOSED", "the consumer is closed"));
  }
}

/** Returns the Open of a first join or, given the member's state, that of a rejoin. */
function openMessage(options: ConsumerOptions, rejoinState?: RejoinState): OpenInit {
  if ("filters" in options) {
    throw invalid("a consumer has no filters; give its group bindings, as with arus group update --bind");
  }
  const duration = (name: "sessionTimeoutMs" | "progressTimeoutMs") => {
    const ms = options[name];
    return ms === undefined ? undefined : durationFromMs(checkRange(name, ms));
  };
  // It has the fields of both modes, since the group may be of either.
  const join = {
    group: options.group,
    topics: topicsOf(options),
    start: toPosition(options.from),
    memberId: options.memberId,
    mode: toMode(options.mode),
    sessionTimeout: duration("sessionTimeoutMs"),
    progressTimeout: duration("progressTimeoutMs"),
    releases: true,
    commitsEach: true,
    rejoin: rejoinState !== undefined,
    concurrency: checkRange("concurrency", options.concurrency ?? 1, 1, MAX_HELD),
    prefetch: options.prefetch === undefined ? 0 : checkRange("prefetch", options.prefetch, 1, MAX_HELD),
    attemptTimeUs: BigInt(Date.now()) * 1000n,
    ...rejoinState,
  };
  const windowBytes = windowOf(options);
  return { role: { case: "join", value: join }, windowBytes, partitionWindowBytes: windowBytes / PARTITION_SHARE || 1n };
}

function toMode(mode: Mode | undefined): GroupMode {
  if (mode === undefined) return GroupMode.UNSPECIFIED;
  if (mode === "stream") return GroupMode.STREAM;
  if (mode === "queue") return GroupMode.QUEUE;
  throw invalid(`mode is ${String(mode)}; use "stream" or "queue", or leave it out`);
}
