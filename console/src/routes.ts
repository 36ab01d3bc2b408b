// Which page an address leads to, and the links to the main ones.
import type { Access, Need } from "./access.js";
import { href, type Page } from "./page.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { groupSettingsPage } from "./pages/group-settings.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { overviewPage } from "./pages/overview.js";
import { recordPage } from "./pages/record.js";
import { scheduledPage } from "./pages/scheduled.js";
import { topicSettingsPage } from "./pages/topic-settings.js";
import { partitionsPage, topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { transactionsPage } from "./pages/transactions.js";
import { type Child, h } from "./ui/dom.js";
import { refused } from "./ui/guarded.js";
import { card, empty, heading, icon, link } from "./ui/parts.js";

const ROUTES: [RegExp, Page][] = [
  [/^\/?$/, overviewPage],
  [/^\/topics$/, topicsPage],
  [/^\/topics\/([\w.-]+)$/, topicPage],
  [/^\/topics\/([\w.-]+)\/partitions$/, partitionsPage],
  [/^\/topics\/([\w.-]+)\/scheduled$/, scheduledPage],
  [/^\/topics\/([\w.-]+)\/settings$/, topicSettingsPage],
  [/^\/topics\/([\w.-]+)\/(\d{1,9})\/(\d{1,19})$/, recordPage],
  [/^\/groups$/, groupsPage],
  [/^\/groups\/([\w.-]+)$/, groupPage],
  [/^\/groups\/([\w.-]+)\/dead-letters$/, deadLettersPage],
  [/^\/groups\/([\w.-]+)\/settings$/, groupSettingsPage],
  [/^\/transactions$/, transactionsPage],
];

const SECTIONS = [
  { name: "", picture: "overview", label: "Overview", need: { action: "any", cluster: true } },
  { name: "topics", picture: "topics", label: "Topics", need: { action: "any", topic: "" } },
  { name: "groups", picture: "groups", label: "Groups", need: { action: "any", group: "" } },
  { name: "transactions", picture: "transactions", label: "Transactions", need: { action: "any", producer: "" } },
] as const satisfies { name: string; picture: string; label: string; need: Need }[];

const notFoundPage: Page = () => [heading([], "Not found"), card(null, empty("inbox", "There is no such page", link(href(""), "Go to the start")))];

/** Returns the page at a path, with the names in the path filled in. */
export function pageAt(path: string): Page {
  for (const [pattern, page] of ROUTES) {
    const names = pattern.exec(path)?.slice(1);
    if (names) return (visit) => page(visit, ...names);
  }
  return notFoundPage;
}

/** The first main page that the user may see. */
export function homeSection(access: Access): string {
  return SECTIONS.find(({ need }) => access.allows(need))?.name ?? "";
}

/** The links to the main pages. `reload` is for a link to the present address, which the browser would not follow. */
export function navigation(access: Access | undefined, current: string, reload: () => void): Child {
  return SECTIONS.map(({ name, picture, label, need }) => {
    const refusal = access?.refusal(need);
    const props = refusal ? refused(refusal) : { onclick: () => location.hash === href(name) && reload() };
    return h("a", { href: href(name), "aria-current": name === current && "page", ...props }, icon(refusal ? "lock" : picture), label);
  });
}
