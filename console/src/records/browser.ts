import { type Filter, hasReason } from "../api.js";
import { bytes, plural, time } from "../format.js";
import { href, REFRESH_MS, rest, type Visit } from "../page.js";
import { dialog } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { field, form, input, parsePosition, positionFields } from "../ui/forms.js";
import { button, dim, empty, link, mono } from "../ui/parts.js";
import { MAX_ROWS, table } from "../ui/table.js";
import { recordView, sourceFacts } from "./detail.js";
import { fetchOne, oldestFirst, type Query, type Row, Scan, STEP_ROWS } from "./scan.js";

const TAIL_MS = 500;

/** Lists a topic's records as the page's address asks, so that a search can be shared as a link. */
export function recordBrowser(visit: Visit, topic: string): HTMLElement {
  const query = parseQuery(topic, visit.query);
  const list = new RecordList(visit, query);
  return h("section", { class: "card" }, searchForm(query, visit.query, list.controls), list.errors, list.body);
}

function parseQuery(topic: string, params: URLSearchParams): Query {
  const filter: Filter = {};
  const [key, route, header, partition] = ["key", "route", "header", "partition"].map((name) => params.get(name));
  if (key) filter.key = key;
  if (route) filter.route = route;
  if (header) {
    const [name = "", ...value] = header.split("=");
    filter.headers = [{ name, value: value.length > 0 ? value.join("=") : null }];
  }
  return {
    topic,
    partition: partition ? Number(partition) : undefined,
    from: parsePosition(params.get("from") ?? "latest"),
    filters: Object.keys(filter).length > 0 ? [filter] : [],
  };
}

function searchForm({ topic, from }: Query, params: URLSearchParams, controls: Child): HTMLElement {
  const position = positionFields("From", from);
  const inputs = {
    partition: input({ type: "number", min: 0, placeholder: "All" }),
    key: input({ placeholder: "Any" }),
    route: input({ placeholder: "orders.*.paid" }),
    header: input({ placeholder: "name=value" }),
  };
  for (const [name, control] of Object.entries(inputs)) control.value = params.get(name) ?? "";
  const search = () => {
    const filled = Object.entries(inputs).flatMap(([name, { value }]) => (value ? [[name, value]] : []));
    const address = `${href("topics", topic)}?${new URLSearchParams([["from", position.text()], ...filled]).toString()}`;
    if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.assign(address);
  };
  return form(
    "row toolbar",
    search,
    position.fields,
    field("Partition", inputs.partition),
    field("Key", inputs.key),
    field("Route", inputs.route),
    field("Header", inputs.header),
    h("button", {}, "Search"),
    controls,
  );
}

