// A binding's filter, in words and as fields of a form.
import type { wire } from "../api.js";
import { type Child, h } from "../ui/dom.js";
import { field, input, select } from "../ui/forms.js";
import { button } from "../ui/parts.js";

const MAX_HEADERS = 32;
/** What is typed for empty text, since an empty field means that there is no condition. */
const EMPTY = '""';

type HeaderMatch = Pick<wire.HeaderMatch, "name" | "valueForm">;
export type Filter = Pick<wire.Filter, "route" | "keyForm" | "anyHeader"> & { headers: HeaderMatch[] };

const hex = (bytes: Uint8Array) => `0x${[...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
const quoted = (value: string | Uint8Array) => (typeof value === "string" ? JSON.stringify(value) : hex(value));

/** Says what a filter chooses. Two filters have the same text only if they are the same. */
export function filterText(filter: Filter | undefined): string {
  if (!filter) return "All records";
  const { route, keyForm, headers, anyHeader } = filter;
  const matches = headers.map(({ name, valueForm: { value } }) => `header ${quoted(name)}${value === undefined ? "" : ` = ${quoted(value)}`}`);
  const conditions = [
    ...(route === undefined ? [] : [`route ${quoted(route)}`]),
    ...(keyForm.value === undefined ? [] : [`key ${quoted(keyForm.value)}`]),
    ...(anyHeader && matches.length > 1 ? [`(${matches.join(" or ")})`] : matches),
  ];
  return conditions.join(" and ");
}

/** An input for one condition. While its text is unchanged it gives the value that it began with, which may be bytes. */
function condition<T extends string | Uint8Array>(initial: T | undefined): { control: HTMLInputElement; value: () => T | string | undefined } {
  const text = initial instanceof Uint8Array ? hex(initial) : initial === "" ? EMPTY : String(initial ?? "");
  const control = input({ value: text, placeholder: "Any" });
  const shown = control.value;
  const value = () => {
    if (control.value === shown) return initial;
    if (control.value === "") return undefined;
    return control.value === EMPTY ? "" : control.value;
  };
  return { control, value };
}

function keyForm(value: string | Uint8Array | undefined): Filter["keyForm"] {
  if (value === undefined) return { case: undefined };
  return typeof value === "string" ? { case: "key", value } : { case: "keyBase64", value };
}

function valueForm(value: string | Uint8Array | undefined): HeaderMatch["valueForm"] {
  if (value === undefined) return { case: undefined };
  return typeof value === "string" ? { case: "value", value } : { case: "valueBase64", value };
}

export class FilterFields {
  readonly element: Child;
  readonly #route;
  readonly #key;
  readonly #match: HTMLSelectElement;
  readonly #headerRows = h("div", { class: "stack" });
  readonly #headers = new Set<() => HeaderMatch>();
  readonly #add = button("Add a header", () => this.#addHeader().focus(), "small");

  constructor(initial?: Filter) {
    this.#route = condition(initial?.route);
    this.#key = condition(initial?.keyForm.value);
    this.#match = select([["all", "All of these headers"], ["any", "Any of these headers"]], initial?.anyHeader ? "any" : "all");
    for (const header of initial?.headers ?? []) this.#addHeader(header);
    this.#showControls();
    this.element = [
      h("div", { class: "row" }, field("Route pattern", this.#route.control), field("Key", this.#key.control)),
      h("small", { class: "hint" }, `In a pattern, * stands for one word and # for any number. Write ${EMPTY} to match only what is empty.`),
      this.#headerRows,
      h("div", { class: "row" }, field("A record must have", this.#match), this.#add),
    ];
  }

  /** The filter, or undefined if it has no condition. */
  value(): Filter | undefined {
    const route = this.#route.value();
    const key = this.#key.value();
    const headers = [...this.#headers].map((read) => read());
    if (route === undefined && key === undefined && headers.length === 0) return undefined;
    return { route, keyForm: keyForm(key), headers, anyHeader: headers.length > 1 && this.#match.value === "any" };
  }

  /** Adds a row, and returns its first input. */
  #addHeader(initial?: HeaderMatch): HTMLInputElement {
    const name = input({ required: true, value: initial?.name });
    const match = condition(initial?.valueForm.value);
    const read = () => ({ name: name.value, valueForm: valueForm(match.value()) });
    const remove = () => {
      this.#headers.delete(read);
      row.remove();
      this.#showControls();
      this.#add.focus();
    };
    const row = h("div", { class: "row" }, field("Header name", name), field("Header value", match.control), button("Remove header", remove, "quiet"));
    this.#headers.add(read);
    this.#headerRows.append(row);
    this.#showControls();
    return name;
  }

  #showControls(): void {
    this.#match.disabled = this.#headers.size < 2;
    this.#add.disabled = this.#headers.size >= MAX_HEADERS;
  }
}
