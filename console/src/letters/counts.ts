import { hasReason, type wire } from "../api.js";
import { count, plural } from "../format.js";
import { type Child, h, patch } from "../ui/dom.js";
import { bar, card, dim } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { errorText, isEmpty } from "./filter.js";
import { Loader } from "./loader.js";
import { countLetters, type Scope } from "./search.js";

/** How many of the dead letters that match have each error. */
export class ErrorCounts {
  readonly #errors = h("div");
  readonly #body = h("div");
  readonly element = h("div", { class: "letter-counts" }, this.#errors, this.#body);
  readonly loader: Loader;

  constructor(
    private readonly scope: Scope,
    private readonly choose: (error: string) => void,
  ) {
    this.loader = new Loader(scope.signal, (signal) => this.#load(signal));
  }

  async #load(signal: AbortSignal): Promise<boolean> {
    // Earlier counts stay in place while they are refreshed.
    const first = !this.#body.querySelector("table");
    const progress = (remaining: bigint) => first && patch(this.#body, card(["By error", dim(`Counting, with ${count(remaining)} left to search…`)]));
    try {
      const counted = await countLetters(this.scope, true, signal, progress);
      patch(this.#errors);
      patch(this.#body, counted.count > 0n && this.#view(counted));
      return true;
    } catch (error) {
      if (signal.aborted) return false;
      patch(this.#body);
      // The list gets these same errors and shows them, so they are not shown twice.
      if (!hasReason(error, "FORBIDDEN", "GROUP_NOT_FOUND")) this.scope.visit.report(this.#errors, error);
      return false;
    }
  }

  #view({ count: total, errors, withOtherErrors }: wire.CountDeadLettersResponse): Child {
    const name = ({ error }: wire.ErrorCount) => h("button", { type: "button", class: "error-choice", title: error, onclick: () => this.choose(error) }, errorText(error));
    const share = (row: wire.ErrorCount) => [row.atLeast && dim("at least "), count(row.count), bar(Number(row.count) / Number(total), "bad")];
    const rows = table(errors, [["Error", name, "fill"], ["Count", share, "num barred"]], undefined, ({ error }) => error);
    const summary = isEmpty(this.scope.filter) ? plural(total, "dead letter") : `${count(total)} matching`;
    return card(
      ["By error", dim(summary)],
      h("div", { class: "short" }, rows),
      withOtherErrors > 0n && h("p", { class: "foot" }, `These counts leave out ${plural(withOtherErrors, "dead letter")}: there are too many different errors to list.`),
    );
  }
}
