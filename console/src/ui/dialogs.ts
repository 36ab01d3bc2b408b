import { isUnanswered } from "../api.js";
import type { CallOptions, Visit } from "../page.js";
import { type Child, h, patch } from "./dom.js";
import { explain } from "./errors.js";
import { field, form, input } from "./forms.js";
import { icon } from "./parts.js";
import { lastingNotice, toast } from "./toast.js";

export { lastingNotice, toast };

/** Opens a modal dialog, which lasts no longer than the visit. */
export function dialog(visit: Visit, title: string, classes: string, ...children: Child[]): HTMLDialogElement {
  const close = () => element.close();
  const top = h("header", {}, h("h2", {}, title), h("button", { class: "quiet", "aria-label": "Close", onclick: close }, icon("close")));
  const element = h("dialog", { class: classes, "aria-label": title }, top, children);
  // A dialog that is asked for after the user has left the page is never shown.
  if (visit.signal.aborted) return element;
  visit.signal.addEventListener("abort", close);
  element.addEventListener("close", () => {
    visit.signal.removeEventListener("abort", close);
    element.remove();
    // The browser returns the focus to the control that opened the dialog, which may be gone by now.
    if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
  });
  document.body.append(element);
  element.showModal();
  element.querySelector<HTMLElement>(":is(input, select, textarea):enabled")?.focus();
  return element;
}

export interface Question {
  title: string;
  body: Child;
  submit: HTMLButtonElement;
  /**
   * Acts on the answer. A message closes the dialog and is shown; with none, or an error, the dialog stays as it
   * was filled in. The signal aborts when the dialog is closed.
   */
  act: (signal: AbortSignal) => Promise<string | undefined>;
  /** What the user is told if the dialog is closed while it acts, and the action does not go on to succeed. */
  cancelled?: string;
}

/** How long an action may take before the dialog says that it is waiting. */
const SLOW_MS = 1000;

const MAY_BE_DONE = "If you asked for a change, it may have been made all the same. Check before you try again.";

/** Opens a form in a dialog. */
export function ask(visit: Visit, { title, body, submit, act, cancelled }: Question): HTMLDialogElement {
  const errors = h("div");
  const closed = new AbortController();
  const run = async () => {
    // The button is not disabled, because it would lose the focus.
    if (submit.ariaBusy === "true") return;
    submit.ariaBusy = "true";
    patch(errors);
    const slow = setTimeout(() => patch(errors, h("p", { role: "status" }, "Waiting for the broker…")), SLOW_MS);
    try {
      const message = await act(closed.signal).finally(() => clearTimeout(slow));
      patch(errors);
      if (message === undefined) return;
      visit.refreshNow();
      element.close();
      toast(message);
    } catch (error) {
      if (!element.open) return lastingNotice(cancelled ?? `The dialog “${title}” was closed before it had finished. ${MAY_BE_DONE}`);
      visit.report(errors, error);
      if (isUnanswered(error)) errors.querySelector(".notice > span")?.append(` ${MAY_BE_DONE}`);
    } finally {
      submit.ariaBusy = null;
    }
  };
  const cancel = h("button", { type: "button", class: "cancel", onclick: () => element.close() }, "Cancel");
  const element = dialog(visit, title, "", form("stack", () => void run(), body, errors, h("footer", {}, cancel, submit)));
  element.addEventListener("close", () => closed.abort());
  return element;
}

export interface Confirmation extends Omit<Question, "submit"> {
  /** The confirming button's label, which names what it does. */
  label: string;
  /** A name that the user must type first, for what cannot be undone. */
  typed?: string;
}

/**
 * Asks before something destructive, and returns whether it was done. Neither a second Enter
 * nor the second half of a double click can confirm, since the user would not have read the question.
 */
export function confirm(visit: Visit, { title, body, label, typed, act, cancelled }: Confirmation): Promise<boolean> {
  const name = typed === undefined ? undefined : input();
  const submit = h("button", { class: "danger", onclick: (click: MouseEvent) => click.detail > 1 && click.preventDefault() }, label);
  let done = false;
  const element = ask(visit, {
    title,
    body: [body, name && field(`Type ${typed} to confirm`, name)],
    submit,
    cancelled,
    async act(signal) {
      if (name && name.value.trim() !== typed) throw new Error(`type ${typed} to confirm`);
      const message = await act(signal);
      done = true;
      if (message === undefined) element.close();
      return message;
    },
  });
  if (!element.open) return Promise.resolve(false);
  if (!name) element.querySelector<HTMLElement>(".cancel")?.focus();
  return new Promise((resolve) => element.addEventListener("close", () => resolve(done)));
}

/** The visits that are reading a question, so that a second press does not ask it twice. */
const preparing = new WeakSet<Visit>();

/** Asks a question that `prepare` makes from the broker's present state, since the page's own figures may be seconds old. */
export async function confirmAfterReading(visit: Visit, prepare: (call: CallOptions) => Promise<Confirmation>): Promise<void> {
  if (preparing.has(visit)) return;
  preparing.add(visit);
  try {
    void confirm(visit, await prepare(visit.call));
  } catch (error) {
    if (!visit.signal.aborted) lastingNotice(`Nothing was changed. ${explain(error)}`);
  } finally {
    preparing.delete(visit);
  }
}
