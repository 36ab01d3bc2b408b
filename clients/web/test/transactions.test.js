// Atomic publishes, the admin calls of transactions, and reading a topic that has aborted and open transactions.
/* global arus, client, fate, take, until */
import { deepEqual, equal, ok } from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.js")),
});

/** Makes a call of BrokerService as a stub would. */
async function call(broker, method, request) {
  const init = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(request) };
  const response = await fetch(`${broker.url}/arus.v1.BrokerService/${method}`, init);
  const reply = await response.json();
  ok(response.ok, JSON.stringify(reply));
  return reply;
}

/** Leaves a transaction of this producer open, with one record in the topic t. */
async function leaveOpen(broker, name, value) {
  const { transaction } = await call(broker, "OpenProducer", { name });
  await call(broker, "Publish", { topic: "t", transaction, records: [{ value }] });
  return transaction;
}

test("an atomic publish stores all of its records or none", async ({ broker, page }) => {
  broker.run("topic create orders --partitions 4 --max-record-bytes 1024");
  const manual = readFileSync(join(import.meta.dirname, "../../../docs/guides/web-client.md"), "utf8");
  const [, example] = /## Atomic publishes\n[^]*?```js\n([^]*?)```/.exec(manual);
  equal(await page.evaluate(`(async () => { ${example}; return receipts.length; })()`), 2);

  const result = await page.evaluate(async () => {
    const records = (value) => [..."abcdefgh"].map((key) => ({ key, value }));
    const publish = (records, options) => client.publishAtomically({ topic: "orders", records, ...options });
    const reader = await client.reader({ topics: ["orders"], from: "latest" });
    const fates = [
      await fate(publish([...records("lost"), { key: "z", value: "x".repeat(2000) }])),
      await fate(publish(records("lost"), { mandatory: true })),
      await fate(publish(records("lost"), { topic: "missing" })),
      await fate(publish(records("lost"), { signal: AbortSignal.abort() })),
      await fate(publish("lost")),
      await fate(publish([])),
    ];
    const receipts = await publish(records("kept"));
    const read = (await take(reader, 8)).map((r) => `${r.keyText()} ${r.partition} ${r.offset} ${r.text()}`).sort();
    const promised = receipts.map(({ partition, offset }, n) => `${"abcdefgh"[n]} ${partition} ${offset} kept`);
    return { fates, read, promised, partitions: new Set(receipts.map(({ partition }) => partition)).size };
  });
  deepEqual(result.fates, ["RECORD_TOO_LARGE", "UNROUTABLE", "TOPIC_NOT_FOUND", "ABORTED", "INVALID_REQUEST", "ok"]);
  deepEqual(result.read, result.promised);
  ok(result.partitions > 1);

  const lost = await page.evaluate(async () => {
    const realFetch = fetch;
    let publishes = 0;
    globalThis.fetch = async (url, init) => {
      const response = await realFetch(url, init);
      if (!url.endsWith("/Publish")) return response;
      publishes++;
      throw new TypeError("the answer was lost");
    };
    return [await fate(client.publishAtomically({ topic: "orders", records: [{ value: "once" }] })), publishes];
  });
  deepEqual(lost, ["UNAVAILABLE?", 1]);
});

test("readers and consumers wait for an open transaction, and skip aborted ones", async ({ broker, page }) => {
  broker.run("topic create t --partitions 1");
  broker.run("produce t", "first\n");
  await leaveOpen(broker, "stuck", "aborted");
  const committing = await leaveOpen(broker, "slow", "committed");
  broker.run("produce t", "plain\n");
  await call(broker, "AbortTransaction", { transaction: await leaveOpen(broker, "last", "aborted") });
  await call(broker, "CommitTransaction", { transaction: committing });

  const result = await page.evaluate(async () => {
    const seen = { reader: [], stream: [], queue: [], gaps: [] };
    const options = { topics: ["t"], onGap: (gap) => seen.gaps.push(gap) };
    const reading = take(await client.reader(options), 3);
    const modes = ["stream", "queue"];
    const consumers = await Promise.all(modes.map((mode) => client.consumer({ ...options, group: mode, mode }, (r) => void seen[mode].push(r.text()))));
    await until(() => modes.every((mode) => seen[mode].length > 0));
    const { transactions } = await client.admin.listTransactions({});
    const open = transactions.map(({ transaction, state }) => `${transaction.producer} ${arus.wire.TransactionState[state]}`);
    const early = [...seen.stream, ...seen.queue];

    const { aborted } = await client.admin.forceAbortTransaction({ producer: "stuck" });
    seen.reader = (await reading).map((r) => r.text());
    await until(() => modes.every((mode) => seen[mode].length === 3));
    await Promise.all(consumers.map((consumer) => consumer.close()));
    const deleted = [await client.deleteProducer({ name: "stuck" }), await client.deleteProducer({ name: "stuck" })];
    return { open, early, aborted: aborted.topics[0].topic, deleted, ...seen };
  });
  const all = ["first", "committed", "plain"];
  deepEqual(result, { open: ["stuck OPEN"], early: ["first", "first"], aborted: "t", deleted: [true, false], reader: all, stream: all, queue: all, gaps: [] });
});
