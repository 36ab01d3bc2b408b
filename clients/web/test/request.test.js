// What the conformance suite leaves to the browser: the manual's code, bad arguments, and a browser's own resending.
/* global arus, client, fate, gate */
import { deepEqual, equal } from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.js")),
});

/** Starts a proxy for the broker, whose connections can all be broken at once. */
async function startProxy(broker) {
  const sockets = new Set();
  const server = createServer((near) => {
    const far = connect(new URL(broker.url).port, "127.0.0.1");
    for (const socket of [near, far]) sockets.add(socket.on("error", () => socket.destroy()));
    near.pipe(far).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, breakAll: () => sockets.forEach((socket) => socket.destroy()) };
}

test("a request gets its reply or a clear error", async ({ broker, page }) => {
  broker.run("topic create prices");
  const manual = readFileSync(join(import.meta.dirname, "../../../docs/guides/web-client.md"), "utf8");
  const [, example] = /## Request and reply\n[^]*?```js\n([^]*?)```/.exec(manual);
  const setting = 'const { Reject } = arus, prices = new Map([["tea", "4500"]])';
  equal(await page.evaluate(`(async () => { ${setting}; ${example}; await worker.close(); return reply.text(); })()`), "4500");

  const fates = await page.evaluate(async () => {
    const replies = { object: { price: 1 }, number: 1, bytes: new Uint8Array(1), nothing: undefined };
    const [begun, aborter] = [gate(), new AbortController()];
    await client.replyingConsumer({ group: "quoting", topics: ["prices"] }, (request) => (request.text() in replies ? replies[request.text()] : begun.open()));
    const ask = (options) => fate(client.request({ topic: "prices", ...options }));
    const fates = [await ask({ topic: "" }), await ask({ timeoutMs: 0 }), await ask({ timeoutMs: 3_600_001 }), await ask({ signal: AbortSignal.abort() })];
    for (const value of Object.keys(replies)) fates.push(await ask({ value }));
    void begun.then(() => aborter.abort());
    return [...fates, await ask({ value: "abandoned", signal: aborter.signal })];
  });
  deepEqual(fates, [...Array(3).fill("INVALID_REQUEST"), "ABORTED", "REQUEST_FAILED", "REQUEST_FAILED", "ok", "ok", "ABORTED?"]);
});

test("a request whose connection breaks is not sent again", async ({ broker, page }) => {
  broker.run("topic create t");
  const proxy = await startProxy(broker);
  await page.exposeFunction("breakConnections", proxy.breakAll);
  const outcome = await page.evaluate(async (url) => {
    let broken = false;
    await client.replyingConsumer({ group: "g", topics: ["t"], mode: "queue", concurrency: 2 }, async (request) => {
      if (request.text() === "first" || broken) return "answered";
      broken = true;
      await globalThis.breakConnections();
      return gate();
    });
    // A browser sends a call again only if its connection has served another.
    const caller = new arus.Client({ url });
    await caller.request({ topic: "t", value: "first" });
    return fate(caller.request({ topic: "t", value: "second" }));
  }, proxy.url);
  equal(outcome, "UNAVAILABLE?");
  equal(broker.run("consume t"), "first\nsecond\n");
});
