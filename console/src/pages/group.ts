import type { wire } from "../api.js";
import { age, compact, count, millis, plural } from "../format.js";
import { href, type Visit } from "../page.js";
import { preview } from "../records/text.js";
import { Series } from "../series.js";
import { chart } from "../ui/chart.js";
import { type Child, h, patch } from "../ui/dom.js";
import { guardedButton } from "../ui/guarded.js";
import { badge, bar, card, dim, empty, heading, link, mono, stat, stats, tabs } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { isQueue, lagText, missingTopics, topicsOf } from "./groups.js";
import { rejectButton } from "./reject.js";
import { askToSeek } from "./seek.js";

export type GroupState = wire.DescribeGroupResponse & { summary: wire.GroupSummary };

export function groupPage(visit: Visit, name: string): Child {
  const lag = new Series();
  const body = h("div", { class: "stack" });
  const draw = (state: GroupState) => {
    lag.add(Number(state.summary.lag));
    const history = chart("Lag", { format: compact, base: 1000 }, { name: "Records", series: lag });
    // The first two are always there, so that a passing failure does not shift the others into one another's elements.
    patch(body, h("div", {}, deletedTopics(state.summary)), h("div", {}, trouble(visit, name, state)), h("div", { class: "pair" }, history, members(state)), backlog(state.summary), partitions(state));
  };
  return [groupFrame(visit, name, href("groups", name), draw), body];
}

/** What a group's tabs have in common. */
export function groupFrame(visit: Visit, name: string, tab: string, onState: (state: GroupState) => void): Child {
  const top = h("div", { class: "stack" });
  const actions = h("div");
  const errors = visit.poll(async () => {
    const state = await visit.admin.describeGroup({ name }, visit.call);
    const { summary } = state;
    if (!summary) return;
    const dead = badge(count(summary.deadLetters), summary.deadLetters > 0n ? "bad" : "plain");
    patch(actions, guardedButton(visit, { action: "admin", group: name }, "Seek…", () => askToSeek(visit, name, topicsOf(summary.group))));
    patch(top, totals(summary), tabs(tab, [href("groups", name), "Progress"], [href("groups", name, "dead-letters"), "Dead letters", dead]));
    onState({ ...state, summary });
  });
  return [heading([link(href("groups"), "Groups")], name, actions), errors, top];
}

function totals(summary: wire.GroupSummary): Child {
  const { group, lag, lagTime, members, deadLetters } = summary;
  const attempts = group?.config?.maxAttempts;
  return stats(
    stat("Lag", lagText(summary), lag > 0n ? "records to process" : "caught up"),
    stat("Oldest", lag > 0n ? age(millis(lagTime)) : "–", "the age of the lag"),
    stat("Members", count(members), isQueue(group) ? "sharing records, as a queue" : "sharing partitions, as a stream", members === 0 && lag > 0n ? "warn" : "plain"),
    stat("Dead letters", count(deadLetters), attempts ? `after ${plural(attempts, "attempt")}` : "no limit on attempts", deadLetters > 0n ? "bad" : "plain"),
  );
}

function backlog({ backlog }: wire.GroupSummary): Child {
  if (!backlog) return null;
  const { ready, inFlight, waiting, blocked } = backlog;
  return stats(
    stat("Ready", count(ready), "wait for a member"),
    stat("In flight", count(inFlight), "are held by members"),
    stat("Retrying", count(waiting), "wait for their next attempt"),
    stat("Blocked", count(blocked), "wait for an earlier one of their key"),
  );
}

function members({ members, partitions, summary }: GroupState): Child {
  if (members.length === 0) return card("Members", empty("groups", "No members", "Nothing is consuming for this group."));
  const owned = (member: wire.MemberStatus) => partitions.filter((p) => p.owner === member.id).length;
  return card(
    "Members",
    h(
      "div",
      { class: "short" },
      table(members, [
        ["Id", (m) => h("span", { class: "mono", title: m.id }, m.id), "fill"],
        ["State", (m) => (m.connected ? badge("Connected", "good") : badge("Disconnected", "warn"))],
        isQueue(summary.group) ? ["In flight", (m) => `${count(m.inFlight)} of ${count(m.prefetch)}`, "num"] : ["Partitions", (m) => count(owned(m)), "num"],
      ]),
    ),
  );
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

/** The records that hold the group up, which is what its operator came for. */
function trouble(visit: Visit, name: string, { partitions }: GroupState): Child {
  const rows = partitions.flatMap((p) => {
    if (p.blocker) return { ...p, ...p.blocker };
    return p.failures > 0 || p.losses > 0 ? { ...p, offset: p.committedOffset, key: undefined, behind: undefined, retryIn: undefined, member: "" } : [];
  });
  const queue = partitions.some((p) => p.blocker);
  if (rows.length === 0) return null;
  return card(
    "Held up by",
    table(rows, [
      ["Record", (r) => link(href("topics", r.topic, r.partition, r.offset), `${r.topic} ${r.partition}:${r.offset}`)],
      queue && ["Key", (r) => r.key && mono(preview(r.key)), "clip"],
      ["Last error", (r) => h("span", { class: "error" }, r.lastError), "fill wrap"],
      ["Failures", (r) => count(r.failures), "num"],
      rows.some((r) => r.losses > 0) && ["Members lost", (r) => count(r.losses), "num"],
      queue && ["Behind it", (r) => count(r.behind ?? 0), "num"],
      queue && ["Next", (r) => (r.member ? ["held by ", mono(r.member)] : r.retryIn ? `retry in ${age(millis(r.retryIn))}` : dim("–")), "num"],
      ["", (r) => rejectButton(visit, name, r), "num"],
    ], undefined, (r) => `${r.topic} ${r.partition}:${r.offset}`),
  );
}

function partitions({ partitions, summary }: GroupState): Child {
  if (partitions.length === 0) return card("Partitions", empty("topics", "No partitions", "The group reads no topic just now."));
  const queue = isQueue(summary.group);
  const worst = partitions.reduce((most, { lag }) => Math.max(most, Number(lag)), 0);
  const note = (p: wire.GroupPartitionStatus) => [p.full && badge("Full: reads no further", "warn"), p.error && h("span", { class: "error" }, p.error.message)];
  return card(
    "Partitions",
    table(partitions, [
      ["Topic", (p) => link(href("topics", p.topic), p.topic)],
      ["Partition", (p) => String(p.partition)],
      !queue && ["Owner", (p) => (p.owner ? mono(p.owner) : dim("none")), "minor"],
      ["", note, "fill wrap"],
      queue && ["In flight", (p) => count(p.backlog?.inFlight ?? 0), "num"],
      ["Committed", (p) => mono(p.committedOffset), "num minor"],
      ["End", (p) => mono(p.endOffset), "num minor"],
      ["Oldest", (p) => (p.lag > 0n ? age(millis(p.lagTime)) : dim("–")), "num"],
      ["Lag", (p) => (p.error ? dim("unknown") : [lagText(p), bar(Number(p.lag) / worst)]), "num barred"],
    ]),
  );
}
