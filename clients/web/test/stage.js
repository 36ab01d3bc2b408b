// What each test has to itself: the built broker, and a page of another origin.
import { execFileSync, spawn } from "node:child_process";
import { createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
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
  #env = env;
  #secret = randomBytes(32).toString("hex");

  constructor(origin, grants) {
    this.#origin = origin;
    if (!grants) return;
    const ARUS_TOKEN = randomBytes(32).toString("hex");
    this.#env = { ...env, ARUS_AUTH_FILE: join(this.#dir, "access.json"), ARUS_TOKEN, JWT_SECRET: this.#secret };
    this.allow(grants);
  }

  /** Replaces the access rules. Besides these grants, the command line may do anything. */
  allow(grants) {
    const rules = {
      tokens: [{ name: "ops", env: "ARUS_TOKEN" }],
      issuers: [{ name: "login", issuer: "test", audience: "arus", "secret-env": "JWT_SECRET" }],
      grants: [{ to: ["token:ops"], allow: ["admin", "produce", "consume"], topics: ["*"], groups: ["*"], cluster: true }, ...grants],
    };
    const path = this.#env.ARUS_AUTH_FILE;
    writeFileSync(`${path}.new`, JSON.stringify(rules));
    renameSync(`${path}.new`, path);
  }

  /** A JWT of the principal login:SUB, which expires that many seconds after the start of this one. */
  jwt(sub, seconds) {
    const claims = { iss: "test", aud: "arus", sub, exp: Math.floor(Date.now() / 1000) + seconds };
    const signed = [{ alg: "HS256" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
    return `${signed}.${createHmac("sha256", this.#secret).update(signed).digest("base64url")}`;
  }

  get url() {
    return `http://${this.#address}`;
  }

  /** Starts it, on the same address as before. */
  async start() {
    const flags = ["--data-dir", join(this.#dir, "data"), "--listen", this.#address, "--disk-reserve", "1MiB", "--cors-origin", this.#origin];
    this.#process = spawn(binary, ["serve", ...flags], { env: this.#env, stdio: ["ignore", "ignore", "pipe"] });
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
    const words = [...command.split(" "), "--server", this.#address, "--yes"];
    return execFileSync(binary, words, { env: this.#env, input, encoding: "utf8", stdio: "pipe" });
  }

  json(command) {
    return this.run(`${command} --output json`).split("\n").filter(Boolean).map((line) => JSON.parse(line));
  }
}

/** Returns a function like `test`, whose tests get a broker and a page of a site with these files. Grants turn on access rules. */
export function stage(files, grants) {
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
      const broker = new Broker(site.origin, grants);
      t.after(() => broker.remove());
      await broker.start();
      const page = await browser.newPage();
      t.after(() => page.close());
      const uncaught = [];
      page.on("pageerror", (error) => uncaught.push(error));
      await page.exposeFunction("jwt", (sub, seconds) => broker.jwt(sub, seconds));
      await page.goto(`${site.origin}/?broker=${broker.url}`);
      await play({ broker, page, origin: site.origin });
      if (uncaught.length > 0) throw uncaught[0];
    });
}
