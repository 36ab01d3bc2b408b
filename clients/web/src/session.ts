import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { type Backoff, childOf } from "./async.js";
import type { Connection, OpenInit } from "./connection.js";
import { abortError, type ArusError, asArusError, fromWire, isTransient, unavailable } from "./errors.js";
import { AssignedSchema, type CommandSchema, type Event, OpenedSchema } from "./gen/arus/v1/consume_pb.js";

export type Command = NonNullable<MessageInitShape<typeof CommandSchema>["kind"]>;
type OnReply = (refusal: ArusError | undefined) => void;

/** The broker sends something every 2 s, so this much silence means that the stream is dead. */
const SILENCE_MS = 8000;
const MAX_COMMANDS = 4096;

/** One Subscribe stream, of a reader or a consumer, and the Control calls that go with it. */
export class Session {
  opened = create(OpenedSchema);
  /** The session's first Assigned event, which lists all that it held when it opened. */
  assigned = create(AssignedSchema);
  /** The broker ended the stream with no error, as it does after a Leave. */
  completed = false;

  readonly #connection: Connection;
  readonly #life: AbortController;
  readonly #events: AsyncGenerator<Event, void>;
  readonly #startedAt = performance.now();
  /** Set while next is waiting. */
  #watchdog: ReturnType<typeof setTimeout> | undefined;
  readonly #outbox: { command: Command; onReply?: OnReply }[] = [];
  #sending = false;

  /** Makes one attempt, and waits for the events that every session begins with. */
  static async open(connection: Connection, open: OpenInit, signal: AbortSignal): Promise<Session> {
    const session = new Session(connection, open, signal);
    for (;;) {
      const event = await session.next();
      if (event.case === "opened") session.opened = event.value;
      if (event.case === "assigned") {
        session.assigned = event.value;
        return session;
      }
    }
  }

  private constructor(connection: Connection, open: OpenInit, signal: AbortSignal) {
    this.#connection = connection;
    this.#life = childOf(signal);
    this.#events = connection.subscribe(open, this.#life.signal, () => {
      if (this.#watchdog !== undefined) this.#watch();
    });
  }

  /** Aborts when the session ends. */
  get signal(): AbortSignal {
    return this.#life.signal;
  }

  get sessionTimeoutMs(): number {
    return this.opened.sessionTimeout ? durationMs(this.opened.sessionTimeout) : 0;
  }

  get progressTimeoutMs(): number {
    return this.opened.progressTimeout ? durationMs(this.opened.progressTimeout) : Infinity;
  }

  /** Opens a session in place of this one. It gives up only when the signal aborts or the broker refuses for good. */
  async reopen(open: () => OpenInit, pause: Backoff, signal: AbortSignal): Promise<Session> {
    pause.resetAfter(this.#startedAt);
    for (;;) {
      await pause.wait(signal);
      try {
        return await Session.open(this.#connection, open(), signal);
      } catch (error) {
        if (!isTransient(asArusError(error))) throw error;
      }
    }
  }

  /** Returns the next event, or throws why the session has ended. */
  async next(): Promise<Event["kind"]> {
    const { signal } = this.#life;
    this.#watch();
    try {
      const result = await this.#events.next();
      this.completed = result.done === true && !signal.aborted;
      if (result.done) this.drop(unavailable(`the broker at ${this.#connection.url} ended the stream`));
      else if (!signal.aborted) return result.value.kind;
    } catch (error) {
      this.drop(asArusError(error));
    } finally {
      clearTimeout(this.#watchdog);
      this.#watchdog = undefined;
    }
    throw abortError(signal);
  }

  /** Ends the stream, without leaving a group. Replies that are still due never come. */
  drop(why: ArusError): void {
    this.#life.abort(why);
  }

  /** Ends the stream because the broker is about to. */
  dropForDrain(): void {
    this.drop(unavailable(`the broker at ${this.#connection.url} is shutting down`));
  }

  /** Queues a command. One Control call is in flight at a time, which keeps commands in order. */
  post(command: Command, onReply?: OnReply): void {
    if (this.#life.signal.aborted) return;
    this.#outbox.push({ command, onReply });
    if (!this.#sending) void this.#send();
  }

  async #send(): Promise<void> {
    const { signal } = this.#life;
    this.#sending = true;
    await Promise.resolve(); // Commands that are posted together share a call.
    try {
      while (this.#outbox.length > 0) {
        const posted = this.#outbox.splice(0, MAX_COMMANDS);
        const request = { sessionId: this.opened.sessionId, commands: posted.map(({ command }) => ({ kind: command })) };
        const { replies } = await this.#connection.call(signal, (rpc, call) => rpc.control(request, call));
        for (const [index, { error }] of replies.entries()) {
          if (signal.aborted) return;
          const refusal = error && fromWire(error);
          if (refusal?.reason === "SESSION_NOT_FOUND") throw refusal;
          posted[index]?.onReply?.(refusal);
        }
      }
      this.#sending = false;
    } catch (thrown) {
      const error = asArusError(thrown);
      if (error.reason !== "SESSION_NOT_FOUND") return this.drop(error);
      // The stream is about to end, and only its error says whether a member may rejoin.
      const timer = setTimeout(() => this.drop(unavailable(error.message)), SILENCE_MS);
      signal.addEventListener("abort", () => clearTimeout(timer));
    }
  }

  #watch(): void {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => {
      this.drop(unavailable(`the broker at ${this.#connection.url} has been silent for ${SILENCE_MS} ms`));
    }, SILENCE_MS);
  }
}

/** Opens the first session of a reader or a consumer, whose life ends if that fails. */
export async function firstSession(connection: Connection, open: () => OpenInit, life: AbortController): Promise<Session> {
  try {
    return await connection.open(life.signal, () => Session.open(connection, open(), life.signal));
  } catch (error) {
    life.abort(error);
    throw error;
  }
}
