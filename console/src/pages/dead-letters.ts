import { hasReason } from "../api.js";
import { type Action, takeMatching } from "../letters/actions.js";
import { ErrorCounts } from "../letters/counts.js";
import { filterForm, fromQuery, isEmpty, type LetterFilter, toQuery } from "../letters/filter.js";
import { LetterList } from "../letters/list.js";
import type { Loader } from "../letters/loader.js";
import type { Scope } from "../letters/search.js";
import { type CallOptions, href, type Visit } from "../page.js";
import { type Child, h, patch } from "../ui/dom.js";
import { failure } from "../ui/errors.js";
import { guardedButton } from "../ui/guarded.js";
import { card, link } from "../ui/parts.js";
import { groupFrame } from "./group.js";

export function deadLettersPage(visit: Visit, group: string): Child {
  const address = href("groups", group, "dead-letters");
  const frame = groupFrame(visit, group, address, () => undefined);
  let filter: LetterFilter;
  try {
    filter = fromQuery(visit.query);
  } catch (error) {
    return [frame, failure(error), h("p", {}, link(address, "Show all dead letters"))];
  }
  const letters = new DeadLetters(visit, group, address, filter);
  return [frame, visit.poll((call) => letters.refresh(call)), letters.element];
}

/** The counts and the list of the dead letters that match a filter. */
class DeadLetters {
  readonly element = h("div", { class: "stack" });
  /** Ends what was begun for the present filter. It is unset while nothing is shown. */
  #shown?: AbortController;
  #loaders: Loader[] = [];
  #revision = "";

  constructor(
    private readonly visit: Visit,
    private readonly group: string,
    private readonly address: string,
    private filter: LetterFilter,
  ) {}

  /** Asks whether the dead letters have changed, with a call that reads no record, and has them loaded again if so. */
  async refresh(call: CallOptions): Promise<void> {
    try {
      const { count, selection } = await this.visit.admin.countDeadLetters({ group: this.group }, call);
      // A new dead letter raises `before`, and any other change lowers the count.
      this.#revision = `${selection?.topicId} ${selection?.before} ${count}`;
    } catch (error) {
      if (!hasReason(error, "FORBIDDEN", "GROUP_NOT_FOUND")) throw error;
      return this.#hide(); // The group's frame shows the same error.
    }
    if (!this.#shown) this.#show();
    for (const loader of this.#loaders) loader.follow(this.#revision);
  }

  #hide(): void {
    this.#shown?.abort();
    this.#shown = undefined;
    this.element.replaceChildren();
  }

  #show(): void {
    this.#shown?.abort();
    this.#shown = new AbortController();
    const { visit, group, filter } = this;
    const scope: Scope = { visit, group, filter, signal: AbortSignal.any([visit.signal, this.#shown.signal]) };
    const errors = h("div");
    const counts = new ErrorCounts(scope, (text) => this.#setFilter({ ...filter, error: { text, exact: true } }));
    const list = new LetterList(scope, () => this.#reload());
    const form = filterForm(filter, (read) => {
      try {
        this.#setFilter(read());
      } catch (error) {
        visit.report(errors, error);
      }
    });
    this.#loaders = [list.loader, counts.loader];
    const title = ["Dead letters", h("span", { class: "actions" }, this.#bulkButtons(scope, errors))];
    this.element.replaceChildren(counts.element, card(title, form, errors, list.element));
  }

  #setFilter(filter: LetterFilter): void {
    this.filter = filter;
    history.replaceState(history.state, "", isEmpty(filter) ? this.address : `${this.address}?${toQuery(filter)}`);
    // The form is made again, so the focus goes to the same place in the new one.
    const controls = () => [...this.element.querySelectorAll<HTMLElement>("form :is(input, button)")];
    const focused = controls().findIndex((control) => control === document.activeElement);
    this.#show();
    (controls()[focused] ?? this.element.querySelector<HTMLElement>("form .primary"))?.focus({ preventScroll: true });
    for (const loader of this.#loaders) loader.follow(this.#revision);
  }

  #reload(): void {
    for (const loader of this.#loaders) void loader.reload();
  }

  #bulkButtons(scope: Scope, errors: Element): Child {
    let busy = false;
    const take = async (action: Action) => {
      if (busy) return;
      busy = true;
      patch(errors);
      try {
        if (await takeMatching(scope, action)) this.#reload();
      } catch (error) {
        this.visit.report(errors, error);
      } finally {
        busy = false;
      }
    };
    const which = isEmpty(scope.filter) ? "all" : "all that match";
    const need = { action: "admin", group: this.group } as const;
    return (["Redrive", "Discard"] as const).map((action) => guardedButton(this.visit, need, `${action} ${which}…`, () => void take(action), "small"));
  }
}
