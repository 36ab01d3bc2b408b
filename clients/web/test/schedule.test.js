// Scheduling, listing and cancelling records.
/* global client, take */
import { deepEqual, equal, ok } from "node:assert/strict";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.js")),
});

test("a record comes when it is due, another is cancelled, and a bad schedule is refused", async ({ page }) => {
  const result = await page.evaluate(async () => {
    await client.admin.createTopic({ name: "timers" });
    const producer = await client.producer({ topic: "timers" });
    const tomorrow = new Date(Date.now() + 86_400_000);
    const { partition, offset } = await producer.send({ value: "later", deliverAt: tomorrow });
    const sent = Date.now();
    await producer.send({ value: "soon", delayMs: 200 });
    const bad = [{ delayMs: 4e10 }, { delayMs: NaN }, { deliverAt: "soon" }, { delayMs: 1, deliverAt: tomorrow }, { headers: [{ name: "arus-delay-ms", value: "1h" }] }];
    const reasons = await Promise.all(bad.map((record) => producer.send(record).catch((error) => error.reason)));
    await producer.close();

    const reader = await client.reader({ topics: ["timers"] });
    const texts = (await take(reader, 1)).map((record) => record.text());
    const waited = Date.now() - sent;
    const { records } = await client.admin.listScheduledRecords({ topic: "timers" });
    const { cancelled } = await client.admin.cancelScheduledRecords({ topic: "timers", ids: [{ partition, offset }] });
    const dueAsGiven = records.map(({ dueTime }) => Number(dueTime.seconds) * 1000 + dueTime.nanos / 1e6 === tomorrow.getTime());
    return { reasons, texts, waited, dueAsGiven, cancelled: Number(cancelled) };
  });
  deepEqual(result.reasons, Array(5).fill("INVALID_REQUEST"));
  deepEqual(result.texts, ["soon"]);
  ok(result.waited >= 200, `the record came after ${result.waited} ms`);
  deepEqual(result.dueAsGiven, [true]);
  equal(result.cancelled, 1);
});
