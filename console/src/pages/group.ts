import type { wire } from "../api.js";
import { age, compact, count, millis, plural } from "../format.js";
import { type CallOptions, href, type Visit } from "../page.js";
import { recordHref } from "../records/stored.js";
import { bytesView } from "../records/text.js";
import { Series } from "../series.js";
import { chart } from "../ui/chart.js";
import { type Child, h, patch } from "../ui/dom.js";
import { guardedButton } from "../ui/guarded.js";
import { badge, bar, card, dim, empty, heading, link, mono, stat, stats, tabs } from "../ui/parts.js";
import { fillOnce, TableCard } from "../ui/table-card.js";
import { type Column, table } from "../ui/table.js";
import { cuts, waitsAtCut } from "./group-cuts.js";
import { type GroupState, isCaughtUp, isQueue, lagKey, lagOf, lagText, missingTopics, oldestText, topicsOf } from "./group-state.js";
import { watchGroupTopics } from "./held-back.js";
import { rejectButton } from "./reject.js";
import { askToSeek } from "./seek.js";

/** A group's lag over time. It has a gap, and no present value, while a part of the lag is unknown. */
class LagSeries extends Series {
  #known = false;

  override get last(): number | undefined {
    return this.#known ? super.last : undefined;
  }

  observe({ lag, unreadablePartitions }: wire.GroupSummary): void {
    this.#known = unreadablePartitions === 0;
    if (this.#known) this.add(Number(lag));
  }
}

export function groupPage(visit: Visit, name: string): Child {
  const body = h("div", { class: "stack" });
  const missing = h("div");
  const heldBack = h("div");
  const heldUp = h("div");
  const atCut = h("div");
  const history = h("div", { class: "contents" });
  const members = new TableCard<wire.MemberStatus>("Members", { sortBy: "Lag", key: (m) => m.id });
  const pair = h("div", { class: "pair members" }, history, members.element);
  const queueBacklog = h("div");
  const partitions = new TableCard<wire.GroupPartitionStatus>("Partitions", { sortBy: "Lag", key: (p) => `${p.topic} ${p.partition}` });
  let lag = new LagSeries();
  let topics: string[] = [];
  const draw = (state: GroupState) => {
    // The body is emptied when the group is deleted, so this may be another group of the same name.
    if (!body.hasChildNodes()) lag = new LagSeries();
    lag.observe(state.summary);
    topics = [...new Set(state.partitions.map(({ topic }) => topic))];
    patch(missing, deletedTopics(state.summary));
    patch(heldUp, blockers(visit, name, state));
    patch(atCut, cuts(state));
    const title = state.summary.unreadablePartitions > 0 ? "Lag (not drawn while it is partly unknown)" : "Lag";
    patch(history, chart(title, { format: compact, base: 1000 }, { name: "Records", series: lag }));
    members.show(state.members, memberColumns(state), empty("groups", "No members", "Nothing is consuming for this group."));
    patch(queueBacklog, backlog(state.summary));
    partitions.show(state.partitions, partitionColumns(state), empty("topics", "No partitions", "The group reads no topic just now."));
    fillOnce(body, heldBack, missing, atCut, heldUp, pair, queueBacklog, partitions.element);
  };
  return [groupFrame(visit, name, href("groups", name), draw, body), watchGroupTopics(visit, heldBack, () => topics), body];
}

/** What a group's tabs have in common. The data regions are emptied if the group is deleted, or may no longer be seen. */
export function groupFrame(visit: Visit, name: string, tab: string, onState: (state: GroupState) => void, ...data: Element[]): Child {
  const top = h("div", { class: "stack" });
  const actions = h("div");
  const refresh = async (call: CallOptions) => {
    const state = await visit.admin.describeGroup({ name }, call);
    const { summary } = state;
    if (!summary) return;
    patch(actions, guardedButton(visit, { action: "admin", group: name }, "Seek…", () => askToSeek(visit, name, topicsOf(summary.group))));
    patch(top, totals(summary), groupTabs(name, summary, tab));
    onState({ ...state, summary });
  };
  const errors = visit.poll(refresh, top, actions, ...data);
  return [heading([link(href("groups"), "Groups")], name, actions), errors, top];
}

function groupTabs(name: string, { deadLetters }: wire.GroupSummary, current: string): Child {
  return tabs(
    current,
    [href("groups", name), "Progress"],
    [href("groups", name, "dead-letters"), "Dead letters", badge(count(deadLetters), deadLetters > 0n ? "bad" : "plain")],
    [href("groups", name, "settings"), "Settings"],
  );
}

function lagNote(summary: wire.GroupSummary): Child {
  if (summary.unreadablePartitions > 0) return `${plural(summary.unreadablePartitions, "partition")} cannot be read`;
  return isCaughtUp(summary) ? h("span", { class: "unless-stale" }, "caught up") : "records to process";
}

function deadLettersNote(group: wire.Group | undefined): string {
  if (group?.kafkaProtocol) return "Kafka's clients get no retries or dead letters";
  const attempts = group?.config?.maxAttempts;
  return attempts ? `after ${plural(attempts, "attempt")}` : "no limit on attempts";
}

function totals(summary: wire.GroupSummary): Child {
  const { group, members, deadLetters, unreadablePartitions } = summary;
  const sharing = isQueue(group) ? "sharing records, as a queue" : group?.kafkaProtocol ? `using Kafka's ${group.kafkaProtocol} protocol` : "sharing partitions, as a stream";
  return stats(
    stat("Lag", lagText(summary), lagNote(summary), unreadablePartitions > 0 ? "bad" : "plain"),
    stat("Oldest", oldestText(summary), "the age of the lag"),
    stat("Members", count(members), sharing, members === 0 && !isCaughtUp(summary) ? "warn" : "plain"),
    stat("Dead letters", count(deadLetters), deadLettersNote(group), deadLetters > 0n ? "bad" : "plain"),
  );
}

function backlog(summary: wire.GroupSummary): Child {
  if (!summary.backlog) return null;
  const { ready, inFlight, waiting, blocked } = summary.backlog;
  return stats(
    // The ready count includes unread records, so it is as uncertain as the lag.
    stat("Ready", lagText({ ...summary, lag: ready }), "wait for a member"),
    stat("In flight", count(inFlight), "are held by members"),
    stat("Retrying", count(waiting), "wait for their next attempt"),
    stat("Blocked", count(blocked), "wait for an earlier one of their key"),
  );
}

/** A coordinator of release 0.1 does not report a member's lag. */
const memberLag = (m: wire.MemberStatus) => (m.lag === undefined ? { lag: 0n, lagAtMost: false, unreadablePartitions: 1 } : { ...m, lag: m.lag });

/** Describes a member that is a Kafka client. */
const clientOf = (m: wire.MemberStatus) => `${m.instanceId || m.clientId} at ${m.clientHost}`;

function memberColumns({ members, partitions, summary }: GroupState): (Column<wire.MemberStatus> | false)[] {
  const owned = new Map<string, number>();
  for (const { owner } of partitions) owned.set(owner, (owned.get(owner) ?? 0) + 1);
  const ownedBy = (m: wire.MemberStatus) => owned.get(m.id) ?? 0;
  return [
    ["Id", (m) => h("span", { class: "mono", title: m.id }, m.id), "fill long-name", (m) => m.id],
    members.some((m) => m.clientHost) && ["Client", (m) => h("span", { class: "capped", title: clientOf(m) }, clientOf(m)), "minor", clientOf],
    ["State", (m) => (m.connected ? badge("Connected", "good") : badge("Disconnected", "warn")), "detail"],
    isQueue(summary.group) ? ["In flight", (m) => `${count(m.inFlight)} of ${count(m.prefetch)}`, "num"] : ["Partitions", (m) => count(ownedBy(m)), "num", ownedBy],
    ["Lag", (m) => lagText(memberLag(m)), "num", (m) => lagKey(memberLag(m))],
  ];
}

function deletedTopics({ group }: wire.GroupSummary): Child {
  const topics = missingTopics(group);
  if (topics.length === 0) return null;
  return card(
    "Missing topics",
    table(topics, [
      ["Topic", (topic) => mono(topic)],
      ["", () => dim("It was deleted. The group reads it from its start once it is created again."), "fill wrap"],
    ]),
  );
}

/** Lists the records that hold the group up. */
function blockers(visit: Visit, name: string, { partitions }: GroupState): Child {
  const rows = partitions.flatMap((p) => {
    if (p.blocker) return { ...p, ...p.blocker };
    return p.failures > 0 || p.losses > 0 ? { ...p, offset: p.committedOffset, key: undefined, behind: undefined, retryIn: undefined, member: "" } : [];
  });
  const queue = partitions.some((p) => p.blocker);
  if (rows.length === 0) return null;
  return card(
    "Held up by",
    table(rows, [
      ["Record", (r) => link(recordHref(r), `${r.topic} ${r.partition}:${r.offset}`), "long-name"],
      queue && ["Key", (r) => r.key && bytesView(r.key), "clip detail"],
      ["Last error", (r) => h("span", { class: "error" }, r.lastError), "fill wrap detail"],
      ["Failures", (r) => count(r.failures), "num detail"],
      rows.some((r) => r.losses > 0) && ["Members lost", (r) => count(r.losses), "num detail"],
      queue && ["Behind it", (r) => count(r.behind ?? 0), "num detail"],
      queue && ["Next", (r) => (r.member ? ["held by ", mono(r.member)] : r.retryIn ? `retry in ${age(millis(r.retryIn))}` : dim("–")), "num detail"],
      ["", (r) => rejectButton(visit, name, r), "num"],
    ], undefined, (r) => `${r.topic} ${r.partition}:${r.offset}`),
  );
}

function partitionColumns({ partitions, summary }: GroupState): (Column<wire.GroupPartitionStatus> | false)[] {
  const queue = isQueue(summary.group);
  const worst = partitions.reduce((most, { lag }) => Math.max(most, Number(lag)), 0);
  const known = (p: wire.GroupPartitionStatus, cell: Child) => (p.error ? dim("unknown") : cell);
  const note = (p: wire.GroupPartitionStatus) => [
    p.full && badge("Full: reads no further", "warn"),
    waitsAtCut(p) && badge("Waits at a cut", "warn"),
    p.error && h("span", { class: "error full-text" }, p.error.message),
  ];
  const inFlight = (p: wire.GroupPartitionStatus) => p.backlog?.inFlight ?? 0n;
  return [
    ["Topic", (p) => h("a", { class: "capped", href: href("topics", p.topic) }, p.topic), "long-name", (p) => p.topic],
    ["Partition", (p) => String(p.partition), "", (p) => p.partition],
    !queue && ["Owner", (p) => (p.owner ? h("span", { class: "mono capped" }, p.owner) : dim("none")), "detail", (p) => p.owner],
    ["", note, "fill wrap detail"],
    queue && ["In flight", (p) => count(inFlight(p)), "num detail", inFlight],
    ["Committed", (p) => (p.committedOffset < 0n ? dim("none") : mono(p.committedOffset)), "num detail"],
    ["End", (p) => known(p, mono(p.endOffset)), "num minor"],
    ["Oldest", (p) => known(p, p.lag > 0n ? age(millis(p.lagTime)) : dim("–")), "num detail", (p) => millis(p.lagTime)],
    ["Lag", (p) => [known(p, lagText(lagOf([p]))), bar(p.error ? 0 : Number(p.lag) / worst)], "num barred", (p) => lagKey(lagOf([p]))],
  ];
}
