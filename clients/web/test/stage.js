// What each test has to itself: the built broker, and a page of another origin.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { launch, serve } from "./browser.js";

const binary = join(import.meta.dirname, "../../../bin/arus");
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("ARUS_")));
/** Bounds every test. Only a failing one uses it up. */
const PATIENCE_MS = 60_000;

class Broker {
  #dir = mkdtempSync(join(tmpdir(), "arus-web-"));
  #address = "127.0.0.1:0";
  #origin;
  #process;

  constructor(origin) {
    this.#origin = origin;
  }

  get url() {
    return `http://${this.#address}`;
  }

  /** Starts it, on the same address as before. */
  async start() {
    const flags = ["--data-dir", this.#dir, "--listen", this.#address, "--disk-reserve", "1MiB", "--cors-origin", this.#origin];
    this.#process = spawn(binary, ["serve", ...flags], { env, stdio: ["ignore", "ignore", "pipe"] });
    this.#address = await new Promise((resolve, reject) => {
      let log = "";
      this.#process.on("error", reject).on("close", () => reject(new Error(`the broker ended:\n${log}`)));
      createInterface({ input: this.#process.stderr }).on("line", (line) => {
        log += `${line}\n`;
        const address = /msg=listening .*address=(\S+)/.exec(line)?.[1];
        if (address) resolve(address);
      });
    });
  }

  signal(name) {
    this.#process.kill(name);
  }

  async kill() {
    if (this.#process.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async remove() {
    await this.kill();
    rmSync(this.#dir, { recursive: true });
  }

  /** Runs a command of words with no spaces in them, and returns its output. */
  run(command, input = "") {
    return execFileSync(binary, [...command.split(" "), "--server", this.#address, "--yes"], { env, input, encoding: "utf8", stdio: "pipe" });
  }

  json(command) {
    return this.run(`${command} --output json`).split("\n").filter(Boolean).map((line) => JSON.parse(line));
  }
}

/** Returns a function like `test`, whose tests get a broker and a page of a site with these files. */
export function stage(files) {
  let browser, site;
  before(async () => {
    browser = await launch();
    site = await serve(files);
  });
  after(async () => {
    site?.close();
    await browser?.close();
  });
  return (name, play) =>
    test(name, { timeout: PATIENCE_MS }, async (t) => {
      const broker = new Broker(site.origin);
      t.after(() => broker.remove());
      await broker.start();
      const page = await browser.newPage();
      t.after(() => page.close());
      const uncaught = [];
      page.on("pageerror", (error) => uncaught.push(error));
      await page.goto(`${site.origin}/?broker=${broker.url}`);
      await play({ broker, page, origin: site.origin });
      if (uncaught.length > 0) throw uncaught[0];
    });
}
