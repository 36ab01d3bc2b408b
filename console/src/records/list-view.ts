// Draws a list of records, and the line above it that says what the list is doing.
import { bytes, count, plural, time } from "../format.js";
import { type Child, h, patch } from "../ui/dom.js";
import { explain } from "../ui/errors.js";
import { button, dim, empty, link, mono } from "../ui/parts.js";
import { table } from "../ui/table.js";
import type { Bookmark } from "./bookmark.js";
import type { Query, Row } from "./cursor.js";
import type { Unread } from "./scan.js";
import { recordHref } from "./stored.js";
import { excerptView, isTombstone, tombstoneView } from "./text.js";

/** The most partitions that are named for one cause, and the most causes. */
const MAX_NAMED = 20;
const MAX_CAUSES = 5;

export interface Listing {
  rows: Row[];
  unreadable: Unread[];
  hasMore: boolean;
  /** Whether rows were taken off the top to make room. */
  cut: boolean;
}

/** How many records were stored after those that a list was made from. `atMost` says that some may be aborted or removed. */
export interface Newer {
  records: bigint;
  atMost: boolean;
}

export type Activity =
  | { kind: "waiting" | "live" | "lacking" }
  | { kind: "searching"; done: bigint; total: bigint }
  | { kind: "stopped"; unread: bigint }
  | { kind: "held" | "still"; newer: Newer };

export interface Actions {
  setLive: (live: boolean) => void;
  stop: () => void;
  /** Goes on with a search that was stopped, or that lacks a partition. */
  resume: () => void;
  more: () => void;
  open: (row: Row) => void;
  /** A record's link is being followed. */
  leave: (href: string) => void;
}

export class ListView {
  readonly errors = h("div");
  readonly #status = h("div", { class: "list-status" });
  readonly #news = h("div");
  readonly #gaps = h("div");
  readonly #table = h("div");
  readonly #foot = h("div");
  readonly element = h("div", {}, this.#status, this.#news, this.errors, this.#gaps, this.#table, this.#foot);
  readonly #newestFirst: boolean;
  #pointedAt = false;

  constructor(
    private readonly query: Query,
    private readonly actions: Actions,
  ) {
    this.#newestFirst = query.from === "latest";
    const point = (inside: boolean) => () => (this.#pointedAt = inside);
    this.#table.addEventListener("pointerenter", point(true));
    this.#table.addEventListener("pointerleave", point(false));
    this.#table.addEventListener("click", (event) => {
      const href = (event.target as Element).closest("a")?.getAttribute("href");
      if (href) actions.leave(href);
    });
  }

  /** Whether the rows have the pointer, the keyboard's focus or selected text. */
  get inUse(): boolean {
    const selection = getSelection();
    const selected = selection?.isCollapsed === false && this.#table.contains(selection.anchorNode);
    return this.#pointedAt || selected || this.#table.querySelector(":focus-visible") !== null;
  }

