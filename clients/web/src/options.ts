import { create } from "@bufbuild/protobuf";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { ArusError } from "./errors.js";
import type { Gap as WireGap } from "./gen/arus/v1/consume_pb.js";
import { Edge, PositionSchema, type Position as WirePosition } from "./gen/arus/v1/record_pb.js";

export interface Abortable {
  /** Ends the operation with the reason ABORTED. For a producer, reader or consumer, it applies for as long as that is open. */
  signal?: AbortSignal;
}

/** A place in a partition: an end, an offset, or the first record stored at or after a time. */
export type Position = "earliest" | "latest" | bigint | Date;

/** Offsets that retention or a repair removed before they were read. The holes that compaction and erasure leave are not gaps. */
export interface Gap {
  topic: string;
  partition: number;
  startOffset: bigint;
  /** The offset after the last that is missing. */
  endOffset: bigint;
}

/** What readers and consumers have in common. */
export interface StreamOptions extends Abortable {
  topics: readonly string[];
  /** Where to start; "earliest" by default. For a group, only in topics that are new to it. */
  from?: Position;
  /** How much the broker may send ahead: 4 MiB by default. One delivery may exceed it. */
  bufferBytes?: number;
  /** Called for records that no longer exist, at the point where they would have been delivered. The default is a console warning. */
  onGap?: (gap: Gap) => void;
  /** Called when the stream breaks. The client is already reconnecting. */
  onDisconnect?: (error: ArusError) => void;
  /** Called when the client has reconnected. */
  onReconnect?: () => void;
}

export function topicsOf({ topics }: StreamOptions): string[] {
  if (Array.isArray(topics) && topics.length > 0 && topics.every((topic) => typeof topic === "string")) return [...topics];
  throw new ArusError("INVALID_REQUEST", 'topics must be an array of one name or more, such as ["orders"]');
}

export function windowOf(options: StreamOptions): bigint {
  return BigInt(checkRange("bufferBytes", options.bufferBytes ?? 4 << 20));
}

export function reportGap(options: StreamOptions, { topic, partition, startOffset, endOffset }: WireGap): void {
  const gap = { topic, partition, startOffset, endOffset };
  if (options.onGap) notify(options.onGap, gap);
  else console.warn("arus: records were removed before they were read", gap);
}

export function toPosition(from: Position = "earliest"): WirePosition {
  if (from === "earliest" || from === "latest") {
    return create(PositionSchema, { at: { case: "edge", value: from === "latest" ? Edge.LATEST : Edge.EARLIEST } });
  }
  if (typeof from === "bigint" && from === BigInt.asIntN(64, from)) {
    return create(PositionSchema, { at: { case: "offset", value: from } });
  }
  if (from instanceof Date && !Number.isNaN(from.getTime())) {
    return create(PositionSchema, { at: { case: "time", value: timestampFromDate(from) } });
  }
  throw new ArusError("INVALID_REQUEST", `from is ${String(from)}; use "earliest", "latest", a bigint offset or a valid Date`);
}

export function checkRange(name: string, value: number, min = 1, max = 2 ** 31 - 1): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new ArusError("INVALID_REQUEST", `${name} is ${value}; use a whole number from ${min} to ${max}`);
}

/** Calls one of the user's notification callbacks. An exception from it does not end the stream. */
export function notify<Args extends unknown[]>(callback: ((...args: Args) => void) | undefined, ...args: Args): void {
  try {
    callback?.(...args);
  } catch (error) {
    console.error(error);
  }
}
