// The broker as Google's grpc-web library sees it, from a page of another origin.
/* global jwt, stub */
import { deepEqual, equal, match } from "node:assert/strict";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage(
  {
    "/": '<!doctype html><script type="module" src="page.js"></script>',
    "/page.js": await bundle(join(import.meta.dirname, "grpc-web-page.js")),
  },
  [{ to: ["login:*"], allow: ["produce", "consume"], topics: ["*"] }],
);

test("unary calls and their errors work in both formats, with trace headers", async ({ broker, page }) => {
  for (const format of ["text", "binary"]) {
    broker.run(`topic create ${format}`);
    const { values, missing, anonymous } = await page.evaluate(async (topic) => {
      const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
      const client = stub(topic, { authorization: `Bearer ${await jwt("ayu", 60)}`, traceparent, baggage: "tenant=7" });
      // Each length leaves another remainder for base64 to pad.
      for (const value of ["a", "ab", "abc", "é".repeat(200_000)]) {
        await client.call("publish", { topic, records: [{ valueForm: { case: "value", value } }] });
      }
      const { records } = await client.call("fetch", { topic, text: true });
      const failure = (call) => call.then(String, ({ code, message }) => `${code} ${message}`);
      return {
        values: records.map((record) => record.valueForm.value),
        missing: await failure(client.call("fetch", { topic: "absent" })),
        anonymous: await failure(stub(topic, {}).call("fetch", { topic })),
      };
    }, format);
    deepEqual(values, ["a", "ab", "abc", "é".repeat(200_000)]);
    match(missing, /^5 .*"absent"/);
    match(anonymous, /^16 .*no token/);
  }
});

test("a server stream gives each event as it happens, and then its status", async ({ broker, page }) => {
  broker.run("topic create t");
  await page.evaluate(async () => {
    const client = stub("text", { authorization: `Bearer ${await jwt("ayu", 60)}` });
    const stream = client.stream("subscribe", { open: { role: { case: "read", value: { sources: [{ topic: "t" }] } } } });
    globalThis.seen = [];
    stream.on("data", ({ event: { kind } }) => {
      if (kind.case !== "delivery") return;
      for (const record of kind.value.batches.flatMap((batch) => batch.records)) globalThis.seen.push(new TextDecoder().decode(record.value));
    });
    globalThis.ending = new Promise((resolve) => stream.on("error", ({ code, message }) => resolve(`${code} ${message}`)));
  });
  for (const value of ["a", "ab", "abc"]) {
    broker.run("produce t", `${value}\n`);
    await page.waitForFunction((value) => globalThis.seen.at(-1) === value, value);
  }
  equal(await page.evaluate(() => globalThis.seen.join(" ")), "a ab abc");

  broker.allow([]);
  match(await page.evaluate(() => globalThis.ending), /^16 .*rules have changed/);
});
