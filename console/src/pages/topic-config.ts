// A topic's settings in words, and what a change to them destroys.
import { wire } from "../api.js";
import { count, duration, exactBytes, millis, plural } from "../format.js";
import { total } from "../ui/unknown.js";

export type RetentionRule =
  | { case: "age"; value: { seconds: bigint; nanos: number } }
  | { case: "forever" | "untilAcked"; value: boolean };

/** The settings to change. Those that are undefined stay as they are. */
export interface TopicChange {
  partitions?: number;
  replicas?: number;
  retention?: { rule: RetentionRule };
  retentionBytes?: bigint;
  segmentBytes?: bigint;
  maxRecordBytes?: number;
  compact?: boolean;
  tombstoneRetention?: { seconds: bigint; nanos: number };
}

/** Whether a topic belongs to a group, so that nobody else may change it or publish to it. */
export const isInternal = (name: string) => name.startsWith("_dlq.") || name.startsWith("_retry.");

/** Gives a count of a topic's offsets as a count of its records. After compaction, an erasure or an aborted transaction, that is only an upper bound. */
export function recordCount(topic: wire.Topic, offsets: bigint, incomplete: boolean): string {
  return `${topic.mayHaveHoles && offsets > 0n ? "≤ " : ""}${total(offsets, incomplete)}`;
}

/** The same, as part of a sentence. */
export function recordsInWords(mayHaveHoles: boolean, offsets: bigint): string {
  return `${mayHaveHoles && offsets > 0n ? "up to " : ""}${plural(offsets, "record")}`;
}

export const PARTITIONERS: [wire.Partitioner, string][] = [
  [wire.Partitioner.MURMUR2, "murmur2"],
  [wire.Partitioner.JAVA_HASHCODE, "java-hashcode"],
];

export function retentionText(config: { retention?: { rule: wire.Retention["rule"] | RetentionRule } } | undefined): string {
  const rule = config?.retention?.rule;
  if (rule?.case === "age") return duration(millis(rule.value));
  return rule?.case === "untilAcked" ? "Until acked" : "Forever";
}

/** Says what a change would do that cannot be undone. */
export function risksOf(current: wire.TopicConfig | undefined, change: TopicChange): string[] {
  const risks: string[] = [];
  const { partitions = 0, replicas = 0, retentionBytes = 0n } = current ?? {};
  if (change.partitions !== undefined && change.partitions > partitions) {
    risks.push(
      `The topic goes from ${count(partitions)} to ${plural(change.partitions, "partition")}, and can never have fewer again. ` +
        "Keys move to other partitions. Arus's groups keep each key's order, by finishing the earlier records first; readers and Kafka's clients do not.",
    );
  }
  if (change.replicas !== undefined && change.replicas < replicas) {
    risks.push(`Each partition goes from ${replicas} to ${plural(change.replicas, "replica")}. The other copies are deleted, so it survives the loss of fewer brokers.`);
  }

  const before = current?.retention?.rule;
  const after = change.retention?.rule ?? before;
  const now = `Retention is now: ${retentionText(current)}.`;
  if (after?.case === "age" && (before?.case !== "age" || millis(after.value) < millis(before.value))) {
    risks.push(`Records older than ${duration(millis(after.value))} will be deleted, read or not, unless a retaining queue has yet to settle them. ${now}`);
  }
  if (after?.case === "untilAcked" && before?.case !== "untilAcked") {
    risks.push(`Records that the topic's retaining groups have all settled or passed over will be deleted, whatever their age and whoever else reads them. ${now}`);
  }

  // At its size limit, an until-acked topic refuses new records and deletes none.
  const oldLimit = before?.case === "untilAcked" ? 0n : retentionBytes;
  const newLimit = after?.case === "untilAcked" ? 0n : (change.retentionBytes ?? retentionBytes);
  if (newLimit > 0n && (oldLimit === 0n || newLimit < oldLimit)) {
    risks.push(`A partition over ${exactBytes(newLimit)} will delete its oldest records, read or not.`);
  }

  const tombstones = change.tombstoneRetention;
  if (current?.compact && tombstones && millis(tombstones) < millis(current.tombstoneRetention)) {
    risks.push(`Tombstones will be removed after ${duration(millis(tombstones))}. A reader that is further behind may never learn that a key was deleted.`);
  }
  return risks;
}
