// Messages that float over the page and its dialogs.
import { h } from "./dom.js";
import { button, icon } from "./parts.js";

const TOAST_MS = 6000;

/** Reports for a few seconds what has happened. It replaces the last such message. */
export function toast(message: string, picture: "check" | "lock" = "check"): void {
  document.querySelector(".toast:not(.lasting)")?.remove();
  const element = h("div", { class: "toast", role: "status", popover: "manual" }, icon(picture), message);
  document.body.append(element);
  element.showPopover();
  setTimeout(() => element.remove(), TOAST_MS);
}

/** Reports something that the user must not miss. It stays until it is dismissed or replaced. */
export function lastingNotice(message: string): void {
  document.querySelector(".toast.lasting")?.remove();
  const dismiss = button("Dismiss", () => element.remove(), "small");
  const element = h("div", { class: "toast lasting", role: "alert", popover: "manual" }, icon("warning"), message, dismiss);
  document.body.append(element);
  element.showPopover();
}

export function clearToasts(): void {
  for (const element of document.querySelectorAll(".toast")) element.remove();
}
