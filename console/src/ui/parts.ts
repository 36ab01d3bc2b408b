// The pieces that pages are made of.
import { type Child, h, svg } from "./dom.js";

const ICONS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  topics: "M12 3 3 8l9 5 9-5zM3 12l9 5 9-5M3 16l9 5 9-5",
  groups: "M9 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM2 21c0-8 14-8 14 0M16 4.5a4 4 0 0 1 0 7M19 16c2 1 3 3 3 5",
  transactions: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  check: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM8 12l3 3 5-6",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l2 3h4l2-3h5",
  lock: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
  warning: "M12 4 2.5 20h19zM12 10v4M12 17v.01",
  close: "M6 6l12 12M18 6 6 18",
};

export type Tone = "plain" | "good" | "warn" | "bad";

export function icon(name: keyof typeof ICONS): SVGElement {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}

export const badge = (text: string, tone: Tone = "plain") => h("span", { class: `badge ${tone}` }, text);
export const dim = (...children: Child[]) => h("span", { class: "dim" }, children);
export const mono = (text: string | number | bigint) => h("span", { class: "mono" }, String(text));
export const link = (href: string, ...children: Child[]) => h("a", { href }, children);
export const button = (label: string, onclick: (event: MouseEvent) => void, kind = "") => h("button", { type: "button", class: kind, onclick }, label);

export function heading(trail: Child[], title: string, ...actions: Child[]): HTMLElement {
  document.title = `${title} · Arus`;
  const steps = trail.map((step) => [step, h("span", { class: "slash" }, "/")]);
  // The style sheet shows this while the page cannot be refreshed.
  const stale = h("span", { class: "badge warn when-stale" }, "Out of date");
  return h("header", { class: "heading" }, h("div", { class: "trail" }, steps, h("h1", {}, title), stale), h("div", { class: "actions" }, actions));
}

export function card(title: Child, ...children: Child[]): HTMLElement {
  return h("section", { class: "card" }, title && h("h2", {}, title), children);
}

export const stats = (...items: Child[]) => h("dl", { class: "stats" }, items);

export function stat(label: string, value: string, note: Child, tone: Tone = "plain"): HTMLElement {
  return h("div", {}, h("dt", {}, label), h("dd", { class: `value ${tone}` }, value), h("dd", { class: "note" }, note));
}

export function empty(picture: keyof typeof ICONS, title: string, ...advice: Child[]): HTMLElement {
  return h("div", { class: "empty" }, icon(picture), h("strong", {}, title), h("p", {}, advice));
}

export function tabs(current: string, ...items: [href: string, ...label: Child[]][]): HTMLElement {
  return h("nav", { class: "tabs" }, items.map(([href, ...label]) => h("a", { href, "aria-current": href === current && "page" }, label)));
}

/** Draws a share from 0 to 1. */
export function bar(share: number, tone: Tone = "plain"): SVGElement {
  const width = share > 0 ? Math.min(100, Math.max(4, 100 * share)) : 0;
  return svg("svg", { class: `bar ${tone}`, "aria-hidden": "true" }, svg("rect", { width: `${width}%`, height: "100%", rx: 3 }));
}
