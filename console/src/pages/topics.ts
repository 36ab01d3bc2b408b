import { allPages, type wire } from "../api.js";
import { bytes, compact, count, duration, millis } from "../format.js";
import { href, type Visit } from "../page.js";
import { Rate } from "../series.js";
import { ask } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { field, input, select, submitButton } from "../ui/forms.js";
import { badge, button, card, dim, empty, heading, link } from "../ui/parts.js";
import { table } from "../ui/table.js";

interface Row {
  topic: wire.Topic;
  totals: wire.TopicTotals | undefined;
  rate: Rate;
}

export function topicsPage(visit: Visit): Child {
  const search = input({ type: "search", placeholder: "Find a topic", "aria-label": "Find a topic" });
  const body = h("div");
  let rows: Row[] | undefined;
  const draw = () => rows && patch(body, card(null, list(rows, search.value.trim())));
  search.oninput = draw;

  const errors = visit.poll(async () => {
    const pages = await allPages((pageToken) => visit.admin.listTopics({ pageToken, withTotals: true }, visit.call));
    const rates = new Map(rows?.map(({ topic, rate }) => [topic.id, rate]));
    rows = pages.flatMap(({ topics, totals }) => topics.map((topic, i) => ({ topic, totals: totals[i], rate: rates.get(topic.id) ?? new Rate() })));
    // A partition that comes back would otherwise count all of its records as new.
    for (const { totals, rate } of rows) if (totals) rate.observe(new Map([[totals.offline, totals.appended]]));
    rows.sort((a, b) => Number(isOfGroup(a.topic)) - Number(isOfGroup(b.topic)));
    draw();
  });
  return [heading([], "Topics", search, button("New topic", () => askForTopic(visit), "primary")), errors, body];
}

const isOfGroup = ({ name }: wire.Topic) => name.startsWith("_dlq.") || name.startsWith("_retry.");

function list(all: Row[], search: string): Child {
  if (all.length === 0) return empty("topics", "No topics yet", "Make one with New topic, or run ", h("code", {}, "arus topic create orders"));
  const rows = all.filter(({ topic }) => topic.name.toLowerCase().includes(search.toLowerCase()));
  if (rows.length === 0) return empty("topics", "No topic has such a name", "Try a shorter part of it.");
  const name = ({ topic, totals }: Row) => [
    link(href("topics", topic.name), topic.name),
    isOfGroup(topic) && badge("Internal"),
    totals && totals.offline > 0 && badge(`${count(totals.offline)} offline`, "bad"),
  ];
  return table(
    rows,
    [
      ["Name", name, "fill name"],
      ["Partitions", ({ topic }) => count(topic.config?.partitions ?? 0), "num minor"],
      ["Replicas", ({ topic }) => count(topic.config?.replicas ?? 0), "num minor"],
      ["Retention", ({ topic }) => retention(topic.config), "num minor"],
      ["Records", ({ totals }) => totals && count(totals.records), "num minor"],
      ["Size", ({ totals }) => totals && bytes(totals.bytes), "num"],
      ["Records/s", ({ rate }) => (rate.last ? compact(rate.last) : dim("0")), "num"],
    ],
    ({ topic }) => location.assign(href("topics", topic.name)),
  );
}

export function retention(config: wire.TopicConfig | undefined): string {
  const rule = config?.retention?.rule;
  return rule?.case === "age" ? duration(millis(rule.value)) : rule?.case === "untilAcked" ? "Until acked" : "Forever";
}

function askForTopic(visit: Visit): void {
  const name = input({ required: true, maxlength: 249, placeholder: "orders" });
  const partitions = input({ type: "number", required: true, min: 1, max: 10_000, value: 1 });
  const replicas = input({ type: "number", min: 1, max: 65_535, placeholder: "Automatic" });
  const keep = select(
    [["1", "For an hour"], ["24", "For a day"], ["168", "For 7 days"], ["720", "For 30 days"], ["forever", "Forever"], ["untilAcked", "Until acknowledged"]],
    "168",
  );
  const rule = (choice: string) =>
    choice === "forever" || choice === "untilAcked" ? ({ case: choice, value: true } as const) : ({ case: "age", value: { seconds: BigInt(choice) * 3600n } } as const);

  ask(visit, {
    title: "New topic",
    body: [
      field("Name", name, "Letters, digits, dots, dashes and underscores."),
      h("div", { class: "row" }, field("Partitions", partitions), field("Replicas", replicas)),
      field("Keep records", keep),
    ],
    submit: submitButton("Create"),
    async act() {
      const config = { partitions: partitions.valueAsNumber, replicas: replicas.valueAsNumber || undefined, retention: { rule: rule(keep.value) } };
      await visit.admin.createTopic({ name: name.value, config }, visit.call);
      location.assign(href("topics", name.value));
      return `Created ${name.value}`;
    },
  });
}
