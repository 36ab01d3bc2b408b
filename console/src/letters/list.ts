import { hasReason, type wire } from "../api.js";
import { count, millis, time } from "../format.js";
import { type Child, h, patch } from "../ui/dom.js";
import { guardedButton } from "../ui/guarded.js";
import { button, dim, empty, mono } from "../ui/parts.js";
import { type Column, table } from "../ui/table.js";
import { type Action, takeChosen } from "./actions.js";
import { keyOf, openLetter, sourceOf } from "./detail.js";
import { errorText, isEmpty } from "./filter.js";
import { Loader } from "./loader.js";
import { type LetterPage, pageBefore, pageFrom, type Scope } from "./search.js";

type Turn = (signal: AbortSignal) => Promise<LetterPage>;

/** A page of the dead letters that match, of which the user selects some. */
export class LetterList {
  readonly #errors = h("div");
  readonly #body = h("div", {}, h("p", { class: "foot", role: "status" }, "Searching…"));
  /** It takes the focus when the control that had it is gone, so that the focus never moves to another dead letter. */
  readonly element = h("div", { class: "letter-list", tabindex: -1 }, this.#errors, this.#body);
  readonly loader: Loader;
  #page?: LetterPage;
  /** The page that the user has asked for, until it is shown. */
  #turn?: Turn;
  /** Offsets of dead letters on the page. One that leaves the page leaves the selection. */
  #selected = new Set<bigint>();

  constructor(
    private readonly scope: Scope,
    private readonly changed: () => void,
  ) {
    this.loader = new Loader(scope.signal, (signal) => this.#load(signal));
  }

  async #load(signal: AbortSignal): Promise<boolean> {
    const shown = this.#page;
    try {
      let page = await (this.#turn?.(signal) ?? pageFrom(this.scope, shown?.start ?? 0n, signal));
      const sameGroup = !shown || shown.topicId === page.topicId;
      if (!sameGroup) page = await pageFrom(this.scope, 0n, signal);
      const kept = sameGroup ? page.letters.filter(({ offset }) => this.#selected.has(offset)) : [];
      this.#selected = new Set(kept.map(({ offset }) => offset));
      this.#page = page;
      this.#turn = undefined;
      patch(this.#errors);
      this.#draw();
      return true;
    } catch (error) {
      if (signal.aborted) return false;
      if (!shown || hasReason(error, "FORBIDDEN", "GROUP_NOT_FOUND")) {
        this.#page = undefined;
        patch(this.#body);
      }
      this.scope.visit.report(this.#errors, error);
      return false;
    }
  }

  #draw(): void {
    const page = this.#page;
    if (!page) return;
    const hadFocus = this.element.contains(document.activeElement);
    const key = ({ offset }: wire.DeadLetter) => `${page.topicId}/${offset}`;
    const open = ({ offset }: wire.DeadLetter) => void openLetter(this.scope, page.topicId, offset);
    if (page.letters.length === 0) patch(this.#body, this.#nothing());
    else patch(this.#body, this.#selectionBar(page), table(page.letters, this.#columns(page, open), open, key), this.#pager(page));
    if (hadFocus && !this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
  }

  #nothing(): Child {
    if (isEmpty(this.scope.filter)) return empty("check", "No dead letters", "A record comes here when it is rejected, or runs out of attempts.");
    return empty("inbox", "No dead letter matches", "Errors and keys are compared in the same case.");
  }

  #columns(page: LetterPage, open: (letter: wire.DeadLetter) => void): Column<wire.DeadLetter>[] {
    const first = (letter: wire.DeadLetter) => h("div", { class: "letter" }, this.#checkbox(`Select dead letter ${letter.offset}`, [letter]), errorText(letter.error));
    const controls = (letter: wire.DeadLetter) => [
      button("View", () => open(letter), "small quiet"),
      this.#actionButton("Redrive", "Redrive…", page, [letter]),
    ];
    return [
      ["Error", first, "fill"],
      ["Key", keyOf, "clip detail"],
      ["Time", (letter) => dim(time(millis(letter.time)).slice(0, 19)), "detail"],
      ["Offset", ({ offset }) => mono(offset), "num minor"],
      ["Source", sourceOf, "minor"],
      ["Attempts", ({ attempts }) => count(attempts), "num minor"],
      ["", controls, "num letter-controls"],
    ];
  }

  #checkbox(label: string, letters: wire.DeadLetter[]): HTMLInputElement {
    const chosen = letters.filter(({ offset }) => this.#selected.has(offset)).length;
    const toggle = () => {
      for (const { offset } of letters) {
        if (chosen === letters.length) this.#selected.delete(offset);
        else this.#selected.add(offset);
      }
      this.#draw();
    };
    const box = h("input", { type: "checkbox", "aria-label": label, onclick: toggle });
    box.checked = chosen === letters.length;
    box.indeterminate = chosen > 0 && chosen < letters.length;
    return box;
  }

  #selectionBar(page: LetterPage): Child {
    const chosen = page.letters.filter(({ offset }) => this.#selected.has(offset));
    const actions = chosen.length > 0 && [
      this.#actionButton("Redrive", "Redrive selected…", page, chosen),
      this.#actionButton("Discard", "Discard selected…", page, chosen),
    ];
    return h(
      "div",
      { class: "letter-selection" },
      h("label", { class: "letter" }, this.#checkbox("Select this page", page.letters), chosen.length > 0 ? `${count(chosen.length)} selected` : "Select this page"),
      h("span", { class: "actions" }, actions),
    );
  }

  #actionButton(action: Action, label: string, { topicId }: LetterPage, letters: wire.DeadLetter[]): Child {
    const { visit, group } = this.scope;
    const take = async () => {
      const summary = table(letters, [["Error", ({ error }) => errorText(error), "fill"], ["Key", keyOf, "clip"], ["Offset", ({ offset }) => mono(offset), "num"]]);
      if (await takeChosen(this.scope, action, topicId, letters, h("div", { class: "short letter-summary" }, summary))) this.changed();
    };
    return guardedButton(visit, { action: "admin", group }, label, () => void take(), "small");
  }

  #pager({ start, next }: LetterPage): Child {
    if (start === 0n && next === undefined) return null;
    const { scope } = this;
    const turns: [string, Turn | false][] = [
      ["First", start > 0n && ((signal) => pageFrom(scope, 0n, signal))],
      ["Previous", start > 0n && ((signal) => pageBefore(scope, start, signal))],
      ["Next", next !== undefined && ((signal) => pageFrom(scope, next, signal))],
      ["Last", next !== undefined && ((signal) => pageBefore(scope, undefined, signal))],
    ];
    // The buttons use aria-disabled, because a disabled button would lose the focus.
    const buttons = turns.map(([label, turn]) => h("button", { type: "button", class: "small", "aria-disabled": !turn && "true", onclick: () => turn && this.#turnTo(turn) }, label));
    return h("p", { class: "foot" }, h("span", { role: "status" }, this.#turn ? "Searching…" : "Oldest first"), h("span", { class: "actions" }, buttons));
  }

  #turnTo(turn: Turn): void {
    this.#turn = turn;
    this.#draw();
    void this.loader.reload();
  }
}
