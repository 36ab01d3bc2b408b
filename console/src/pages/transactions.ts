import { allPages, wire } from "../api.js";
import { age, bytes, count, duration, millis, plural } from "../format.js";
import { type CallOptions, href, type Visit } from "../page.js";
import { type Child, h, patch } from "../ui/dom.js";
import { input } from "../ui/forms.js";
import { badge, dim, empty, heading, link, type Tone } from "../ui/parts.js";
import { fillOnce, TableCard } from "../ui/table-card.js";
import type { Column } from "../ui/table.js";
import { abortButton, deleteButton, nameOf } from "./transaction-actions.js";

/** The most topics or groups that a row names, and the most partitions of one topic. */
const MAX_NAMED = 5;
/** The most pages of idle names that a refresh reads. A cluster may have a hundred. */
const MAX_IDLE_PAGES = 5;

const STATES = new Map<wire.TransactionState, [label: string, tone: Tone]>([
  [wire.TransactionState.IDLE, ["Idle", "plain"]],
  [wire.TransactionState.OPEN, ["Open", "warn"]],
  [wire.TransactionState.COMMITTING, ["Committing", "good"]],
  [wire.TransactionState.ABORTING, ["Aborting", "bad"]],
]);

/** An idle name has no age. */
type Row = wire.TransactionStatus & { name: string; ageMs?: number };

export function transactionsPage(visit: Visit): Child {
  const search = input({ type: "search", placeholder: "Find a producer", "aria-label": "Find a producer", value: visit.query.get("producer") ?? "" });
  const idle = h("input", { type: "checkbox", checked: visit.query.has("idle") });
  const body = h("div", { class: "stack transactions" });
  const note = h("div");
  const list = new TableCard<Row>(null, { sortBy: "Age", key: ({ name }) => name });
  let rows: Row[] = [];
  /** Whether the rows include the idle names. */
  let rowsHaveIdle = false;
  const draw = () => {
    const wanted = search.value.trim().toLowerCase();
    const found = rows.filter(({ name }) => name.toLowerCase().includes(wanted));
    list.show(found, columns(visit), nothing(wanted !== "", rowsHaveIdle));
  };
  const saveInAddress = () => {
    const query = new URLSearchParams({ ...(search.value && { producer: search.value }), ...(idle.checked && { idle: "on" }) });
    history.replaceState(null, "", query.size > 0 ? `${href("transactions")}?${query.toString()}` : href("transactions"));
  };
  search.oninput = draw;
  search.onchange = idle.onchange = () => {
    saveInAddress();
    visit.refreshNow();
  };

  const errors = visit.poll(async (call) => {
    const withIdle = idle.checked;
    const askedAt = visit.api.clock.now();
    const { statuses, complete } = withIdle ? await readAll(visit, search.value.trim(), call) : { statuses: await readUnderWay(visit, call), complete: true };
    rows = statuses.map((status) => toRow(status, askedAt));
    patch(note, !complete && h("p", {}, "There are too many idle names to list them all. To find one that is left out, type all of it."));
    rowsHaveIdle = withIdle;
    draw();
    fillOnce(body, note, list.element);
  }, body);
  return [heading([], "Transactions", h("label", { class: "check" }, idle, "Show idle names"), search), errors, body];
}

async function readUnderWay(visit: Visit, call: CallOptions): Promise<wire.TransactionStatus[]> {
  const pages = await allPages((pageToken) => visit.admin.listTransactions({ pageToken }, call));
  return pages.flatMap((page) => page.transactions);
}

/** Reads the idle names too. If they are too many, it gives the first of them, the one named `wanted`, and every transaction under way. */
async function readAll(visit: Visit, wanted: string, call: CallOptions): Promise<{ statuses: wire.TransactionStatus[]; complete: boolean }> {
  const statuses: wire.TransactionStatus[] = [];
  let pageToken = "";
  for (let pages = 0; pages < MAX_IDLE_PAGES; pages++) {
    const page = await visit.admin.listTransactions({ pageToken, withIdle: true }, call);
    statuses.push(...page.transactions);
    pageToken = page.nextPageToken;
    if (!pageToken) return { statuses, complete: true };
  }
  const named = wanted ? (await visit.admin.listTransactions({ producer: wanted, withIdle: true }, call)).transactions : [];
  const byName = new Map([...statuses, ...named, ...(await readUnderWay(visit, call))].map((status) => [nameOf(status), status]));
  return { statuses: [...byName.values()], complete: false };
}

function toRow(status: wire.TransactionStatus, now: number): Row {
  return { ...status, name: nameOf(status), ageMs: status.startTime && Math.max(0, now - millis(status.startTime)) };
}

function nothing(searched: boolean, withIdle: boolean): Child {
  const ended = "A producer that is between transactions is listed only with Show idle names.";
  if (searched && withIdle) return empty("transactions", "No producer has such a name", "Try a shorter part of it.");
  if (searched) return empty("transactions", "No producer of such a name has a transaction under way", ended);
  if (withIdle) return empty("transactions", "No transactional producers", "A name is listed once a producer has opened it.");
  return empty("transactions", "No transaction is under way", ended);
}

function columns(visit: Visit): Column<Row>[] {
  return [
    ["Producer", ({ name }) => h("span", { class: "mono capped" }, name), "name long-name", ({ name }) => name],
    ["State", ({ state }) => badge(...(STATES.get(state) ?? ["Unknown", "plain"])), "detail"],
    ["Age", ageCell, "num", ({ ageMs }) => ageMs ?? -1],
    ["Timeout", ({ timeout }) => duration(millis(timeout)), "num detail"],
    ["Topics", ({ topics }) => some(topics, "topic", topicLine), "fill wrap detail"],
    ["Groups", ({ groups }) => some(groups, "group", (group) => h("a", { class: "capped", href: href("groups", group) }, group)), "detail"],
    ["Checkpoint", ({ checkpointBytes }) => (checkpointBytes > 0 ? bytes(checkpointBytes) : dim("–")), "num detail", (row) => row.checkpointBytes],
    ["", (row) => h("div", { class: "row-actions" }, row.state === wire.TransactionState.OPEN && abortButton(visit, row), deleteButton(visit, row)), "num detail"],
  ];
}

const ageCell = ({ ageMs }: Row) => (ageMs === undefined ? dim("–") : age(ageMs));

/** Gives the first few items, a line for each, and counts the rest. */
function some<Item>(items: Item[], noun: string, line: (item: Item) => Child): Child {
  if (items.length === 0) return dim("–");
  const rest = items.length - MAX_NAMED;
  return [items.slice(0, MAX_NAMED).map((item) => h("div", {}, line(item))), rest > 0 && dim(`and ${plural(rest, `more ${noun}`)}`)];
}

function topicLine({ topic, partitions }: wire.TopicPartitions): Child {
  const which = partitions.length > MAX_NAMED ? `${count(partitions.length)} partitions` : `partition${partitions.length > 1 ? "s" : ""} ${partitions.join(", ")}`;
  return [link(href("topics", topic, "partitions"), topic), " ", dim(which)];
}
