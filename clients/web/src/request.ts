import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { requireFeature } from "./admin.js";
import { Backoff, within } from "./async.js";
import type { Connection } from "./connection.js";
import { abortError, ArusError, asArusError, invalid, withOutcome } from "./errors.js";
import type { Record as WireRecord } from "./gen/arus/v1/record_pb.js";
import { type Abortable, checkRange } from "./options.js";
import { type Header, headerOf, type OutgoingRecord, toText, toWire } from "./record.js";

export interface RequestOptions extends Pick<OutgoingRecord, "key" | "value" | "headers" | "route" | "producerTime">, Abortable {
  topic: string;
  /** How long to wait for the reply, up to an hour: 30 s by default. The request expires then. */
  timeoutMs?: number;
}

/** The answer to a request. */
export class Reply {
  readonly value: Uint8Array | null;
  readonly headers: readonly Header[];

  /** @internal */
  constructor(record: WireRecord | undefined) {
    this.value = record?.value ?? null;
    this.headers = record?.headers.map(headerOf) ?? [];
  }

  /** The value as UTF-8 text, or null if it is absent. */
  text(): string | null {
    return this.value && toText(this.value);
  }
}

const DEFAULT_TIMEOUT_MS = 30_000;
const MAX_TIMEOUT_MS = 3_600_000;

/** The connections whose clusters have the feature. A cluster never loses one. */
const supported = new WeakSet<Connection>();

/** @internal Fails unless the cluster has request and reply. */
export async function requireReplies(connection: Connection, signal: AbortSignal | undefined): Promise<void> {
  if (supported.has(connection)) return;
  await connection.open(signal, () => requireFeature(connection, "request-reply", signal));
  supported.add(connection);
}

/** @internal Stores a record and waits for its reply. It tries again only while the record is surely not stored. */
export async function request(connection: Connection, options: RequestOptions): Promise<Reply> {
  if (typeof options?.topic !== "string" || options.topic === "") throw invalid('a request needs a topic, as in { topic: "prices", value: "tea" }');
  const timeoutMs = checkRange("timeoutMs", options.timeoutMs ?? DEFAULT_TIMEOUT_MS, 1, MAX_TIMEOUT_MS);
  const form = { case: "record", value: toWire(options).wire } as const;
  const deadline = performance.now() + timeoutMs;
  // This is why the request is surely not stored, except while an attempt is under way.
  let refusal: ArusError | undefined = new ArusError("UNAVAILABLE", `the broker at ${connection.url} did not answer in ${timeoutMs} ms`, { retryable: true });

  const attempt = async (signal: AbortSignal) => {
    signal.throwIfAborted();
    refusal = undefined;
    const timeout = durationFromMs(Math.min(Math.max(Math.ceil(deadline - performance.now()), 1), timeoutMs));
    // The signal ends the call at the deadline, before the call's own timeout can.
    const response = await connection.callOnlyOnce(signal, (rpc, call) => rpc.request({ topic: options.topic, form, timeout }, call), 2 * timeoutMs);
    return new Reply(response.form.case === "record" ? response.form.value : undefined);
  };
  const late = () => refusal ?? timedOut(timeoutMs);
  return within(timeoutMs, late, options.signal, async (signal) => {
    await requireReplies(connection, signal);
    for (const pause = new Backoff(); ; await pause.wait(signal)) {
      try {
        return await attempt(signal);
      } catch (thrown) {
        if (signal.aborted) throw withOutcome(abortError(signal), refusal === undefined);
        const error = asArusError(thrown);
        if (error.reason === "REQUEST_TIMED_OUT") throw timedOut(timeoutMs);
        if (!error.retryable || error.outcomeUnknown) throw error;
        refusal = error;
      }
    }
  });
}

function timedOut(timeoutMs: number): ArusError {
  const message = `no reply came within ${timeoutMs} ms; the request may have been handled, or may be in a handler now`;
  return new ArusError("REQUEST_TIMED_OUT", message, { outcomeUnknown: true });
}
