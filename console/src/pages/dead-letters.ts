import type { wire } from "../api.js";
import { count, millis, plural, time } from "../format.js";
import { href, type Visit } from "../page.js";
import { type Fact, recordView } from "../records/detail.js";
import { preview } from "../records/text.js";
import { ask, dialog, toast } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { submitButton } from "../ui/forms.js";
import { button, card, dim, empty, link, mono } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { groupFrame } from "./group.js";

const PAGE_ROWS = 50;

export function deadLettersPage(visit: Visit, group: string): Child {
  const letters = new DeadLetters(visit, group);
  return [groupFrame(visit, group, href("groups", group, "dead-letters"), ({ summary }) => letters.counted(summary.deadLetters)), letters.errors, letters.body];
}

/** A group's dead letters, oldest first. It holds one of the broker's pages, and shows a part of that. */
class DeadLetters {
  readonly errors = h("div");
  readonly body = h("div");
  #total?: bigint;
  #page?: wire.ListDeadLettersResponse;
  #token = "";
  #skip = 0;
  /** Counts loads, so that a slow answer does not replace a later one. */
  #loads = 0;

  constructor(
    private readonly visit: Visit,
    private readonly group: string,
  ) {}

  /** A page is about a megabyte, so it is loaded again only when the count changes. */
  counted(total: bigint): void {
    if (total === this.#total && this.#page) return;
    this.#total = total;
    void this.#load();
  }

  async #load(token = this.#token, skip = this.#skip): Promise<void> {
    const load = ++this.#loads;
    try {
      const page = await this.visit.admin.listDeadLetters({ group: this.group, pageToken: token }, this.visit.call);
      if (load !== this.#loads) return;
      if (page.deadLetters.length <= skip && (token || skip > 0)) return await this.#load("", 0);
      [this.#page, this.#token, this.#skip] = [page, token, skip];
      patch(this.errors);
      patch(this.body, this.#view(page));
    } catch (error) {
      this.visit.report(this.errors, error);
    }
  }

  #view({ deadLetters, nextPageToken }: wire.ListDeadLettersResponse): Child {
    if (deadLetters.length === 0 && !nextPageToken) return card(null, empty("check", "No dead letters", "A record comes here when it is rejected, or runs out of attempts."));
    const end = this.#skip + PAGE_ROWS;
    const next = () => void (end < deadLetters.length ? this.#load(this.#token, end) : this.#load(nextPageToken, 0));
    // The second half of a double click would land on the next letter, which has moved up.
    const redrive = (letter: wire.DeadLetter) => button("Redrive", (click) => click.detail < 2 && void this.#redrive(letter), "small");
    const rows = table(
      deadLetters.slice(this.#skip, end),
      [
        ["Time", (letter) => dim(time(millis(letter.time)).slice(0, 19)), "minor"],
        ["Source", source, "minor"],
        ["Key", ({ record }) => record?.key && mono(preview(record.key)), "clip minor"],
        ["Error", ({ error }) => h("span", { class: "error" }, error), "fill"],
        ["Attempts", ({ attempts }) => count(attempts), "num minor"],
        ["", (letter) => [button("View", () => this.#open(letter), "small quiet"), redrive(letter)], "num"],
      ],
      (letter) => this.#open(letter),
    );
    const pager = [
      (this.#token !== "" || this.#skip > 0) && button("First", () => void this.#load("", 0), "small"),
      (end < deadLetters.length || nextPageToken !== "") && button("Next", next, "small"),
    ];
    const title = ["Oldest first", button("Redrive all…", () => this.#askToRedriveAll(), "small")];
    return card(title, rows, pager.some(Boolean) && h("p", { class: "foot" }, pager));
  }

  #open(letter: wire.DeadLetter): void {
    const facts: Fact[] = [
      ["Error", h("span", { class: "error" }, letter.error)],
      ["Attempts", count(letter.attempts)],
      ["Given up", time(millis(letter.time))],
      ["Source", source(letter)],
    ];
    dialog(this.visit, `Dead letter ${letter.offset}`, "drawer", letter.record && recordView(letter.record, facts));
  }

  async #redrive({ offset }: wire.DeadLetter): Promise<void> {
    try {
      await this.visit.admin.redriveDeadLetters({ group: this.group, offsets: [offset] }, this.visit.call);
      toast(`Redrove dead letter ${offset}`);
      await this.#load();
    } catch (error) {
      this.visit.report(this.errors, error);
    }
  }

  #askToRedriveAll(): void {
    ask(this.visit, {
      title: "Redrive all dead letters?",
      body: h("p", {}, `${this.group} gets ${plural(this.#total ?? 0, "record")} back with fresh attempts, and any that arrive before you confirm. No other group sees them again.`),
      submit: submitButton("Redrive all"),
      act: async () => {
        const moved = await this.visit.admin.redriveDeadLetters({ group: this.group, all: true }, this.visit.call);
        await this.#load("", 0);
        return `Redrove ${plural(moved.count, "dead letter")}`;
      },
    });
  }
}

function source({ sourceTopic, sourcePartition, sourceOffset }: wire.DeadLetter): Child {
  return link(href("topics", sourceTopic, sourcePartition, sourceOffset), `${sourceTopic} ${sourcePartition}:${sourceOffset}`);
}
