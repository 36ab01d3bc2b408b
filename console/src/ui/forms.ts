import type { Position } from "../api.js";
import { type Child, h, type Props } from "./dom.js";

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

export const submitButton = (label: string) => h("button", { class: "primary" }, label);
