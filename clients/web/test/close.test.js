/* global client */
import { deepEqual, equal, match } from "node:assert/strict";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.js")),
});

async function post(broker, method, request) {
  const response = await fetch(`${broker.url}/arus.v1.BrokerService/${method}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(request),
  });
  return response.json();
}

const sendOneAndClose = async () => {
  const producer = await client.producer({ topic: "t" });
  await producer.send({ value: "once" });
  await producer.close();
};

test("a closed producer's first batch is refused if it comes again", async ({ broker, page }) => {
  broker.run("topic create t --partitions 1");
  const closed = page.waitForResponse((response) => response.request().method() === "POST" && response.url().endsWith("/CloseProducers"));
  await page.evaluate(sendOneAndClose);
  equal((await closed).status(), 200);

  const [{ producerId, records }] = (await post(broker, "Fetch", { topic: "t" })).batches;
  const refusal = await post(broker, "Publish", { topic: "t", partition: 0, batch: { producerId, records } });
  match(refusal.message, /has closed/);
  deepEqual(broker.run("consume t"), "once\n");
});
