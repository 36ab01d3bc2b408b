import { href, type Visit } from "../page.js";
import { recordView, sourceFacts } from "../records/detail.js";
import { fetchOne } from "../records/scan.js";
import { type Child, h } from "../ui/dom.js";
import { card, heading, link } from "../ui/parts.js";

/** The page that a record's link leads to. */
export function recordPage(visit: Visit, topic: string, partitionText: string, offsetText: string): Child {
  const partition = Number(partitionText);
  const body = h("div");
  fetchOne(visit.api, { topic, partition, offset: BigInt(offsetText) }, visit.signal).then(
    (stored) => body.append(card(null, recordView(stored.record, sourceFacts(stored)))),
    (error) => visit.report(body, error),
  );
  const onwards = h("a", { class: "button", href: `${href("topics", topic)}?partition=${partition}&from=${offsetText}` }, "Browse from here");
  return [heading([link(href("topics"), "Topics"), link(href("topics", topic), topic)], `${partition}:${offsetText}`, onwards), body];
}