/** From the latest it lists newest first, and follows the topic. From anywhere else it lists oldest first. */
class RecordList {
  readonly controls = h("div", { class: "controls" });
  readonly errors = h("div");
  readonly body = h("div");
  readonly #fromLatest: boolean;
  #scan: Scan;
  #live: boolean;
  #rows: Row[] = [];
  #loaded = false;
  /** The end of the line of steps, since a scan takes one at a time. */
  #steps: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly visit: Visit,
    private readonly query: Query,
  ) {
    this.#scan = new Scan(visit.api, query, visit.signal);
    this.#live = this.#fromLatest = query.from === "latest";
    void this.#follow();
  }

  async #follow(): Promise<void> {
    while (!this.visit.signal.aborted) {
      // Rows hold still behind an open record.
      const tailing = this.#live && !document.querySelector("dialog.drawer");
      const worked = !this.#loaded ? await this.#step(() => this.#more()) : !tailing || (await this.#step(() => this.#tail()));
      await rest(worked ? TAIL_MS : 2 * REFRESH_MS);
    }
  }

  #step(step: () => Promise<void>): Promise<boolean> {
    const done = this.#steps.then(step).then(
      () => {
        this.#loaded = true;
        patch(this.errors);
        this.#draw();
        return true;
      },
      (error) => {
        // Retention has overtaken the scan, whose next step begins at what is kept.
        if (hasReason(error, "OFFSET_OUT_OF_RANGE") && this.#live) return true;
        this.visit.report(this.errors, error);
        return false;
      },
    );
    this.#steps = done;
    return done;
  }

  async #tail(): Promise<void> {
    const fresh = await this.#scan.newest();
    if (fresh.length === 0) return;
    const rows = this.#sorted([...fresh, ...this.#rows]);
    this.#rows = rows.slice(0, STEP_ROWS);
    this.#scan.putBack(rows.slice(STEP_ROWS));
  }

  async #more(): Promise<void> {
    const found = await (this.#fromLatest ? this.#scan.older() : this.#scan.newer());
    // Room is made among the rows that were there, so each record that is read is shown.
    this.#rows = this.#sorted([...this.#rows.slice(Math.max(0, this.#rows.length + found.length - MAX_ROWS)), ...found]);
  }

  #sorted(rows: Row[]): Row[] {
    return rows.sort((a, b) => (this.#fromLatest ? oldestFirst(b, a) : oldestFirst(a, b)));
  }

  #setLive(live: boolean): void {
    this.#live = live;
    this.#draw();
    // The list may be far from the end by now, so the tail begins afresh.
    if (live) void this.#step(() => this.#restart());
  }

  #restart(): Promise<void> {
    this.#scan = new Scan(this.visit.api, this.query, this.visit.signal);
    this.#rows = [];
    return this.#more();
  }

  #draw(): void {
    const toggle = h("button", { type: "button", class: "live", "aria-pressed": String(this.#live), onclick: () => this.#setLive(!this.#live) }, "Live");
    patch(this.controls, this.#fromLatest && toggle);
    patch(this.body, this.#rows.length > 0 ? this.#table() : this.#nothing(), this.#foot());
  }

  #table(): Child {
    const text = (data: string | undefined) => (data ? mono(data) : dim(data === "" ? "empty" : "none"));
    return table(
      this.#rows,
      [
        ["Offset", (row) => link(href("topics", row.topic, row.partition, row.offset), mono(`${row.partition}:${row.offset}`))],
        ["Time", (row) => dim(time(row.time)), "minor"],
        ["Key", (row) => text(row.key), "clip"],
        ["Value", (row) => text(row.value), "fill"],
        ["Size", (row) => dim(bytes(row.size)), "num minor"],
      ],
      (row) => this.#open(row),
    );
  }

  #nothing(): Child {
    const title = this.query.filters.length > 0 ? "No record matches" : "No records here";
    if (this.#hasMore()) return empty("inbox", `${title} so far`, "There is more to search.");
    return empty("inbox", title, this.#live ? "New ones appear as they are stored." : "Try another position or filter.");
  }

  #hasMore(): boolean {
    return this.#fromLatest ? this.#scan.hasOlder : this.#scan.hasNewer;
  }

  #foot(): Child {
    const more = () => {
      this.#setLive(false);
      void this.#step(() => this.#more());
    };
    if (this.#rows.length === 0 && !this.#hasMore()) return null;
    return h(
      "p",
      { class: "foot" },
      `${plural(this.#rows.length, "record")}, ${this.#fromLatest ? "newest" : "oldest"} first.`,
      this.#scan.skipped && " The live tail skipped some to keep up.",
      this.#hasMore() && button(this.#fromLatest ? "Load older" : "Load newer", more, "small"),
    );
  }

  #open(row: Row): void {
    const body = h("div");
    dialog(this.visit, `Record ${row.partition}:${row.offset}`, "drawer", body);
    fetchOne(this.visit.api, row, this.visit.signal).then(
      (stored) => body.append(recordView(stored.record, sourceFacts(stored))),
      (error) => this.visit.report(body, error),
    );
  }
}
