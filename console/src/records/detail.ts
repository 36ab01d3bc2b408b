import type { Reply, wire } from "../api.js";
import { bytes, time } from "../format.js";
import { type Child, h, patch } from "../ui/dom.js";
import { button, dim, mono } from "../ui/parts.js";
import { isProtobuf, protobufFields } from "./protobuf.js";
import { asText, bytesView, decode, hexDump, indentJson, isJson, isTombstone, MAX_FIELD, MAX_HEX_BYTES, MAX_SHOWN, tombstoneView } from "./text.js";

export type Fact = [label: string, value: Child];

type Header = Pick<wire.Header, "name" | "value" | "nullValue">;

const fieldView = (data: Uint8Array | undefined) => bytesView(data, MAX_FIELD);

/** Shows all of a record, below some facts about where it is. */
export function recordView({ key, route, producerTimeMs, headers, value }: wire.Record, facts: Fact[]): HTMLElement {
  const all = [...facts];
  if (producerTimeMs !== undefined) all.push(["Produced", time(Number(producerTimeMs))]);
  all.push(["Key", fieldView(key)]);
  if (route) all.push(["Route", mono(route)]);
  if (!value?.length) all.push(["Value", isTombstone({ key, value }) ? tombstoneView() : fieldView(value)]);
  return contentsView(all, headers, value);
}

/** Shows a request's reply, below some facts about it. */
export function replyView(reply: Reply, facts: Fact[]): HTMLElement {
  const value = reply.value ?? undefined;
  const headers = reply.headers.map(({ name, value, isNull }) => ({ name, value, nullValue: isNull === true }));
  return contentsView(value?.length ? facts : [...facts, ["Value", fieldView(value)]], headers, value);
}

function contentsView(facts: Fact[], headers: Header[], value: Uint8Array | undefined): HTMLElement {
  const headerValue = (header: Header) => (header.nullValue && header.value.length === 0 ? dim("null") : fieldView(header.value));
  const list = (items: [Child, Child][]) => h("dl", { class: "facts" }, items.map(([label, fact]) => [h("dt", {}, label), h("dd", {}, fact)]));
  return h(
    "div",
    { class: "record stack" },
    list(facts),
    headers.length > 0 && [h("h3", {}, "Headers"), list(headers.map((header) => [mono(header.name.slice(0, MAX_FIELD)), headerValue(header)]))],
    value && value.length > 0 && valueView(value),
  );
}

function valueView(value: Uint8Array): HTMLElement {
  const text = decode(value);
  const views = {
    ...(isJson(text) && { JSON: () => indentJson(text) }),
    ...(isProtobuf(value) && { Protobuf: () => protobufFields(value) }),
    Text: () => ({ nodes: [text.slice(0, MAX_SHOWN)], whole: text.length <= MAX_SHOWN }),
    Hex: () => ({ nodes: [hexDump(value)], whole: value.length <= MAX_HEX_BYTES }),
  };
  const names = Object.keys(views) as (keyof typeof views)[];
  const region = h("div", { class: "stack" });
  const show = (chosen: keyof typeof views) => {
    const view = views[chosen]?.();
    const choices = names.map((name) => h("button", { "aria-pressed": String(name === chosen), onclick: () => show(name) }, name));
    patch(
      region,
      h("h3", {}, "Value", dim(bytes(value.length)), h("span", { class: "segments" }, choices), button("Download", () => download(value), "small")),
      h("pre", { class: chosen.toLowerCase(), tabindex: 0 }, view?.nodes),
      !view?.whole && h("p", {}, "Only the start is shown. Download has all of it."),
    );
  };
  if (views.JSON) show("JSON");
  else if (asText(value) !== undefined) show("Text");
  else show(views.Protobuf ? "Protobuf" : "Hex");
  return region;
}

function download(value: Uint8Array): void {
  const url = URL.createObjectURL(new Blob([value.slice()], { type: "application/octet-stream" }));
  h("a", { href: url, download: "value.bin" }).click();
  URL.revokeObjectURL(url);
}
