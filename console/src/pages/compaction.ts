// What the console says of a topic's compaction, and the dialog that runs it.
import type { wire } from "../api.js";
import { bytes, count, duration, exactBytes, millis, percent, plural, sum } from "../format.js";
import type { Visit } from "../page.js";
import { confirm, lastingNotice } from "../ui/dialogs.js";
import { type Child, h } from "../ui/dom.js";
import { guardedButton } from "../ui/guarded.js";
import { badge } from "../ui/parts.js";
import { riskList } from "../ui/settings.js";
import { retentionText, type TopicChange } from "./topic-config.js";

/** The line that a compacted topic has below its totals. */
export function compactionSummary(visit: Visit, topic: wire.Topic, partitions: wire.PartitionStatus[]): Child {
  if (!topic.config?.compact) return null;
  const tombstones = duration(millis(topic.config.tombstoneRetention));
  return h(
    "div",
    { class: "card compaction" },
    badge("Compacted", "good"),
    h("p", {}, `Keeps the last record of each key, and tombstones for ${tombstones}. ${uncompactedText(partitions)}`),
    guardedButton(visit, { action: "admin", topic: topic.name }, "Compact now", () => askToCompact(visit, topic), "small"),
  );
}

function uncompactedText(partitions: wire.PartitionStatus[]): string {
  const online = partitions.filter((p) => !p.error);
  if (online.length === 0) return "Uncompacted: unknown.";
  const uncompacted = sum(online, (p) => p.uncompactedBytes);
  const share = percent(uncompacted, sum(online, (p) => p.bytes));
  return `Uncompacted: ${share} (${bytes(uncompacted)})${online.length < partitions.length ? " of the partitions that are online" : ""}.`;
}

function askToCompact(visit: Visit, { name, id: topicId }: wire.Topic): void {
  void confirm(visit, {
    title: `Compact ${name} now?`,
    body: riskList([
      "This removes the records that a later one of the same key replaces, as the broker would in time by itself.",
      "It can take as long as reading the topic. Producers and consumers go on meanwhile.",
    ]),
    label: "Compact",
    cancelled: `The console has stopped waiting. If the compaction of ${name} had begun, it goes on.`,
    async act(signal) {
      const { partitions } = await visit.admin.compactTopic({ name, topicId }, { signal });
      const message = `Compacted ${name} from ${bytes(sum(partitions, (p) => p.bytesBefore))} to ${bytes(sum(partitions, (p) => p.bytesAfter))}.`;
      const unfinished = partitions.filter((p) => p.compactedOffset < p.endOffset).length;
      if (unfinished === 0) return message;
      visit.refreshNow();
      lastingNotice(
        `${message} In ${plural(unfinished, "partition")} it stopped before the end, at an open transaction, or at a record that a group ` +
          "has yet to settle or that is newer than min.compaction.lag.ms.",
      );
      return undefined;
    },
  });
}

/** Fails if a change adds partitions and leaves the topic compacted. The broker would refuse it, so there is nothing to confirm. */
export function checkGrowth(current: wire.TopicConfig | undefined, change: TopicChange): void {
  if (!(change.compact ?? current?.compact) || (change.partitions ?? 0) <= (current?.partitions ?? 0)) return;
  throw new Error(
    "a compacted topic cannot gain partitions: a key that moved would keep its old value in its old partition, and come back after it was " +
      "deleted; create a compacted topic with more partitions, and copy the records to it",
  );
}

/** Says what turning compaction on would do to a topic's records, its producers and its retention. */
export function risksOfCompacting(current: wire.TopicConfig | undefined, change: TopicChange, preview: wire.CompactionPreview | undefined): string[] {
  const { records = 0n, replaced = 0n, tombstones = 0n, keyless = 0n, splitKeys = 0n, atLeast = false } = preview ?? {};
  const bound = atLeast ? "at least " : "";
  const outOf = atLeast ? `the ${plural(records, "record")} that the preview could read` : `the topic's ${plural(records, "record")}`;
  const risks = [
    `Compaction keeps only the last record of each key. It will remove ${bound}${count(replaced)} of ${outOf}. That cannot be undone.`,
    tombstones > 0n && `The topic has ${bound}${plural(tombstones, "record")} with no value. Each deletes its key, and is itself removed after the tombstone retention.`,
    splitKeys > 0n &&
      `The topic has ${bound}${plural(splitKeys, "key")} with records in more than one partition. Each partition is compacted alone, ` +
        "so such a key keeps an old value, which comes back after the key is deleted. To avoid that, copy the records to a new compacted topic.",
    `New records with no key will be refused.${keyless > 0n ? ` The topic has ${bound}${plural(keyless, "such record")}, which compaction keeps.` : ""}`,
    retentionAfter(current, change),
    sizeLimitAfter(current?.retentionBytes ?? 0n, change.retentionBytes ?? 0n),
  ];
  return risks.filter((risk) => risk !== false);
}

function retentionAfter(current: wire.TopicConfig | undefined, { retention }: TopicChange): string {
  const before = retentionText(current).toLowerCase();
  const after = retentionText({ retention }).toLowerCase();
  const effect = after === "forever" ? "so the last record of each key is kept for good" : "and it also deletes the last record of a key";
  return `Retention ${before === after ? "stays" : `goes from ${before} to`} ${after}, ${effect}.`;
}

function sizeLimitAfter(before: bigint, after: bigint): string | false {
  if (after > 0n) return `The size limit of ${exactBytes(after)} applies as well as compaction.`;
  return before > 0n && `The size limit of ${exactBytes(before)} is removed.`;
}
