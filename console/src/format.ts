// Numbers and times for people. Offsets never come here: they are shown with every digit.

interface Seconds {
  seconds: bigint;
  nanos: number;
}

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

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

/** Converts a protobuf Duration or Timestamp. */
export function millis(time: Seconds | undefined): number {
  return time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : 0;
}

export function duration(ms: number): string {
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]] as const;
  const [size, name] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(size > 1 && ms < 10 * size ? 1 : 0))} ${name}`;
}

/** Gives local time, as 2026-01-31 23:59:59.999. */
export function time(ms: number): string {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  // A producer's time is any 64-bit number, which a Date may be unable to hold.
  return Number.isNaN(local.getTime()) ? "out of range" : local.toISOString().replace("T", " ").slice(0, -1);
}
