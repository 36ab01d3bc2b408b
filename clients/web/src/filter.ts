import { create } from "@bufbuild/protobuf";
import { invalid } from "./errors.js";
import { FilterSchema, type Filter as WireFilter } from "./gen/arus/v1/filter_pb.js";
import { type Data, isHeaderList, toBytes } from "./record.js";

/** Matches the records that meet every condition that is set. */
export interface Filter {
  key?: Data;
  /** A pattern of dot-separated words, such as "orders.*.paid": "*" is any one word, and "#" any number. */
  route?: string;
  /** Headers that the record must have. At most 32. */
  headers?: readonly HeaderMatch[];
  /** One of the headers is enough. */
  anyHeader?: boolean;
}

export interface HeaderMatch {
  name: string;
  /** If absent, any value matches. */
  value?: Data | null;
}

const FIELDS = ["key", "route", "headers", "anyHeader"];

/** @internal Copies filters and checks their types. The broker checks patterns and sizes. */
export function toFilters(filters: readonly Filter[] = []): WireFilter[] {
  if (!Array.isArray(filters)) throw invalid('filters must be an array, such as [{ key: "ayu" }]');
  return filters.map(toFilter);
}

function toFilter(filter: Filter): WireFilter {
  // Unknown fields are refused. Otherwise a misspelt condition would be ignored, and the filter would match every record.
  if (typeof filter !== "object" || filter === null || !Object.keys(filter).every((field) => FIELDS.includes(field))) {
    throw invalid(`a filter must be an object with no fields but ${FIELDS.join(", ")}`);
  }
  const { key, route, headers = [], anyHeader } = filter;
  if (route !== undefined && typeof route !== "string") throw invalid('a filter\'s route must be a string, such as "orders.#"');
  if (!isHeaderList(headers)) throw invalid("a filter's headers must be an array of { name, value }");
  return create(FilterSchema, {
    keyForm: key === undefined ? undefined : { case: "keyBase64", value: toBytes("a filter's key", key) },
    route,
    headers: headers.map(({ name, value }) => ({
      name,
      valueForm: value == null ? undefined : { case: "valueBase64" as const, value: toBytes("a filter's header value", value) },
    })),
    anyHeader: Boolean(anyHeader),
  });
}
