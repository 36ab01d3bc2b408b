// The frame around the pages: navigation, routing and who is signed in.
import { Api, type MetadataResponse, needsSignIn } from "./api.js";
import { href, type Page, rest, REFRESH_MS, Visit } from "./page.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { overviewPage } from "./pages/overview.js";
import { recordPage } from "./pages/record.js";
import { signInPage } from "./pages/sign-in.js";
import { partitionsPage, topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { type Child, h, patch } from "./ui/dom.js";
import { button, card, dim, empty, heading, icon, link } from "./ui/parts.js";

const ROUTES: [RegExp, Page][] = [
  [/^\/?$/, overviewPage],
  [/^\/topics$/, topicsPage],
  [/^\/topics\/([\w.-]+)$/, topicPage],
  [/^\/topics\/([\w.-]+)\/partitions$/, partitionsPage],
  [/^\/topics\/([\w.-]+)\/(\d{1,9})\/(\d{1,19})$/, recordPage],
  [/^\/groups$/, groupsPage],
  [/^\/groups\/([\w.-]+)$/, groupPage],
  [/^\/groups\/([\w.-]+)\/dead-letters$/, deadLettersPage],
];

const SECTIONS = [["", "overview", "Overview"], ["topics", "topics", "Topics"], ["groups", "groups", "Groups"]] as const;

/** The token's name in sessionStorage, which forgets it when the tab closes. */
const TOKEN = "arus.token";

const nav = h("nav");
const account = h("div", { class: "account" });
const main = h("main");

/** A token is stored only after a sign-in, which asked before it sent the token in the clear. */
const storedApi = () => new Api(sessionStorage.getItem(TOKEN) ?? undefined, true);

let api = storedApi();
let life = new AbortController();

/** Ends the visit to the present page, and shows another. */
function show(page: (signal: AbortSignal) => Child): void {
  life.abort();
  life = new AbortController();
  main.replaceChildren(h("div", { class: "page" }, page(life.signal)));
  scrollTo(0, 0);
}

function route(): void {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  const section = path.split("/")[1] ?? "";
  patch(nav, SECTIONS.map((item) => navLink(item, section)));
  for (const [pattern, page] of ROUTES) {
    const names = pattern.exec(path)?.slice(1);
    if (names) return show((signal) => page(new Visit(api, signal, new URLSearchParams(query.join("?")), askForToken), ...names));
  }
  show(() => [heading([], "Not found"), card(null, empty("inbox", "There is no such page", link(href(""), "Go to the overview")))]);
}

function navLink([name, picture, label]: (typeof SECTIONS)[number], current: string): Child {
  // The sign-in form has no address of its own, so leaving it may not change the address.
  const onclick = () => location.hash === href(name) && route();
  return h("a", { href: href(name), "aria-current": name === current && "page", onclick }, icon(picture), label);
}

function askForToken(why?: unknown): void {
  const refused = sessionStorage.getItem(TOKEN) !== null;
  if (refused) adopt(undefined);
  show(() => signInPage(signIn, refused ? why : undefined));
}

async function signIn(token: string, allowPlaintextTokens: boolean): Promise<void> {
  const { principal } = await new Api(token, allowPlaintextTokens).metadata();
  if (!principal) throw new Error("this broker has no access rules, so it needs no token");
  adopt(token);
  route();
}

function signOut(): void {
  sessionStorage.removeItem(TOKEN);
  // Nothing that the token was shown stays in memory.
  location.reload();
}

function adopt(token: string | undefined): void {
  if (token === undefined) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
  api = storedApi();
  void identify(api);
}

/** Asks the broker who the caller is, until it answers or the token changes. */
async function identify(caller: Api): Promise<void> {
  patch(account);
  while (caller === api) {
    try {
      const metadata = await caller.metadata();
      if (caller === api) showAccount(metadata);
      return;
    } catch (error) {
      // The page meets the same error, and shows it.
      if (needsSignIn(error)) return;
      await rest(REFRESH_MS);
    }
  }
}

function showAccount({ principal, version }: MetadataResponse): void {
  patch(
    account,
    principal && h("span", { class: "principal", title: principal }, principal),
    sessionStorage.getItem(TOKEN) === null ? button("Sign in", () => askForToken(), "quiet") : button("Sign out", signOut, "quiet"),
    h("span", { class: "version", title: version }, dim(version)),
  );
}

const brand = h("a", { class: "brand", href: href("") }, h("img", { src: "console/icon.svg", alt: "" }), "Arus");
document.body.append(h("header", { class: "top" }, h("div", {}, brand, nav, account)), main);
addEventListener("hashchange", route);
route();
void identify(api);
