// Runs the built broker for a test: alone or as a cluster, with or without TLS and access rules.
import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { REMOTE_NAME } from "../../clients/web/test/browser.js";

const binary = join(import.meta.dirname, "../../bin/arus");
const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("ARUS_")));

class Broker {
  #flags;
  #process;

  constructor(id, url, flags) {
    this.id = id;
    this.url = url;
    this.#flags = flags;
  }

  /** Starts it, on the same address and folder as before, and waits until it listens. */
  start() {
    this.#process = spawn(binary, ["serve", ...this.#flags], { env, stdio: ["ignore", "ignore", "pipe"] });
    return new Promise((resolve, reject) => {
      let log = "";
      this.#process.on("error", reject).on("close", () => reject(new Error(`broker ${this.id} ended:\n${log}`)));
      createInterface({ input: this.#process.stderr }).on("line", (line) => {
        log += `${line}\n`;
        if (line.includes("msg=listening ")) resolve();
      });
    });
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  freeze() {
    this.#process.kill("SIGSTOP");
  }

  unfreeze() {
    this.#process.kill("SIGCONT");
  }
}

/**
 * Returns an address that stays free for the test while nothing listens on it. As in the Go tests, the port
 * is below those that the system hands out, and holding the same UDP port keeps other tests off it.
 */
async function reserveAddress(t) {
  for (;;) {
    const port = randomInt(10_000, 32_768);
    const claim = createSocket("udp4").bind(port, "127.0.0.1");
    const probe = createServer();
    try {
      await once(claim, "listening");
      await once(probe.listen(port, "127.0.0.1"), "listening");
    } catch (error) {
      claim.close();
      if (error.code === "EADDRINUSE") continue;
      throw error;
    }
    await once(probe.close(), "close");
    t.after(() => claim.close());
    return `127.0.0.1:${port}`;
  }
}

function makeCertificate(dir) {
  const [certificate, key] = ["broker.pem", "broker.key"].map((name) => join(dir, name));
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=broker -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", [...request.split(" "), "-out", certificate, "-keyout", key], { stdio: "pipe" });
  return { certificate, key };
}

/** Runs brokers until the test ends. */
export async function startBrokers(t, { count, rules, tls, flags }) {
  const dir = mkdtempSync(join(tmpdir(), "arus-console-"));
  const brokers = [];
  t.after(async () => {
    await Promise.all(brokers.map((broker) => broker.kill()));
    rmSync(dir, { recursive: true });
  });

  const common = ["--disk-reserve", "1MiB", "--allow-host", REMOTE_NAME, ...flags];
  const rulesFile = join(dir, "access.yaml");
  const setRules = (next) => {
    writeFileSync(`${rulesFile}.new`, JSON.stringify(next));
    renameSync(`${rulesFile}.new`, rulesFile);
  };
  if (rules) {
    setRules(rules);
    common.push("--auth-file", rulesFile);
  }
  const pem = tls ? makeCertificate(dir) : undefined;
  if (pem) common.push("--tls-cert", pem.certificate, "--tls-key", pem.key);
  if (count > 1) {
    const peers = [];
    for (let id = 1; id <= count; id++) peers.push(`${id}=${await reserveAddress(t)}`);
    writeFileSync(join(dir, "secret"), "a secret that the brokers share", { mode: 0o600 });
    common.push("--peers", peers.join(","), "--peer-secret-file", join(dir, "secret"));
  }
  for (let id = 1; id <= count; id++) {
    const address = await reserveAddress(t);
    const own = ["--data-dir", join(dir, `data-${id}`), "--listen", address, ...(count > 1 ? ["--node-id", String(id)] : [])];
    brokers.push(new Broker(id, `${tls ? "https" : "http"}://${address}`, [...own, ...common]));
  }
  await Promise.all(brokers.map((broker) => broker.start()));

  /** Runs the command line against the first broker, and returns its output. */
  const run = (words, { token, input = "" } = {}) => {
    const connection = ["--server", brokers[0].url, ...(pem ? ["--ca", pem.certificate] : [])];
    return execFileSync(binary, [...words, ...connection], { env: { ...env, ARUS_TOKEN: token }, input, encoding: "utf8", stdio: "pipe" });
  };
  return { brokers, setRules, run };
}
