import { allPages, type wire } from "../api.js";
import { bytes, compact, count } from "../format.js";
import { href, type Visit } from "../page.js";
import { Rate } from "../series.js";
import { type Child, h } from "../ui/dom.js";
import { input } from "../ui/forms.js";
import { guardedButton } from "../ui/guarded.js";
import { badge, dim, empty, heading, link } from "../ui/parts.js";
import { fillOnce, TableCard } from "../ui/table-card.js";
import type { Column } from "../ui/table.js";
import { total, totalKey } from "../ui/unknown.js";
import { isInternal, recordCount, retentionText } from "./topic-config.js";
import { askToCreateTopic } from "./topic-forms.js";

interface Row {
  topic: wire.Topic;
  totals: wire.TopicTotals;
  rate: Rate;
}

export function topicsPage(visit: Visit): Child {
  const search = input({ type: "search", placeholder: "Find a topic", "aria-label": "Find a topic" });
  const body = h("div");
  const list = new TableCard<Row>(null, { sortBy: "Name", key: ({ topic }) => topic.id, open: ({ topic }) => location.assign(href("topics", topic.name)) });
  let rows: Row[] = [];
  const draw = () => {
    const wanted = search.value.trim().toLowerCase();
    const found = rows.filter(({ topic }) => topic.name.toLowerCase().includes(wanted));
    list.show(found, COLUMNS, rows.length > 0 ? empty("topics", "No topic has such a name", "Try a shorter part of it.") : noTopics());
  };
  search.oninput = draw;

  const errors = visit.poll(async (call) => {
    const pages = await allPages((pageToken) => visit.admin.listTopics({ pageToken, withTotals: true }, call));
    const rates = new Map(rows.map(({ topic, rate }) => [topic.id, rate]));
    rows = pages.flatMap((page) => rowsOf(page, rates));
    // The rate is keyed by the number of offline partitions, so it restarts when that number changes. Otherwise a partition that came back
    // would count all of its records as new.
    for (const { totals, rate } of rows) rate.observe(new Map([[totals.offline, totals.appended]]));
    draw();
    fillOnce(body, list.element);
  }, body);
  const create = guardedButton(visit, { action: "admin", topic: "" }, "New topic", () => askToCreateTopic(visit), "primary");
  return [heading([], "Topics", search, create), errors, body];
}

function rowsOf(page: wire.ListTopicsResponse, ratesById: Map<string, Rate>): Row[] {
  return page.topics.flatMap((topic, i) => {
    const totals = page.totals[i];
    return totals ? { topic, totals, rate: ratesById.get(topic.id) ?? new Rate() } : [];
  });
}

const noTopics = () => empty("topics", "No topics yet", "Make one with New topic, or run ", h("code", {}, "arus topic create orders"));

function nameCell({ topic, totals }: Row): Child {
  return [
    link(href("topics", topic.name), topic.name),
    isInternal(topic.name) && badge("Internal"),
    topic.config?.compact && badge("Compacted"),
    totals.offline > 0 && badge(`${count(totals.offline)} offline`, "bad"),
  ];
}

/** Puts the groups' own topics last. */
const nameKey = ({ topic }: Row) => `${Number(isInternal(topic.name))}${topic.name}`;

function rateCell({ rate, totals }: Row): Child {
  if (rate.last === undefined) return dim("–");
  const text = total(rate.last, totals.offline > 0, compact);
  return rate.last > 0 ? text : dim(text);
}

const COLUMNS: Column<Row>[] = [
  ["Name", nameCell, "fill name long-name", nameKey],
  ["Partitions", ({ topic }) => count(topic.config?.partitions ?? 0), "num minor", ({ topic }) => topic.config?.partitions ?? 0],
  ["Replicas", ({ topic }) => count(topic.config?.replicas ?? 0), "num minor"],
  ["Retention", ({ topic }) => retentionText(topic.config), "num minor"],
  ["Records", ({ topic, totals }) => recordCount(topic, totals.records, totals.offline > 0), "num minor", ({ totals }) => totalKey(totals.records, totals.offline > 0)],
  ["Size", ({ totals }) => total(totals.bytes, totals.offline > 0, bytes), "num", ({ totals }) => totalKey(totals.bytes, totals.offline > 0)],
  ["Records/s", rateCell, "num", ({ rate }) => rate.last ?? 0],
];
