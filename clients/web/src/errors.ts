import { type Error as WireError, Reason as WireReason } from "./gen/arus/v1/error_pb.js";

/** The stable name of a kind of failure: one of the broker's catalogue, or one of the client's own four. */
export type Reason =
  | Exclude<keyof typeof WireReason, "UNSPECIFIED">
  | "ABORTED"
  | "BUFFER_FULL"
  | "CLOSED"
  | "DELIVERY_TIMEOUT";

/** A failure that the broker or this library reports. */
export class ArusError extends Error {
  override readonly name = "ArusError";
  /** What went wrong, for programs. */
  readonly reason: Reason;
  /** Whether the same call may succeed later. */
  readonly retryable: boolean;
  /** Whether the record may have been stored despite the failure. Sending it again may then store it twice. */
  readonly outcomeUnknown: boolean;

  constructor(reason: Reason, message: string, options: ErrorOptions & { retryable?: boolean; outcomeUnknown?: boolean } = {}) {
    super(message, options);
    this.reason = reason;
    this.retryable = options.retryable ?? false;
    this.outcomeUnknown = options.outcomeUnknown ?? false;
  }
}

export function fromWire({ reason, message, retryable }: WireError, cause?: unknown): ArusError {
  // A newer broker may give a reason that has no name here.
  const name = (reason !== WireReason.UNSPECIFIED && (WireReason[reason] as Reason | undefined)) || "INTERNAL";
  return new ArusError(name, message, { retryable, outcomeUnknown: reason === WireReason.OUTCOME_UNKNOWN, cause });
}

/** Converts any thrown value to an ArusError, the only type that callers see. */
export function asArusError(cause: unknown): ArusError {
  return cause instanceof ArusError ? cause : new ArusError("INTERNAL", String(cause), { cause });
}

export function invalid(message: string): ArusError {
  return new ArusError("INVALID_REQUEST", message);
}

export function unavailable(message: string): ArusError {
  return new ArusError("UNAVAILABLE", message, { retryable: true });
}

/** The error of an aborted signal. The library aborts its own signals with the error itself. */
export function abortError(signal: AbortSignal): ArusError {
  const cause: unknown = signal.reason;
  return cause instanceof ArusError ? cause : new ArusError("ABORTED", `aborted by its signal: ${String(cause)}`, { cause });
}

/** Returns the same failure, saying whether the record may be stored. */
export function withOutcome(error: ArusError, outcomeUnknown: boolean): ArusError {
  if (error.outcomeUnknown === outcomeUnknown) return error;
  const message = outcomeUnknown ? `${error.message}; the record may or may not be stored` : error.message;
  return new ArusError(error.reason, message, { retryable: error.retryable, outcomeUnknown, cause: error.cause });
}

/** Whether another attempt may get past this failure. */
export function isTransient(error: ArusError): boolean {
  return error.retryable || error.reason === "INTERNAL";
}
