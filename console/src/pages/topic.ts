import type { wire } from "../api.js";
import { bytes, compact, count, plural, sum } from "../format.js";
import { href, type Visit } from "../page.js";
import { recordBrowser } from "../records/browser.js";
import { Rate } from "../series.js";
import { type Child, h, patch } from "../ui/dom.js";
import { badge, bar, button, card, dim, heading, link, mono, stat, stats, tabs } from "../ui/parts.js";
import { type Column, table } from "../ui/table.js";
import { askForRecord } from "./publish.js";
import { retention } from "./topics.js";

export function topicPage(visit: Visit, topic: string): Child {
  const body = h("div");
  // The browser begins once the topic is known to be there, so that its absence is reported once.
  return [frame(visit, topic, href("topics", topic), () => body.hasChildNodes() || body.append(recordBrowser(visit, topic))), body];
}

export function partitionsPage(visit: Visit, topic: string): Child {
  const body = h("div");
  const draw = (partitions: wire.PartitionStatus[]) => {
    const largest = Math.max(...partitions.map((p) => Number(p.bytes)));
    const rows = table(partitions, [
      ...replicaColumns,
      ["First offset", (p) => mono(p.startOffset), "num minor"],
      ["Next offset", (p) => mono(p.endOffset), "num"],
      ["Size", (p) => [bytes(p.bytes), bar(Number(p.bytes) / largest)], "num barred"],
    ], (p) => location.assign(`${href("topics", topic)}?partition=${p.partition}`));
    patch(body, card(null, rows));
  };
  return [frame(visit, topic, href("topics", topic, "partitions"), draw), body];
}

export const replicaColumns: Column<wire.PartitionStatus>[] = [
  ["Partition", (p) => String(p.partition)],
  ["Leader", (p) => (p.leader ? `Broker ${p.leader}` : badge("None", "bad"))],
  ["Replicas", (p) => [...new Set([...p.replicas, ...p.leaving])].map((id) => replica(p, id))],
  ["", (p) => p.error && h("span", { class: "error" }, p.error.message), "fill wrap"],
];

function replica({ inSync, leaving }: wire.PartitionStatus, id: bigint): Child {
  if (leaving.includes(id)) return badge(`${id} leaving`, "warn");
  return inSync.includes(id) ? badge(String(id), "good") : badge(`${id} out of sync`, "warn");
}

/** The groups for which a topic keeps records that its retention would otherwise remove. */
function holds({ topic, holds, holdsError }: wire.DescribeTopicResponse): Child {
  if (holdsError) return dim(`The groups that hold records back are unknown: ${holdsError.message}`);
  if (holds.length === 0) return null;
  const untilAcked = topic?.config?.retention?.rule.case === "untilAcked";
  const rows = table(holds, [
    ["Group", ({ group }) => (group ? link(href("groups", group), group) : dim("Groups that you have no grant on"))],
    ["", ({ createdByMember }) => createdByMember && badge("Created by its first member"), "fill"],
    [untilAcked ? "Records" : "Expired records", ({ records }) => count(records), "num"],
  ]);
  return card("Held back by", h("div", { class: "short" }, rows));
}

/** What a topic's tabs have in common. */
function frame(visit: Visit, name: string, tab: string, onState: (partitions: wire.PartitionStatus[]) => unknown): Child {
  const rate = new Rate();
  const summary = h("div", { class: "stack" });
  const errors = visit.poll(async () => {
    const described = await visit.admin.describeTopic({ name }, visit.call);
    const { topic, partitions } = described;
    const readable = partitions.filter((p) => !p.error);
    const replicas = topic?.config?.replicas ?? 1;
    const limit = topic?.config?.retentionBytes;
    rate.observe(new Map(readable.map((p) => [p.partition, p.endOffset])));
    patch(
      summary,
      stats(
        stat("Records", count(sum(readable, (p) => p.endOffset - p.startOffset)), `in ${plural(readable.length, "partition")}`),
        stat("Rate", rate.last === undefined ? "–" : compact(rate.last), "records per second"),
        stat("Size", bytes(sum(readable, (p) => p.bytes)), replicas > 1 ? `on each of ${replicas} replicas` : "on one replica"),
        stat("Retention", retention(topic?.config), limit ? `at most ${bytes(limit)} a partition` : "no limit on size"),
      ),
      h("div", {}, holds(described)),
      tabs(
        tab,
        [href("topics", name), "Records"],
        [href("topics", name, "partitions"), "Partitions", badge(count(partitions.length), readable.length < partitions.length ? "bad" : "plain")],
      ),
    );
    onState(partitions);
  });
  return [heading([link(href("topics"), "Topics")], name, button("Publish", () => askForRecord(visit, name), "primary")), errors, summary];
}
