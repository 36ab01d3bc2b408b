import { durationFromMs } from "@bufbuild/protobuf/wkt";
import { invalid } from "./errors.js";
import type { Entry, ReceivedRecord } from "./record.js";
import type { Command } from "./session.js";

/**
 * Processes one record. If it returns or resolves, the record is committed or acknowledged. If it throws, the record uses one attempt and
 * is delivered again after the group's backoff. Its partition, or in a queue its key, waits until then. After the last attempt the record
 * is dead-lettered. Throw {@link Reject} or {@link RetryAfter} to change that.
 */
export type Handler = (record: ReceivedRecord, context: HandlerContext) => unknown;

export interface HandlerContext {
  /** Which try this is, from 1. */
  attempt: number;
  /** Aborts if the partition or the record is lost, or the consumer is aborted. An exception after that uses no attempt. */
  signal: AbortSignal;
}

/** Thrown by a handler, it dead-letters the record at once. */
export class Reject extends Error {
  override readonly name = "Reject";
}

/**
 * Thrown by a handler, it uses an attempt and waits for delayMs in place of the group's backoff.
 * A delay that is not positive, as until a time that has passed, retries at once.
 */
export class RetryAfter extends Error {
  override readonly name = "RetryAfter";

  constructor(
    readonly delayMs: number,
    message = "the handler asked for a retry",
    options?: ErrorOptions,
  ) {
    super(message, options);
    if (!Number.isFinite(delayMs) || delayMs > Number.MAX_SAFE_INTEGER) throw invalid(`delayMs is ${delayMs}; use a number of milliseconds`);
  }
}

/** The broker keeps no more than this many bytes. */
const MAX_ERROR_LENGTH = 1024;

/** @internal Calls the handler, and returns the Fail to send if it throws. */
export async function handle(handler: Handler, entry: Entry, context: HandlerContext): Promise<Command | undefined> {
  try {
    await handler(entry.record, { ...context });
    return undefined;
  } catch (thrown) {
    return failCommand(entry, context.attempt, thrown);
  }
}

function failCommand({ epoch, offset }: Entry, attempt: number, thrown: unknown): Command {
  const delayMs = thrown instanceof RetryAfter ? Math.max(Math.ceil(thrown.delayMs), 0) : undefined;
  return {
    case: "fail",
    value: {
      epoch,
      offset,
      attempt,
      error: describe(thrown).slice(0, MAX_ERROR_LENGTH),
      reject: thrown instanceof Reject,
      delay: delayMs === undefined ? undefined : durationFromMs(delayMs),
    },
  };
}

function describe(thrown: unknown): string {
  try {
    return String(thrown);
  } catch {
    return "the handler threw a value that has no text";
  }
}
