import type { Position } from "../api.js";
import type { Visit } from "../page.js";
import { type Child, h, patch, type Props } from "./dom.js";
import { button, icon } from "./parts.js";

export function field(label: string, control: HTMLElement, hint?: string): HTMLElement {
  return h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));
}

export const input = (props: Props = {}) => h("input", { autocomplete: "off", spellcheck: "false", ...props });

export function select(options: [value: string, label: string][], chosen?: string | null): HTMLSelectElement {
  return h("select", {}, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
}

/** Makes a form whose submission runs in the page. */
export function form(classes: string, submit: () => void, ...children: Child[]): HTMLFormElement {
  const element = h("form", { class: classes }, children);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return element;
}

/** Parses a place in a partition: "earliest", "latest", an offset or an ISO time. */
export function parsePosition(text: string): Position {
  if (text === "earliest" || text === "latest") return text;
  return /^\d+$/.test(text) ? BigInt(text) : new Date(text);
}

/** Fields that choose a position. Their text is what parsePosition takes. */
export function positionFields(label: string, initial: Position): { fields: Child; text: () => string } {
  const initialKind = typeof initial === "string" ? initial : typeof initial === "bigint" ? "offset" : "time";
  const kind = select([["latest", "Latest"], ["earliest", "Earliest"], ["offset", "An offset"], ["time", "A time"]], initialKind);
  const offset = input({ inputmode: "numeric", pattern: "\\d{1,18}", required: true, value: typeof initial === "bigint" && String(initial) });
  const time = input({ type: "datetime-local", step: 1, required: true });
  const date = initial instanceof Date ? initial : new Date();
  // The control counts as if local time were UTC.
  time.valueAsNumber = Math.floor(date.getTime() / 1000) * 1000 - date.getTimezoneOffset() * 60_000;

  const showChosen = () => {
    offset.disabled = kind.value !== "offset";
    time.disabled = kind.value !== "time";
  };
  kind.onchange = showChosen;
  showChosen();
  return {
    fields: [field(label, kind), field("Offset", offset), field("Local time", time)],
    text: () => (kind.value === "offset" ? offset.value : kind.value === "time" ? new Date(time.value).toISOString() : kind.value),
  };
}

/** Opens a modal dialog, which lasts no longer than the visit. */
export function dialog(visit: Visit, title: string, classes: string, ...children: Child[]): HTMLDialogElement {
  const close = () => element.close();
  const top = h("header", {}, h("h2", {}, title), h("button", { class: "quiet", "aria-label": "Close", onclick: close }, icon("close")));
  const element = h("dialog", { class: classes, "aria-label": title }, top, children);
  visit.signal.addEventListener("abort", close);
  element.onclose = () => {
    visit.signal.removeEventListener("abort", close);
    element.remove();
  };
  document.body.append(element);
  element.showModal();
  element.querySelector<HTMLElement>("input, select, textarea")?.focus();
  return element;
}

export interface Question {
  title: string;
  body: Child;
  submit: HTMLButtonElement;
  /** Acts on the answer. A message closes the dialog and is shown; with none, or an error, the dialog stays as it was filled in. */
  act: () => Promise<string | undefined>;
}

export const submitButton = (label: string) => h("button", { class: "primary" }, label);

export function ask(visit: Visit, { title, body, submit, act }: Question): HTMLDialogElement {
  const errors = h("div");
  const run = async () => {
    submit.disabled = true;
    patch(errors);
    try {
      const message = await act();
      if (message === undefined) return;
      element.close();
      toast(message);
    } catch (error) {
      visit.report(errors, error);
    } finally {
      submit.disabled = false;
    }
  };
  const footer = h("footer", {}, button("Cancel", () => element.close()), submit);
  const element = dialog(visit, title, "", form("stack", () => void run(), body, errors, footer));
  return element;
}

export function toast(message: string): void {
  document.querySelector(".toast")?.remove();
  const element = h("div", { class: "toast", role: "status" }, icon("check"), message);
  document.body.append(element);
  setTimeout(() => element.remove(), 4000);
}
