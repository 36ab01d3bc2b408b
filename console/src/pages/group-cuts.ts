import type { wire } from "../api.js";
import { count, plural } from "../format.js";
import type { Child } from "../ui/dom.js";
import { card, dim, mono } from "../ui/parts.js";
import { table } from "../ui/table.js";
import type { GroupState } from "./group-state.js";

/** The most partitions that are named for one cut. */
const MAX_NAMED = 8;

/** Whether a partition has records that wait for the group to finish a cut in other partitions. */
export const waitsAtCut = (p: wire.GroupPartitionStatus) => Boolean(p.cut?.reached) && p.lag > 0n;

function unfinishedText(partitions: wire.GroupPartitionStatus[]): string {
  const unfinished = partitions.filter((p) => !p.cut?.reached);
  const named = unfinished.slice(0, MAX_NAMED).map(({ partition, cut }) => {
    const goal = cut?.offset === undefined ? "once it has a leader" : `up to offset ${cut.offset}`;
    return `partition ${partition} ${goal}`;
  });
  if (unfinished.length > MAX_NAMED) named.push(`${count(unfinished.length - MAX_NAMED)} more`);
  return `To keep each key's order, the group first finishes ${named.join(", ")}.`;
}

/** Lists the topics that have grown, and whose earlier records the group has yet to finish. */
export function cuts({ partitions }: GroupState): Child {
  const rows = partitions.flatMap(({ topic, partition, cut }) => (cut && partition === 0 ? { topic, cut, all: partitions.filter((p) => p.topic === topic) } : []));
  if (rows.length === 0) return null;
  return card(
    "Cuts to finish",
    table(rows, [
      ["Topic", (r) => mono(r.topic), "long-name"],
      ["Grew", (r) => `from ${count(r.cut.partitionsBefore)} to ${plural(r.cut.partitionsAfter, "partition")}`, "detail"],
      ["", (r) => dim(unfinishedText(r.all)), "fill wrap detail"],
      ["Waiting", (r) => plural(r.all.filter(waitsAtCut).length, "partition"), "num"],
    ]),
  );
}
