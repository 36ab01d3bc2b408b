// What the groups' pages say of a group's state.
import { wire } from "../api.js";
import { age, millis, plural, sum } from "../format.js";
import { total, totalKey } from "../ui/unknown.js";

export type GroupState = wire.DescribeGroupResponse & { summary: wire.GroupSummary };

export const isQueue = (group: wire.Group | undefined) => group?.mode === wire.GroupMode.QUEUE;
export const topicsOf = (group: wire.Group | undefined) => [...new Set(group?.bindings.map((binding) => binding.topic))];
export const missingTopics = (group: wire.Group | undefined) => [...new Set(group?.bindings.filter((binding) => binding.topicMissing).map((binding) => binding.topic))];

/** The lag of a group, a member or some partitions. */
export interface Lag {
  lag: bigint;
  lagAtMost: boolean;
  /** How many partitions it leaves out. */
  unreadablePartitions: number;
}

export function lagOf(partitions: wire.GroupPartitionStatus[]): Lag {
  const readable = partitions.filter((p) => !p.error);
  return { lag: sum(readable, (p) => p.lag), lagAtMost: readable.some((p) => p.lagAtMost), unreadablePartitions: partitions.length - readable.length };
}

export const lagIn = ({ partitions }: GroupState, topic: string) => lagOf(partitions.filter((p) => p.topic === topic));

export const isCaughtUp = ({ lag, unreadablePartitions }: Lag) => lag === 0n && unreadablePartitions === 0;

export const lagKey = ({ lag, unreadablePartitions }: Lag) => totalKey(lag, unreadablePartitions > 0);

/** Marks a lag that is an upper bound, or that leaves out partitions which cannot be read. */
export function lagText({ lag, lagAtMost, unreadablePartitions }: Lag): string {
  return `${lagAtMost && lag > 0n ? "≤ " : ""}${total(lag, unreadablePartitions > 0)}`;
}

/** A lag as part of a sentence. */
export function lagInWords({ lag, lagAtMost, unreadablePartitions }: Lag): string {
  const known = `${lagAtMost ? "at most " : ""}${plural(lag, "record")}`;
  if (unreadablePartitions === 0) return known;
  const unreadable = plural(unreadablePartitions, "partition");
  return lag > 0n ? `${known} (not counting ${unreadable} that cannot be read)` : `an unknown number of records (${unreadable} cannot be read)`;
}

/** The age of a group's lag. A partition that cannot be read may hold an older record. */
export function oldestText({ lag, lagTime, unreadablePartitions }: wire.GroupSummary): string {
  const ms = millis(lagTime);
  if (unreadablePartitions > 0) return ms > 0 ? `≥ ${age(ms)}` : "unknown";
  return lag > 0n ? age(ms) : "–";
}
