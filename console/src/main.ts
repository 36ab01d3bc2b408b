// The frame around the pages: it follows the address, who is signed in, and whether the broker answers.
import { Access } from "./access.js";
import { Api, hasReason, type MetadataResponse, needsSignIn } from "./api.js";
import { heartbeat } from "./heartbeat.js";
import { href, Visit } from "./page.js";
import { forgetTraffic } from "./pages/overview.js";
import { signInPage } from "./pages/sign-in.js";
import { homeSection, navigation, pageAt } from "./routes.js";
import { type Child, h, patch } from "./ui/dom.js";
import { failure } from "./ui/errors.js";
import { OutageBanner } from "./ui/outage.js";
import { button, dim } from "./ui/parts.js";
import { clearToasts } from "./ui/toast.js";

/** The token's name in sessionStorage, which forgets it when the tab closes. */
const TOKEN = "arus.token";

const nav = h("nav", { "aria-label": "Main" });
const account = h("div", { class: "account" });
const outage = new OutageBanner();
const main = h("main", { tabindex: -1 });

let api: Api;
/** Unset until the broker has said what the user may do. No page is shown without it. */
let access: Access | undefined;
let signingIn = false;
let visiting = new AbortController();
let connected = new AbortController();

/** Ends the visit to the present page, and shows another. */
function show(page: (signal: AbortSignal) => Child): void {
  visiting.abort();
  visiting = new AbortController();
  const hadFocus = main.contains(document.activeElement);
  main.replaceChildren(h("div", { class: "page" }, page(visiting.signal)));
  scrollTo(0, 0);
  // Otherwise the next Tab would start again from the top bar.
  if (hadFocus && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
}

function route(): void {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  const section = path.split("/")[1] ?? "";
  patch(nav, navigation(access, section, route));
  const granted = access;
  if (!granted) return;
  if (section === "" && homeSection(granted) !== "") return location.replace(href(homeSection(granted)));
  signingIn = false;
  show((signal) => pageAt(path)(new Visit(api, granted, signal, new URLSearchParams(query.join("?")), askForToken)));
}

function askForToken(why?: unknown): void {
  if (signingIn) return;
  const hadToken = sessionStorage.getItem(TOKEN) !== null;
  if (hadToken) {
    sessionStorage.removeItem(TOKEN);
    connect();
  }
  signingIn = true;
  show(() => signInPage(signIn, hadToken ? why : undefined));
}

async function signIn(token: string, allowPlaintextTokens: boolean): Promise<void> {
  const { principal } = await new Api(token, allowPlaintextTokens).metadata();
  if (!principal) throw new Error("this broker has no access rules, so it needs no token");
  sessionStorage.setItem(TOKEN, token);
  signingIn = false;
  connect();
}

function signOut(): void {
  sessionStorage.removeItem(TOKEN);
  // The next token may not be allowed on this page.
  history.replaceState(null, "", href(""));
  // Reloading clears from memory all data that was loaded with the token.
  location.reload();
}

/** Begins to call the broker with the stored token, if there is one. */
function connect(): void {
  connected.abort();
  connected = new AbortController();
  // A token is stored only after a sign-in, which asked before it sent the token in the clear.
  api = new Api(sessionStorage.getItem(TOKEN) ?? undefined, true);
  setAccess(undefined);
  patch(account);
  void heartbeat(api, connected.signal, { answered, refused, silent: () => outage.show() });
}

/** Rebuilds the page when the user's grants change, so that data which they may no longer see leaves the screen. */
function setAccess(next: Access | undefined): void {
  if (access) clearToasts();
  forgetTraffic();
  access = next;
  if (!signingIn || !next) route();
}

function answered(metadata: MetadataResponse): void {
  outage.answered(metadata);
  showAccount(metadata.principal, metadata.version);
  const next = new Access(metadata.principal, metadata.grants);
  if (!next.equals(access)) setAccess(next);
}

function refused(error: unknown): void {
  outage.answered();
  if (needsSignIn(error)) {
    if (access) setAccess(undefined);
    askForToken(error);
  } else if (hasReason(error, "FORBIDDEN") || (!access && !signingIn)) {
    setAccess(undefined);
    showAccount("", "");
    show(() => failure(error));
  }
}

function showAccount(principal: string, version: string): void {
  patch(
    account,
    h("span", { class: "version", title: version }, dim(version)),
    h("span", { class: "principal", title: principal }, principal),
    sessionStorage.getItem(TOKEN) === null ? button("Sign in", () => askForToken(), "quiet") : button("Sign out", signOut, "quiet"),
  );
}

const brand = h("a", { class: "brand", href: href("") }, h("img", { src: "console/icon.svg", alt: "" }), "Arus");
document.body.append(h("header", { class: "top" }, h("div", {}, brand, nav, account)), outage.element, main);
addEventListener("hashchange", route);
connect();
