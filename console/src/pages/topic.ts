import type { Action } from "../access.js";
import type { wire } from "../api.js";
import { bytes, compact, count, exactBytes, percent, plural, sum } from "../format.js";
import { type CallOptions, href, type Visit } from "../page.js";
import { recordBrowser } from "../records/browser.js";
import { Rate } from "../series.js";
import { type Child, h, patch } from "../ui/dom.js";
import { guardedButton, refused } from "../ui/guarded.js";
import { badge, bar, card, dim, heading, icon, link, mono, stat, stats, tabs } from "../ui/parts.js";
import { fillOnce, TableCard } from "../ui/table-card.js";
import { type Column, table } from "../ui/table.js";
import { toast } from "../ui/toast.js";
import { total, totalKey } from "../ui/unknown.js";
import { compactionSummary } from "./compaction.js";
import { heldBackCell, heldBackNotice, type HeldPartition, heldPartitions } from "./held-back.js";
import { askForRecord } from "./publish.js";
import { askForRequest } from "./request.js";
import { isInternal, recordCount, retentionText } from "./topic-config.js";
import { askToChangeTopic } from "./topic-forms.js";

export type TopicState = wire.DescribeTopicResponse & { topic: wire.Topic; heldBack: HeldPartition[] };

export function topicPage(visit: Visit, topic: string): Child {
  const body = h("div");
  // The record browser starts only once the topic is known to exist, so that a missing topic is reported only once.
  const begin = () => {
    if (!body.hasChildNodes()) body.append(recordBrowser(visit, topic));
  };
  return [topicFrame(visit, topic, href("topics", topic), begin), body];
}

export function partitionsPage(visit: Visit, topic: string): Child {
  const body = h("div", { class: "stack" });
  const held = h("div");
  const actions = h("span", { class: "actions" });
  const list = new TableCard<wire.PartitionStatus>(["Partitions", actions], {
    key: (p) => String(p.partition),
    open: (p) => location.assign(`${href("topics", topic)}?partition=${p.partition}`),
  });
  const draw = (state: TopicState) => {
    patch(held, holds(state));
    patch(actions, topicButton(visit, "admin", topic, "Add partitions", () => askToChangeTopic(visit, state.topic), "small"));
    list.show(state.partitions, partitionColumns(visit, state));
    fillOnce(body, held, list.element);
  };
  return [topicFrame(visit, topic, href("topics", topic, "partitions"), draw, body), body];
}

export const replicaColumns: Column<wire.PartitionStatus>[] = [
  ["Partition", (p) => String(p.partition)],
  ["Leader", (p) => (p.leader ? `Broker ${p.leader}` : badge("None", "bad"))],
  ["Replicas", (p) => [...new Set([...p.replicas, ...p.leaving])].map((id) => replica(p, id)), "detail"],
  ["", (p) => p.error && h("span", { class: "error full-text" }, p.error.message), "fill wrap detail"],
];

function replica({ inSync, leaving }: wire.PartitionStatus, id: bigint): Child {
  if (leaving.includes(id)) return badge(`${id} leaving`, "warn");
  return inSync.includes(id) ? badge(String(id), "good") : badge(`${id} out of sync`, "warn");
}

function partitionColumns(visit: Visit, { topic, partitions, heldBack }: TopicState): (Column<wire.PartitionStatus> | false)[] {
  const held = new Map(heldBack.map((each) => [each.partition, each]));
  const largest = partitions.reduce((most, p) => Math.max(most, Number(p.bytes)), 0);
  // Only a partition's leader knows its offsets and its size.
  const known = (p: wire.PartitionStatus, cell: Child) => (p.error ? dim("unknown") : cell);
  return [
    ...replicaColumns,
    held.size > 0 && ["Open transaction", (p) => known(p, heldBackCell(visit, held.get(p.partition))), "detail", (p) => -(held.get(p.partition)?.ageMs ?? 0)],
    ["First offset", (p) => known(p, mono(p.startOffset)), "num detail"],
    ["Next offset", (p) => known(p, mono(p.endOffset)), "num detail", (p) => totalKey(p.endOffset, p.error !== undefined)],
    topic.config?.compact === true && ["Uncompacted", (p) => known(p, percent(p.uncompactedBytes, p.bytes)), "num detail"],
    ["Size", (p) => [known(p, bytes(p.bytes)), bar(Number(p.bytes) / largest)], "num barred", (p) => totalKey(p.bytes, p.error !== undefined)],
  ];
}

