// A topic's records: the search form, and the list that the page's address asks for.
import { href, type Visit } from "../page.js";
import { h, patch } from "../ui/dom.js";
import { isPaused, PAUSED } from "./bookmark.js";
import type { Query } from "./cursor.js";
import { RecordList } from "./list.js";
import { parseQuery, searchForm } from "./search.js";

export function recordBrowser(visit: Visit, topic: string): HTMLElement {
  const errors = h("div");
  const results = h("div");
  let list: RecordList | undefined;

  const parse = (params: URLSearchParams): Query | undefined => {
    patch(errors);
    try {
      return parseQuery(topic, params);
    } catch (error) {
      visit.report(errors, error);
      return undefined;
    }
  };

  const show = (query: Query, topicId?: string) => {
    list?.close();
    list = new RecordList(visit, query, topicId);
    results.replaceChildren(list.element);
  };

  // The page is not made again for a search, so that the focus stays in the form.
  const search = (params: URLSearchParams) => {
    const query = parse(params);
    if (!query) return;
    if (query.from === "latest" && isPaused()) params.set(...PAUSED);
    const address = `${href("topics", topic)}?${params.toString()}`;
    if (address === location.hash) history.replaceState(null, "", address);
    else history.pushState(null, "", address);
    show(query);
  };

  const first = parse(visit.query);
  if (first) show(first, visit.query.get("id") ?? undefined);
  return h("section", { class: "card records" }, searchForm(visit.query, search), errors, results);
}
