import { href, type Visit } from "../page.js";
import { openRecord } from "../records/open-record.js";
import { type Child, h } from "../ui/dom.js";
import { card, heading, link } from "../ui/parts.js";

/** The page that a record's link leads to. */
export function recordPage(visit: Visit, topic: string, partition: string, offset: string): Child {
  const id = visit.query.get("id") ?? "";
  const record = openRecord(visit, { topic, topicId: id, partition: Number(partition), offset: BigInt(offset) }, visit.signal);
  const query = new URLSearchParams({ partition, from: offset, ...(id && { id }) });
  const onwards = h("a", { class: "button", href: `${href("topics", topic)}?${query.toString()}` }, "Browse from here");
  return [heading([link(href("topics"), "Topics"), link(href("topics", topic), topic)], `${partition}:${offset}`, onwards), card(null, record)];
}
