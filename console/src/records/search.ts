// A search as a form, as a page's address, and as a query.
import type { Filter, Position } from "../api.js";
import { h } from "../ui/dom.js";
import { field, form, input, parsePosition, positionFields } from "../ui/forms.js";
import type { Query } from "./cursor.js";
import { bytesField, dataOf, type Typed } from "./fields.js";

/** Reads an address's parameters. It throws an error for the user if one is not valid. */
export function parseQuery(topic: string, params: URLSearchParams): Query {
  const from = parsePosition(params.get("from") ?? "latest");
  if (!isValid(from)) throw new Error("The position in this link is not latest, earliest, an offset or a time.");
  const partition = params.get("partition") ?? "";
  if (!/^\d{0,9}$/.test(partition)) throw new Error("The partition must be a whole number.");

  const filter: Filter = {};
  const key = dataOf("The key", typedIn(params, "key"));
  if (key !== undefined) filter.key = key;
  const route = params.get("route");
  if (route) filter.route = route;
  const header = headerIn(params);
  const value = dataOf("The header value", header.value);
  if (header.name) filter.headers = [{ name: header.name, value }];
  else if (value !== undefined) throw new Error("Give the header's name as well as its value.");

  return { topic, partition: partition ? Number(partition) : undefined, from, filters: Object.keys(filter).length > 0 ? [filter] : [] };
}

const isValid = (from: Position) => !(from instanceof Date && Number.isNaN(from.getTime()));

/** Bytes are in an address as NAME=text or as NAMEHex=digits. */
function typedIn(params: URLSearchParams, name: string): Typed {
  const digits = params.get(`${name}Hex`);
  return { text: digits ?? params.get(name) ?? "", isHex: digits !== null };
}

function parameter(name: string, { text, isHex }: Typed): [string, string] {
  return [isHex ? `${name}Hex` : name, text];
}

/** Links from release 1 have header=NAME or header=NAME=VALUE. */
function headerIn(params: URLSearchParams): { name: string; value: Typed } {
  const joined = params.get("header");
  if (!joined) return { name: params.get("headerName") ?? "", value: typedIn(params, "headerValue") };
  const [name = "", ...parts] = joined.split("=");
  const text = parts.join("=");
  const isEmpty = parts.length > 0 && text === "";
  return { name, value: isEmpty ? { text: "0x", isHex: true } : { text, isHex: false } };
}

/** A form that is filled in from an address's parameters, and gives new ones to `search`. */
export function searchForm(params: URLSearchParams, search: (params: URLSearchParams) => void): HTMLElement {
  const from = parsePosition(params.get("from") ?? "latest");
  const position = positionFields("From", isValid(from) ? from : "latest");
  const partition = input({ type: "number", min: 0, placeholder: "All", value: params.get("partition") ?? "" });
  const key = bytesField("Key", typedIn(params, "key"));
  const route = input({ placeholder: "orders.*.paid", value: params.get("route") ?? "" });
  const header = headerIn(params);
  const headerName = input({ placeholder: "Any", value: header.name });
  const headerValue = bytesField("Header value", header.value);
  const submit = () => {
    const all: [string, string][] = [
      ["from", position.text()],
      ["partition", partition.value],
      parameter("key", key.typed()),
      ["route", route.value],
      ["headerName", headerName.value.trim()],
      parameter("headerValue", headerValue.typed()),
    ];
    search(new URLSearchParams(all.filter(([, value]) => value !== "")));
  };
  return form(
    "row toolbar",
    submit,
    position.fields,
    field("Partition", partition),
    key.element,
    field("Route", route),
    field("Header name", headerName),
    headerValue.element,
    h("button", {}, "Search"),
  );
}
