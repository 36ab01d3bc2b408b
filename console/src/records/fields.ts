// Fields for the parts of a record, which searching and publishing share.
import { h } from "../ui/dom.js";
import { field, input } from "../ui/forms.js";
import { parseHex } from "./text.js";

/** What was typed in a field for bytes. */
export interface Typed {
  text: string;
  isHex: boolean;
}

/** Returns what a field stands for: text, bytes, or undefined if it is blank. In hex, "0x" is a value of no bytes. */
export function dataOf(label: string, { text, isHex }: Typed): string | Uint8Array | undefined {
  if (text === "") return undefined;
  return isHex ? parseHex(label, text) : text;
}

export interface BytesField {
  element: HTMLElement;
  typed: () => Typed;
  /** Throws an error for the user if the hex is not valid. */
  read: () => string | Uint8Array | undefined;
}

/** A field for text, with a switch that has it read as hex. */
export function bytesField(label: string, initial?: Typed, control: HTMLInputElement | HTMLTextAreaElement = input({ placeholder: "Any" })): BytesField {
  control.value = initial?.text ?? "";
  let isHex = initial?.isHex ?? false;
  const flip = () => {
    isHex = !isHex;
    toggle.setAttribute("aria-pressed", String(isHex));
  };
  const toggle = h("button", { type: "button", class: "hex-switch", "aria-label": `${label} in hex`, "aria-pressed": String(isHex), onclick: flip }, "Hex");
  const element = field(label, control);
  element.classList.add("bytes");
  element.append(toggle);
  const typed = () => ({ text: control.value, isHex });
  return { element, typed, read: () => dataOf(`The ${label.toLowerCase()}`, typed()) };
}
