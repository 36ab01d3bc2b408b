// Formats numbers and times for display. Offsets are not formatted here, because they are shown with every digit.

interface Seconds {
  seconds: bigint;
  nanos: number;
}

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const TIME_UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000], ["ms", 1]] as const;
const TIME_UNIT_NAMES = [
  [/^(w|weeks?)$/i, 604_800_000],
  [/^(d|days?)$/i, 86_400_000],
  [/^(h|hrs?|hours?)$/i, 3_600_000],
  [/^(m|mins?|minutes?)$/i, 60_000],
  [/^(s|secs?|seconds?)$/i, 1000],
  [/^(ms|milliseconds?)$/i, 1],
] as const;

export const count = (n: number | bigint): string => whole.format(n);
export const compact = (n: number | bigint): string => short.format(n);
export const plural = (n: number | bigint, noun: string): string => `${count(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;
export const sum = <T>(items: T[], part: (item: T) => bigint): bigint => items.reduce((total, item) => total + part(item), 0n);

export function bytes(size: number | bigint): string {
  let n = Number(size);
  let unit = 0;
  for (; n >= 1024 && unit < BYTE_UNITS.length - 1; unit++) n /= 1024;
  return `${n.toFixed(unit > 0 && n < 100 ? 1 : 0)} ${BYTE_UNITS[unit]}`;
}

/** Gives a share in whole percent. Only none of it is 0%, and only all of it is 100%. */
export function percent(part: bigint, all: bigint): string {
  if (part <= 0n) return "0%";
  if (part >= all) return "100%";
  return `${Math.min(99, Math.max(1, Math.round((100 * Number(part)) / Number(all))))}%`;
}

/** Converts a protobuf Duration or Timestamp. */
export function millis(time: Seconds | undefined): number {
  return time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : 0;
}

/** Gives a size that is a setting, in the largest unit that holds it exactly. */
export function exactBytes(size: number | bigint): string {
  let n = BigInt(size);
  let unit = 0;
  for (; n > 0n && n % 1024n === 0n && unit < BYTE_UNITS.length - 1; unit++) n /= 1024n;
  return `${n} ${BYTE_UNITS[unit]}`;
}

function durationParts(ms: number): [amount: number, unit: string][] {
  let left = ms;
  return TIME_UNITS.map(([name, size]) => {
    // The last unit keeps any fraction, down to a nanosecond.
    const amount = size === 1 ? Number(left.toFixed(6)) : Math.floor(left / size);
    left -= amount * size;
    return [amount, name];
  });
}

function joinParts(parts: [amount: number, unit: string][]): string {
  return parts.flatMap(([amount, unit]) => (amount > 0 ? `${amount} ${unit}` : [])).join(" ") || "0 s";
}

/** Gives a duration exactly, as "1 h 30 min". */
export const duration = (ms: number): string => joinParts(durationParts(ms));

/** Gives an elapsed time in its two largest units, and never rounds up. Milliseconds are shown only below a second. */
export function age(ms: number): string {
  const parts = durationParts(ms < 1000 ? Math.floor(ms) : ms - (ms % 1000));
  const first = parts.findIndex(([amount]) => amount > 0);
  return joinParts(parts.slice(first, first + 2));
}

/** Reads a duration such as "90s", "1 h 30 min" or "7 days", in milliseconds. */
export function parseDuration(text: string): number {
  const part = /(\d+(?:\.\d+)?)\s*([a-z]+)\s*/giy;
  const trimmed = text.trim();
  if (trimmed === "0") return 0;
  const parts = [...trimmed.matchAll(part)];
  let total = parts.length > 0 && parts.map(([all]) => all).join("") === trimmed ? 0 : NaN;
  for (const [, amount, unit = ""] of parts) {
    // A capital M could be minutes or months.
    const size = unit === "M" ? undefined : TIME_UNIT_NAMES.find(([names]) => names.test(unit))?.[1];
    total += Number(amount) * (size ?? NaN);
  }
  if (!(total <= Number.MAX_SAFE_INTEGER)) throw new Error(`“${trimmed}” is not a duration; write one such as 500 ms, 90 s, 2 h 30 min or 7 d`);
  return total;
}

/** Reads a size such as "512 MiB", "1.5GB" or "4096". */
export function parseBytes(text: string): bigint {
  const [, amount, prefix = "", binary] = /^(\d+(?:\.\d+(?=\s*[kmgtp]))?)\s*(?:([kmgtp])(i)?)?b?$/i.exec(text.trim()) ?? [];
  // As on the command line, kB is 1,000 bytes and KiB is 1,024.
  const base = binary ? 1024 : 1000;
  const size = Math.round(Number(amount) * base ** (prefix ? "kmgtp".indexOf(prefix.toLowerCase()) + 1 : 0));
  if (!(size < 2 ** 63)) throw new Error(`“${text.trim()}” is not a size; write one such as 4096, 64 KiB or 10 GiB`);
  return BigInt(size);
}

/** Gives local time, as 2026-01-31 23:59:59.999. */
export function time(ms: number): string {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  // A producer's time is any 64-bit number, which a Date may be unable to hold.
  return Number.isNaN(local.getTime()) ? "out of range" : local.toISOString().replace("T", " ").slice(0, -1);
}
