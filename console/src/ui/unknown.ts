// Totals that leave out partitions which cannot be read.
import { count } from "../format.js";

/** Gives a total. An incomplete one is marked, and is never shown as zero. */
export function total(value: number | bigint, incomplete: boolean, format: (value: number | bigint) => string = count): string {
  if (!incomplete) return format(value);
  return value > 0 ? `${format(value)} + ?` : "unknown";
}

/** Sorts incomplete totals above all others, since they may be of any size. */
export function totalKey(value: bigint, incomplete: boolean): bigint {
  return incomplete ? value + 2n ** 63n : value;
}
