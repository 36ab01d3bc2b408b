// What the forms for topics' and groups' settings share.
import type { Visit } from "../page.js";
import { confirm } from "./dialogs.js";
import { type Child, h } from "./dom.js";
import { field, input } from "./forms.js";

/** A control for one setting. */
export interface Setting<T> {
  element: HTMLElement;
  /**
   * The value, or undefined if the control is as it was first shown. So a setting that the
   * user left alone is never sent, and cannot be rounded or undo somebody else's change.
   */
  change(): T | undefined;
}

/** A setting that is typed or chosen. An error from `parse` is given the field's name, and the field the focus. */
export function setting<T>(label: string, control: HTMLInputElement | HTMLSelectElement, parse: (text: string) => T, hint?: string): Setting<T> {
  const initial = control.value;
  return {
    element: field(label, control, hint),
    change: () => (control.value === initial ? undefined : readField(label, control, parse)),
  };
}

export function readField<T>(label: string, control: HTMLInputElement | HTMLSelectElement, parse: (text: string) => T): T {
  try {
    return parse(control.value);
  } catch (cause) {
    control.closest("details")?.setAttribute("open", "");
    control.focus();
    throw new Error(`${label}: ${(cause as Error).message}`, { cause });
  }
}

export function checkField(label: string, box: HTMLInputElement, hint: string): HTMLElement {
  return h("div", { class: "field" }, h("label", { class: "check" }, box, h("span", {}, label)), h("small", {}, hint));
}

export function checkSetting(label: string, initial: boolean, hint: string): Setting<boolean> {
  const box = input({ type: "checkbox", checked: initial });
  return {
    element: checkField(label, box, hint),
    change: () => (box.checked === initial ? undefined : box.checked),
  };
}

/** Settings that are folded away until the user asks for them, or one of them is not valid. */
export function moreSettings(...fields: Child[]): HTMLElement {
  const element = h("details", {}, h("summary", {}, "More settings"), h("div", { class: "stack" }, fields));
  element.addEventListener("invalid", () => element.setAttribute("open", ""), { capture: true });
  return element;
}

export const changesNothing = (config: object) => Object.values(config).every((value) => value === undefined);

/** Converts milliseconds to a protobuf Duration. */
export function toDuration(ms: number): { seconds: bigint; nanos: number } {
  const nanos = BigInt(Math.floor(ms)) * 1_000_000n + BigInt(Math.round((ms % 1) * 1e6));
  return { seconds: nanos / 1_000_000_000n, nanos: Number(nanos % 1_000_000_000n) };
}

export interface Change {
  title: string;
  /** The confirming button's label. */
  label: string;
  /** What the change does that cannot be undone, each in a sentence or two. */
  risks: string[];
  /** Makes the change, and returns a message for the user. */
  act: (signal: AbortSignal) => Promise<string>;
}

/** Makes a change, after a confirmation if it has risks. Returns its message, or undefined if the user declined. */
export async function applyChange(visit: Visit, signal: AbortSignal, { title, label, risks, act }: Change): Promise<string | undefined> {
  if (risks.length === 0) return act(signal);
  let message: string | undefined;
  await confirm(visit, {
    title,
    body: riskList(risks),
    label,
    async act(signal) {
      message = await act(signal);
      return message;
    },
  });
  return message;
}

export const riskList = (risks: string[]): Child => risks.map((risk) => h("p", { class: "risk" }, risk));

/** A list of settings to read. */
export function facts(...rows: ([name: string, value: Child] | false)[]): HTMLElement {
  return h("dl", { class: "facts settings" }, rows.map((row) => row && [h("dt", {}, row[0]), h("dd", {}, row[1])]));
}
