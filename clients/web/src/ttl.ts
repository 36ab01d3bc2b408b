import { ArusError, invalid } from "./errors.js";
import type { Record as WireRecord } from "./gen/arus/v1/record_pb.js";

/** @internal The header that has a record's time to live, in milliseconds. */
export const TTL_HEADER = "arus-ttl-ms";
/** Ten years. */
const MAX_TTL_MS = 3650 * 86_400_000;

/** @internal Returns the header for a record's ttlMs, if it has one. A part of a millisecond is rounded up. */
export function ttlHeaders(ttlMs: number | null | undefined): { name: string; value: string }[] {
  if (ttlMs == null) return [];
  if (typeof ttlMs !== "number") throw invalid(`the record's ttlMs is of type ${typeof ttlMs}; use a number`);
  return [{ name: TTL_HEADER, value: String(Math.ceil(ttlMs)) }];
}

/** @internal Refuses a time to live that would make the broker refuse the record's whole batch. */
export function checkTtl(text: string): void {
  if (!/^\d+$/.test(text) || Number(text) < 1 || Number(text) > MAX_TTL_MS) {
    throw invalid(`the record's time to live is ${JSON.stringify(text.slice(0, 32))} milliseconds; use a whole number from 1 up to ten years`);
  }
}

/** @internal Refuses a record with a time to live unless the broker has that feature. An older one would deliver it for ever. */
export function requireExpiry(record: WireRecord, features: readonly string[]): void {
  if (!features.includes("expiry") && record.headers.some(({ name }) => name === TTL_HEADER)) {
    throw new ArusError("UPGRADE_REQUIRED", 'a time to live needs the feature "expiry"; upgrade every broker of the cluster, and open the producer again');
  }
}
