// What each test has to itself: the built broker, a client of it, and a tab on its console.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { Client } from "../../clients/web/dist/index.js";
import { launch, REMOTE_NAME } from "../../clients/web/test/browser.js";

const binary = join(import.meta.dirname, "../../bin/arus");
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("ARUS_")));
/** Bounds every test. Only a failing one uses it up. */
const PATIENCE_MS = 60_000;

let browser;
before(async () => (browser = await launch()));
after(() => browser?.close());

/** Runs a broker until the test ends, and returns its URL. */
async function startBroker(t, rules) {
  const dir = mkdtempSync(join(tmpdir(), "arus-console-"));
  const flags = ["--data-dir", join(dir, "data"), "--listen", "127.0.0.1:0", "--disk-reserve", "1MiB", "--allow-host", REMOTE_NAME];
  if (rules) {
    writeFileSync(join(dir, "access.yaml"), JSON.stringify(rules));
    flags.push("--auth-file", join(dir, "access.yaml"));
  }
  const broker = spawn(binary, ["serve", ...flags], { env, stdio: ["ignore", "ignore", "pipe"] });
  t.after(async () => {
    if (broker.kill("SIGKILL")) await once(broker, "exit");
    rmSync(dir, { recursive: true });
  });
  return new Promise((resolve, reject) => {
    let log = "";
    broker.on("error", reject).on("close", () => reject(new Error(`the broker ended:\n${log}`)));
    createInterface({ input: broker.stderr }).on("line", (line) => {
      log += `${line}\n`;
      const address = /msg=listening .*address=(\S+)/.exec(line)?.[1];
      if (address) resolve(`http://${address}`);
    });
  });
}

/**
 * Declares a test. It fails if the page throws or logs an error, as it does on breaking its security policy.
 * Chromium also logs each refused call, so a test lists the HTTP statuses that it means to cause.
 */
export function scene(name, { rules, token, refusals = [] }, play) {
  test(name, { timeout: PATIENCE_MS }, async (t) => {
    const url = await startBroker(t, rules);
    const page = await browser.newPage();
    t.after(() => page.close());
    page.setDefaultTimeout(PATIENCE_MS / 3);
    const errors = [];
    page.on("pageerror", (error) => errors.push(error));
    page.on("console", (message) => {
      const expected = refusals.some((status) => message.text().includes(`responded with a status of ${status}`));
      if (message.type() === "error" && !expected) errors.push(message.text());
    });
    await play({ page, url, client: new Client({ url, token }), signal: t.signal, open: (path) => page.goto(`${url}/#${path}`) });
    assert.deepEqual(errors, []);
  });
}
