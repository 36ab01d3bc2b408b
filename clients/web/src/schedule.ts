import { ArusError, invalid } from "./errors.js";
import type { Header as WireHeader, Record as WireRecord } from "./gen/arus/v1/record_pb.js";

const DELAY_HEADER = "arus-delay-ms";
const DELIVER_AT_HEADER = "arus-deliver-at-ms";
/** A leap year. */
const MAX_DELAY_MS = 366 * 86_400_000;

/** When a record is to be appended. Give at most one, up to 366 days ahead. A time in the past means now. */
export interface Schedule {
  /** The broker keeps the record, and appends it after this delay. */
  delayMs?: number | null;
  /** The broker keeps the record, and appends it at this time. */
  deliverAt?: Date | null;
}

const schedules = ({ name }: WireHeader) => name === DELAY_HEADER || name === DELIVER_AT_HEADER;

/** @internal Returns the headers for a record's schedule. A part of a millisecond is rounded up. */
export function scheduleHeaders({ delayMs, deliverAt }: Schedule): { name: string; value: string }[] {
  const headers = [];
  if (delayMs != null) {
    if (!Number.isFinite(delayMs)) throw invalid("the record's delayMs is not a finite number");
    headers.push({ name: DELAY_HEADER, value: BigInt(Math.ceil(Math.max(delayMs, 0))).toString() });
  }
  if (deliverAt != null) {
    if (!(deliverAt instanceof Date) || Number.isNaN(deliverAt.getTime())) throw invalid("the record's deliverAt is not a valid Date");
    headers.push({ name: DELIVER_AT_HEADER, value: String(deliverAt.getTime()) });
  }
  return headers;
}

/** @internal Refuses scheduling headers that would make the broker refuse the record's whole batch. */
export function checkSchedule(headers: WireHeader[]): void {
  const [header, another] = headers.filter(schedules);
  if (!header) return;
  if (another) throw invalid("the record has more than one delay or delivery time; give it one");
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(header.value);
  if (!/^[+-]?\d+$/.test(text) || Number(text) < Number.MIN_SAFE_INTEGER) {
    throw invalid(`the record's ${header.name} header is ${JSON.stringify(text.slice(0, 32))}; use a whole number of milliseconds`);
  }
  const ahead = header.name === DELAY_HEADER ? Number(text) : Number(text) - Date.now();
  if (ahead > MAX_DELAY_MS) throw invalid("the record is scheduled more than 366 days ahead");
}

/** @internal Refuses a scheduled record unless the broker has that feature. An older one would append it at once. */
export function requireScheduling(record: WireRecord, features: readonly string[]): void {
  if (!features.includes("scheduling") && record.headers.some(schedules)) {
    throw new ArusError("UPGRADE_REQUIRED", 'scheduling a record needs the feature "scheduling"; upgrade every broker of the cluster, and open the producer again');
  }
}
