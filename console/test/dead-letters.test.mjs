import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { Reject, wire } from "../../clients/web/dist/index.js";
import { scene } from "./stage.mjs";
import { assertNoMarkup, fill, markup, press, see, seeStat } from "./steps.mjs";

scene("dead letters show their errors, and are redriven one or all", {}, async ({ page, client, open, signal }) => {
  await fill(client, "jobs", ["a", "b", "c", "stuck", "stuck"].map((key) => ({ key, value: key })));
  await client.admin.createGroup({ name: "workers", mode: wire.GroupMode.QUEUE, config: { backoff: { seconds: 3600n } }, bindings: [{ topic: "jobs" }] });
  const redriven = [];
  const events = new EventEmitter();
  const [one, all] = [once(events, "got 1"), once(events, "got 3")];
  const consumer = await client.consumer({ group: "workers", topics: ["jobs"], signal }, (record) => {
    if (record.text() === "stuck") throw new Error(markup("blocker"));
    if (!record.redriven) throw new Reject(markup(record.text()));
    events.emit(`got ${redriven.push(record.text())}`);
  });

  await open("/groups/workers");
  await seeStat(page, "Blocked", "1");
  await seeStat(page, "Dead letters", "3");
  await page.getByText(markup("blocker")).waitFor();
  await assertNoMarkup(page);

  await page.getByRole("link", { name: "Dead letters" }).click();
  await press(page.getByRole("row").filter({ hasText: markup("b") }), "Redrive");
  await assertNoMarkup(page);
  await one;
  assert.deepEqual(redriven, ["b"]);
  await press(page, "Redrive all…");
  assert.equal((await client.admin.listDeadLetters({ group: "workers" })).deadLetters.length, 2);
  await press(page, "Redrive all");
  await see(page, "No dead letters");
  await all;
  assert.deepEqual(redriven.sort(), ["a", "b", "c"]);
  await consumer.close();
});