  /** Puts the page and the focus back as they were when a record's link was followed. */
  returnTo(left: Bookmark["left"]): void {
    const userMovedOn = !document.activeElement?.matches("body, main");
    if (!left || userMovedOn) return;
    scrollTo(0, left.scrollY);
    [...this.#table.querySelectorAll("a")].find((a) => a.getAttribute("href") === left.href)?.focus();
  }

  sayTopicIsNew(): void {
    patch(this.#news, h("div", { class: "notice warn", role: "status" }, `${this.query.topic} was deleted and made again. This list is of the new topic.`));
  }

  drawStatus(activity: Activity, live: boolean): void {
    const { text, action } = this.#describe(activity);
    const toggle = h("button", { type: "button", class: "live small", "aria-pressed": String(live), onclick: () => this.actions.setLive(!live) }, "Live");
    const progress = activity.kind === "searching" && h("progress", { "aria-label": "Searched", value: Number(activity.done), max: Number(activity.total) });
    // Each part keeps its place among the others, so that the buttons keep the focus.
    patch(this.#status, h("span", {}, this.#newestFirst && toggle), h("p", { class: "unless-stale" }, text), h("span", {}, progress), h("span", {}, action));
  }

  #describe(activity: Activity): { text: string; action?: Child } {
    const { stop, resume, more } = this.actions;
    switch (activity.kind) {
      case "waiting":
        return { text: "" };
      case "searching":
        return { text: `Searched ${count(activity.done)} of ${plural(activity.total, "offset")}…`, action: button("Stop", stop, "small") };
      case "stopped":
        return { text: `Stopped, with ${plural(activity.unread, "offset")} still to search.`, action: button("Continue", resume, "small") };
      case "live":
        return { text: "New records appear at the top." };
      case "held":
        return { text: `${this.#newer(activity.newer)} The rows stay still while you are on one.`.trim() };
      case "lacking":
        return { text: "Paused. The list lacks a partition that is online.", action: button("Add its records", resume, "small") };
      case "still": {
        const newer = this.#newer(activity.newer);
        if (this.#newestFirst) return { text: `Paused. ${newer}`.trim() };
        return { text: `Oldest first. ${newer}`.trim(), action: newer && button("Read on", more, "small") };
      }
    }
  }

  #newer({ records, atMost }: Newer): string {
    if (records === 0n) return "";
    return `${atMost ? "Up to " : ""}${plural(records, "newer record")} not ${this.query.filters.length > 0 ? "searched" : "listed"}.`;
  }

  drawRows(listing: Listing | undefined, live: boolean): void {
    patch(this.#gaps, listing && this.#unreadable(listing.unreadable));
    patch(this.#table, listing && (listing.rows.length > 0 ? this.#rows(listing.rows) : this.#nothing(listing, live)));
    patch(this.#foot, listing && listing.rows.length > 0 && this.#summary(listing));
  }

  #rows(rows: Row[]): Child {
    return table(
      rows,
      [
        ["Offset", (row) => link(recordHref(row), mono(`${row.partition}:${row.offset}`))],
        ["Time", (row) => dim(time(row.time)), "minor"],
        ["Key", (row) => excerptView(row.key), "clip"],
        ["Value", (row) => (isTombstone(row) ? tombstoneView() : excerptView(row.value)), "fill"],
        ["Size", (row) => dim(bytes(row.size)), "num minor"],
      ],
      this.actions.open,
      recordHref,
    );
  }

  #nothing({ unreadable, hasMore }: Listing, live: boolean): Child {
    if (hasMore) return empty("inbox", "Nothing found so far", "The search has not reached its end.");
    if (unreadable.length > 0) return empty("inbox", "Nothing found so far", "It may be in a partition that could not be searched. This list follows when that returns.");
    const title = this.query.filters.length > 0 ? "No record matches" : "No records here";
    return empty("inbox", title, live ? "New ones appear as they are stored." : "Try another position or filter.");
  }

  #summary({ rows, hasMore, cut, unreadable }: Listing): Child {
    const notes = [`${plural(rows.length, "record")}, ${this.#newestFirst ? "newest" : "oldest"} first.`];
    if (cut) notes.push(`${this.#newestFirst ? "Newer" : "Older"} ones were taken off the top to make room.`);
    if (unreadable.length > 0) notes.push(`${plural(unreadable.length, "partition")} could not be searched.`);
    return h("p", { class: "foot" }, notes.join(" "), hasMore && button(this.#newestFirst ? "Load older" : "Load newer", this.actions.more, "small"));
  }

  #unreadable(unreadable: Unread[]): Child {
    if (unreadable.length === 0) return null;
    const byCause = new Map<string, number[]>();
    for (const { partition, error } of unreadable) {
      const cause = explain(error);
      const partitions = byCause.get(cause) ?? [];
      partitions.push(partition);
      byCause.set(cause, partitions);
    }
    const causes = [...byCause];
    const lines = causes.slice(0, MAX_CAUSES).map(([cause, partitions]) => {
      const why = partitions.length > 1 ? cause.replace(/^It /, "Each ") : cause;
      return h("div", {}, h("strong", {}, `${named(partitions)} could not be searched. `), why);
    });
    const others = causes.slice(MAX_CAUSES).flatMap(([, partitions]) => partitions);
    return h("div", { class: "notice warn", role: "alert" }, h("div", {}, lines, others.length > 0 && h("strong", {}, `${named(others)} could not be searched either.`)));
  }
}

function named(partitions: number[]): string {
  const numbers = partitions.slice(0, MAX_NAMED).map(String);
  if (partitions.length > MAX_NAMED) numbers.push(`${count(partitions.length - MAX_NAMED)} more`);
  return `${partitions.length === 1 ? "Partition" : "Partitions"} ${new Intl.ListFormat("en-GB").format(numbers)}`;
}