/** The groups for which a topic keeps records that its retention would otherwise remove. */
function holds({ topic, partitions, holds, holdsError }: TopicState): Child {
  if (holdsError) return dim(`The groups that hold records back are unknown: ${holdsError.message}`);
  if (holds.length === 0) return null;
  const untilAcked = topic.config?.retention?.rule.case === "untilAcked";
  const incomplete = partitions.some((p) => p.error);
  const rows = table(holds, [
    ["Group", ({ group }) => (group ? link(href("groups", group), group) : dim("Groups that you have no grant on"))],
    ["", ({ createdByMember }) => createdByMember && badge("Created by its first member"), "fill detail"],
    [untilAcked ? "Records" : "Expired records", ({ records }) => recordCount(topic, records, incomplete), "num"],
  ]);
  return card("Held back by", h("div", { class: "short" }, rows));
}

/** A button that writes to a topic or changes it. */
export function topicButton(visit: Visit, action: Action, topic: string, label: string, onclick: () => void, kind: string): HTMLElement {
  if (!isInternal(topic)) return guardedButton(visit, { action, topic }, label, onclick, kind);
  return h("button", { type: "button", class: kind, ...refused("This topic belongs to a group. Only the broker writes to it or changes it.") }, icon("lock"), label);
}

/** What a topic's tabs have in common. The data regions are emptied if the topic is deleted, or may no longer be seen. */
export function topicFrame(visit: Visit, name: string, tab: string, onState: (state: TopicState) => void, ...data: Element[]): Child {
  const summary = h("div", { class: "stack" });
  let rate = new Rate();
  let lastId: string | undefined;
  const refresh = async (call: CallOptions) => {
    const askedAt = visit.api.clock.now();
    const described = await visit.admin.describeTopic({ name }, call);
    const { topic, partitions } = described;
    if (!topic) return;
    if (lastId !== undefined && lastId !== topic.id) {
      rate = new Rate();
      toast(`Topic ${name} was deleted and created again. This is the new one.`);
    }
    lastId = topic.id;
    rate.observe(new Map(partitions.filter((p) => !p.error).map((p) => [p.partition, p.endOffset])));
    const state = { ...described, topic, heldBack: heldPartitions(described, askedAt) };
    const notice = heldBackNotice(visit, state.heldBack, "They get nothing from a transaction's first offset on until it ends.");
    patch(summary, totals(state, rate), h("div", {}, notice), compactionSummary(visit, topic, partitions), topicTabs(state, tab));
    onState(state);
  };
  const errors = visit.poll(refresh, summary, ...data);
  const publish = topicButton(visit, "produce", name, "Publish", () => askForRecord(visit, name), "primary");
  const request = topicButton(visit, "produce", name, "Send a request", () => askForRequest(visit, name), "");
  return [heading([link(href("topics"), "Topics")], name, request, publish), errors, summary];
}

function totals({ topic, partitions }: TopicState, rate: Rate): Child {
  const online = partitions.filter((p) => !p.error);
  const offline = partitions.length - online.length;
  const incomplete = offline > 0;
  const { replicas = 1, retentionBytes = 0n } = topic.config ?? {};
  const offsets = sum(online, (p) => p.endOffset - p.startOffset);
  const where = incomplete ? `${count(offline)} of ${plural(partitions.length, "partition")} offline` : `in ${plural(partitions.length, "partition")}`;
  return stats(
    stat("Records", recordCount(topic, offsets, incomplete), where, incomplete ? "bad" : "plain"),
    stat("Rate", rate.last === undefined && !incomplete ? "–" : total(rate.last ?? 0, incomplete, compact), "records per second"),
    stat("Size", total(sum(online, (p) => p.bytes), incomplete, bytes), replicas > 1 ? `on each of ${replicas} replicas` : "on one replica"),
    stat("Retention", retentionText(topic.config), retentionBytes > 0n ? `at most ${exactBytes(retentionBytes)} a partition` : "no limit on size"),
  );
}

function topicTabs({ topic: { name }, partitions, holds }: TopicState, current: string): Child {
  const size = badge(count(partitions.length), partitions.some((p) => p.error) ? "bad" : "plain");
  const scheduled = sum(partitions, (p) => p.scheduled);
  const scheduledTab: [string, ...Child[]] = [href("topics", name, "scheduled"), "Scheduled", badge(total(scheduled, partitions.some((p) => p.error), count))];
  return tabs(
    current,
    [href("topics", name), "Records"],
    [href("topics", name, "partitions"), "Partitions", size, holds.length > 0 && badge("Held back", "warn")],
    ...(scheduled > 0n || current === scheduledTab[0] ? [scheduledTab] : []),
    [href("topics", name, "settings"), "Settings"],
  );
}
