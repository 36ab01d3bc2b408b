import { allPages, wire } from "../api.js";
import { age, count, millis } from "../format.js";
import { href, type Visit } from "../page.js";
import { type Child, h, patch } from "../ui/dom.js";
import { input } from "../ui/forms.js";
import { badge, bar, card, dim, empty, heading, link } from "../ui/parts.js";
import { table } from "../ui/table.js";

type Row = wire.GroupSummary & { name: string };

export const isQueue = (group: wire.Group | undefined) => group?.mode === wire.GroupMode.QUEUE;
export const topicsOf = (group: wire.Group | undefined) => [...new Set(group?.bindings.map((binding) => binding.topic))];
export const missingTopics = (group: wire.Group | undefined) => [...new Set(group?.bindings.filter((binding) => binding.topicMissing).map((binding) => binding.topic))];

/** Marks a lag that is an upper bound, or that leaves out partitions which cannot be read. */
export function lagText({ lag, lagAtMost, unreadablePartitions }: { lag: bigint; lagAtMost: boolean; unreadablePartitions?: number }): string {
  return `${lagAtMost ? "≤ " : ""}${count(lag)}${unreadablePartitions ? " + ?" : ""}`;
}

export function groupsPage(visit: Visit): Child {
  const search = input({ type: "search", placeholder: "Find a group", "aria-label": "Find a group" });
  const body = h("div");
  let rows: Row[] | undefined;
  const draw = () => rows && patch(body, card(null, list(rows, search.value.trim())));
  search.oninput = draw;

  const errors = visit.poll(async () => {
    const pages = await allPages((pageToken) => visit.admin.listGroups({ pageToken }, visit.call));
    rows = pages.flatMap((page) => page.groups).map((summary) => ({ ...summary, name: summary.group?.name ?? "" }));
    draw();
  });
  return [heading([], "Groups", search), errors, body];
}

function list(all: Row[], search: string): Child {
  if (all.length === 0) return empty("groups", "No groups yet", "A group appears when a consumer joins it: ", h("code", {}, "arus consume orders --group billing"));
  const rows = all.filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()));
  if (rows.length === 0) return empty("groups", "No group has such a name", "Try a shorter part of it.");
  const worst = rows.reduce((most, { lag }) => Math.max(most, Number(lag)), 0);
  return table(
    rows,
    [
      ["Name", ({ name }) => link(href("groups", name), name), "name"],
      ["Mode", ({ group }) => badge(isQueue(group) ? "Queue" : "Stream"), "minor"],
      ["Topics", ({ group }) => [dim(topicsOf(group).join(", ")), missingTopics(group).length > 0 && badge("Topic missing", "warn")], "fill minor"],
      ["Members", ({ members, lag }) => (members === 0 && lag > 0n ? badge("None", "warn") : count(members)), "num"],
      ["Lag", (row) => [lagText(row), bar(Number(row.lag) / worst)], "num barred"],
      ["Oldest", ({ lag, lagTime }) => (lag > 0n ? age(millis(lagTime)) : dim("–")), "num minor"],
      ["Dead letters", ({ name, deadLetters }) => (deadLetters > 0n ? link(href("groups", name, "dead-letters"), badge(count(deadLetters), "bad")) : dim("0")), "num"],
    ],
    ({ name }) => location.assign(href("groups", name)),
  );
}
