// A filter of dead letters: in the page's address, in its form, and as the broker takes it.
import { toPosition } from "../api.js";
import { time } from "../format.js";
import { bytesField, dataOf, type Typed } from "../records/fields.js";
import { bytesView } from "../records/text.js";
import { type Child, h } from "../ui/dom.js";
import { field, form, input, submitButton } from "../ui/forms.js";
import { button, dim } from "../ui/parts.js";

export interface LetterFilter {
  /** Text that the error contains, or with `exact` all of it. */
  error?: { text: string; exact: boolean };
  key?: Typed;
  since?: Date;
  until?: Date;
}

export const isEmpty = ({ error, key, since, until }: LetterFilter) => !error && !key && !since && !until;

/** Throws an error for the user if the key is not valid hex. */
function keyBytes(key: Typed): Uint8Array {
  const data = dataOf("The key", key) ?? "";
  return typeof data === "string" ? new TextEncoder().encode(data) : data;
}

/** Returns a key that was typed, once it is checked, or undefined for a blank field. */
function checkedKey(key: Typed): Typed | undefined {
  return dataOf("The key", key) === undefined ? undefined : key;
}

export function toWire(filter: LetterFilter) {
  if (isEmpty(filter)) return undefined;
  const { error, key, since, until } = filter;
  return {
    errorForm: error && ({ case: error.exact ? "errorEquals" : "errorContains", value: error.text } as const),
    keyForm: key && ({ case: "keyBase64", value: keyBytes(key) } as const),
    since: since && toPosition(since),
    until: until && toPosition(until),
  };
}

export function toQuery({ error, key, since, until }: LetterFilter): URLSearchParams {
  const query = new URLSearchParams();
  if (error) query.set(error.exact ? "exactError" : "error", error.text);
  if (key) query.set(key.isHex ? "keyHex" : "key", key.text);
  if (since) query.set("since", since.toISOString());
  if (until) query.set("until", until.toISOString());
  return query;
}

/** Fails for a condition that it cannot read, since leaving one out would choose more dead letters than the link meant. */
export function fromQuery(query: URLSearchParams): LetterFilter {
  const date = (name: string) => {
    const text = query.get(name);
    if (text === null) return undefined;
    if (Number.isNaN(Date.parse(text))) throw new Error(`in this page's address, “${name}” is not a time`);
    return new Date(text);
  };
  const hex = query.get("keyHex");
  const key = checkedKey({ text: hex ?? query.get("key") ?? "", isHex: hex !== null });
  const filter: LetterFilter = { key, since: date("since"), until: date("until") };
  const part = query.get("error");
  const whole = query.get("exactError");
  if (part) filter.error = { text: part, exact: false };
  if (whole !== null) filter.error = { text: whole, exact: true };
  return filter;
}

export const errorText = (error: string): Child => (error ? h("span", { class: "error" }, error) : dim("No error text"));

/** Lists a filter's conditions. */
export function describeFilter({ error, key, since, until }: LetterFilter): Child {
  const condition = (label: string, value: Child) => [h("dt", {}, label), h("dd", {}, value)];
  return h(
    "dl",
    { class: "facts" },
    error && condition(error.exact ? "Error is" : "Error has", errorText(error.text)),
    key && condition("Key", bytesView(keyBytes(key))),
    since && condition("Since", time(since.getTime())),
    until && condition("Before", time(until.getTime())),
  );
}

function timeInput(initial: Date | undefined): { element: HTMLInputElement; read: () => Date | undefined } {
  const element = input({ type: "datetime-local", step: 1 });
  if (initial) element.value = time(initial.getTime()).slice(0, 19).replace(" ", "T");
  return { element, read: () => (element.value ? new Date(element.value) : undefined) };
}

/** The form for a filter. `apply` gets a function that reads the new filter, and throws if that is not valid. */
export function filterForm(filter: LetterFilter, apply: (read: () => LetterFilter) => void): HTMLElement {
  // An exact error comes from the counts. It is not put in the field, which could not hold its line breaks.
  const exact = filter.error?.exact ? filter.error : undefined;
  const error = input({ placeholder: "Any", value: !exact && filter.error?.text });
  const key = bytesField("Key", filter.key);
  const since = timeInput(filter.since);
  const until = timeInput(filter.until);
  const read = (): LetterFilter => {
    const next = { error: error.value ? { text: error.value, exact: false } : exact, key: checkedKey(key.typed()), since: since.read(), until: until.read() };
    if (next.since && next.until && next.since >= next.until) throw new Error("“Since” must be earlier than “Before”");
    return next;
  };
  return form(
    "toolbar stack letter-filter",
    () => apply(read),
    h(
      "div",
      { class: "row" },
      field("Error contains", error),
      key.element,
      field("Since", since.element),
      field("Before", until.element),
      submitButton("Filter"),
      !isEmpty(filter) && button("Clear", () => apply(() => ({}))),
    ),
    exact && h("p", { class: "exact-error" }, "Only this error: ", errorText(exact.text)),
  );
}
