// What each test has to itself: the built broker, a client of it, and a tab on its console.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client } from "../../clients/web/dist/index.js";
import { launch } from "../../clients/web/test/browser.js";
import { startBrokers } from "./brokers.mjs";

/** Bounds every test. Only a failing one uses it up. */
const PATIENCE_MS = 90_000;

let browser;
before(async () => (browser = await launch()));
after(() => browser?.close());

/** Options for a scene on a phone. */
export const PHONE = { viewport: { width: 390, height: 844 } };

/**
 * Declares a test. It fails if the page throws or logs an error, as it does on breaking its security policy.
 * Chromium also logs each failed call, so a test lists the HTTP statuses that it means to cause in `refusals`,
 * and says with `outages` that it will make the page's broker unreachable.
 *
 * The page and `client` use the first of the `brokers`. `client` does not trust a broker with `tls`, but `run` does.
 * `rules` may be a function of the test's context, and `setRules` replaces them in the running brokers.
 */
export function scene(name, { brokers: count = 1, tls = false, flags = [], rules, token, refusals = [], outages = false, viewport }, play) {
  test(name, { timeout: PATIENCE_MS }, async (t) => {
    const { brokers, setRules, run } = await startBrokers(t, { count, tls, flags, rules: typeof rules === "function" ? await rules(t) : rules });
    const [{ url }] = brokers;
    const page = await browser.newPage({ viewport, ignoreHTTPSErrors: tls });
    t.after(() => page.close());
    page.setDefaultTimeout(PATIENCE_MS / 3);
    const errors = [];
    page.on("pageerror", (error) => errors.push(error));
    page.on("console", (message) => {
      const text = message.text();
      const expected = refusals.some((status) => text.includes(`responded with a status of ${status}`)) || (outages && text.includes("net::ERR_"));
      if (message.type() === "error" && !expected) errors.push(text);
    });
    const until = async (holds) => {
      while (!(await holds())) await setTimeout(50, undefined, { signal: t.signal });
    };
    const open = (path) => page.goto(`${url}/#${path}`);
    await play({ page, url, open, brokers, setRules, run, until, client: new Client({ url, token }), signal: t.signal });
    assert.deepEqual(errors, []);
  });
}
