import { allPages, type wire } from "../api.js";
import { count, millis } from "../format.js";
import { href, type Visit } from "../page.js";
import { type Child, h } from "../ui/dom.js";
import { input } from "../ui/forms.js";
import { guardedButton } from "../ui/guarded.js";
import { badge, bar, dim, empty, heading, link } from "../ui/parts.js";
import { fillOnce, TableCard } from "../ui/table-card.js";
import type { Column } from "../ui/table.js";
import { askToCreateGroup } from "./group-forms.js";
import { isCaughtUp, isQueue, lagKey, lagText, missingTopics, oldestText, topicsOf } from "./group-state.js";

type Row = wire.GroupSummary & { name: string };

export function groupsPage(visit: Visit): Child {
  const search = input({ type: "search", placeholder: "Find a group", "aria-label": "Find a group" });
  const body = h("div");
  const list = new TableCard<Row>(null, { sortBy: "Lag", key: ({ name }) => name, open: ({ name }) => location.assign(href("groups", name)) });
  let rows: Row[] = [];
  const draw = () => {
    const wanted = search.value.trim().toLowerCase();
    const found = rows.filter(({ name }) => name.toLowerCase().includes(wanted));
    list.show(found, columns(found), rows.length > 0 ? empty("groups", "No group has such a name", "Try a shorter part of it.") : noGroups());
  };
  search.oninput = draw;

  const errors = visit.poll(async (call) => {
    const pages = await allPages((pageToken) => visit.admin.listGroups({ pageToken }, call));
    rows = pages.flatMap((page) => page.groups).map((summary) => ({ ...summary, name: summary.group?.name ?? "" }));
    draw();
    fillOnce(body, list.element);
  }, body);
  const create = guardedButton(visit, { action: "admin", group: "" }, "New group", () => askToCreateGroup(visit), "primary");
  return [heading([], "Groups", search, create), errors, body];
}

const noGroups = () => empty("groups", "No groups yet", "Make one with New group, or have a consumer join one: ", h("code", {}, "arus consume orders --group billing"));

function columns(rows: Row[]): Column<Row>[] {
  const worst = rows.reduce((most, { lag }) => Math.max(most, Number(lag)), 0);
  const deadLetters = ({ name, deadLetters }: Row) => (deadLetters > 0n ? link(href("groups", name, "dead-letters"), badge(count(deadLetters), "bad")) : dim("0"));
  return [
    ["Name", ({ name }) => link(href("groups", name), name), "name long-name", ({ name }) => name],
    ["Mode", ({ group }) => badge(isQueue(group) ? "Queue" : group?.kafkaProtocol ? `Kafka ${group.kafkaProtocol}` : "Stream"), "minor"],
    ["Topics", ({ group }) => [missingTopics(group).length > 0 && [badge("Topic missing", "warn"), " "], dim(topicsOf(group).join(", "))], "fill minor"],
    ["Members", (row) => (row.members === 0 && !isCaughtUp(row) ? badge("None", "warn") : count(row.members)), "num detail", (row) => row.members],
    ["Lag", (row) => [lagText(row), bar(Number(row.lag) / worst)], "num barred", lagKey],
    ["Oldest", (row) => (isCaughtUp(row) ? dim("–") : oldestText(row)), "num minor", (row) => millis(row.lagTime)],
    ["Dead letters", deadLetters, "num", (row) => row.deadLetters],
  ];
}
