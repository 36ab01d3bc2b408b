import assert from "node:assert/strict";
import { wire } from "../../clients/web/dist/index.js";
import { PHONE, scene } from "./stage.mjs";
import { fill, numbered, press, rulesOf, see, seeStat, send, signIn, tokenOf, type } from "./steps.mjs";

const summaryOf = async (client, name) => (await client.admin.describeGroup({ name })).summary;
const values = (count) => numbered(count, (i) => ({ value: `v${i}` }));

/** Opens the seek form, and chooses "earliest", "latest" or an offset. */
async function chooseSeek(page, to) {
  await press(page, "Seek…");
  const form = page.getByRole("dialog", { name: /^Seek / });
  await form.getByLabel("Move to").selectOption(typeof to === "number" ? "offset" : to);
  if (typeof to === "number") await type(form, "Offset", String(to));
  return form;
}

/** Previews a seek, and returns the dialog that confirms it. */
async function previewSeek(page, to) {
  await press(await chooseSeek(page, to), "Preview");
  return page.getByRole("dialog", { name: /^Move / });
}

/** Starts a queue of 200 jobs, in which offset 10 is stuck with 19 of its key behind it. Returns the offsets that were processed. */
async function stuckQueue({ client, until, signal }) {
  await fill(client, "jobs", numbered(200, (i) => ({ key: i >= 10 && i < 30 ? "stuck" : `k${i}`, value: `v${i}` })), { partitions: 1 });
  await client.admin.createGroup({ name: "workers", mode: wire.GroupMode.QUEUE, config: { backoff: { seconds: 3600n } }, bindings: [{ topic: "jobs" }] });
  const processed = [];
  const consumer = await client.consumer({ group: "workers", topics: ["jobs"], signal }, (record) => {
    if (record.offset === 10n) throw new Error("cannot parse");
    processed.push(record.offset);
  });
  await until(async () => {
    const { lag, backlog } = await summaryOf(client, "workers");
    return lag === 20n && backlog.waiting === 1n;
  });
  return { processed, consumer };
}

scene("a seek past a stuck record repeats no finished job", {}, async (stage) => {
  const { page, open } = stage;
  const { processed, consumer } = await stuckQueue(stage);
  await open("/groups/workers");

  const replay = await previewSeek(page, 10);
  await see(replay, "The group would get 170 records again, and skip 0 records.");
  await press(replay, "Cancel");
  await press(page.getByRole("dialog"), "Cancel");

  const skip = await previewSeek(page, 11);
  await see(skip, "The group would get 0 records again, and skip 1 record.");
  await press(skip, "Move the group");
  await see(page, "Moved workers: it gets 0 records again, and skipped 1 record.");
  await seeStat(page, "Lag", "0");
  await consumer.close();
  assert.deepEqual([processed.length, new Set(processed).size], [199, 199]);
  assert.equal(await page.getByRole("dialog").count(), 0);
});

scene("a preview counts only what the bindings choose, and Enter never confirms it", PHONE, async ({ page, client, open }) => {
  await fill(client, "orders", numbered(60, (i) => ({ route: i % 10 === 0 ? "eu.paid" : "us.paid", value: `v${i}` })), { partitions: 1 });
  const binding = { topic: "orders", filter: { route: "eu.#" }, start: { at: { case: "edge", value: wire.Edge.LATEST } } };
  await client.admin.createGroup({ name: "billing", bindings: [binding] });
  await open("/groups/billing");

  const form = await chooseSeek(page, 0);
  const confirmation = page.getByRole("dialog", { name: "Move billing?" });
  await form.getByLabel("Offset", { exact: true }).press("Enter");
  await see(confirmation, "6 again");
  await page.keyboard.press("Enter");
  await confirmation.waitFor({ state: "detached" });
  await page.keyboard.press("Enter");
  await see(confirmation, "6 again");
  assert.equal((await summaryOf(client, "billing")).lag, 0n);

  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await seeStat(page, "Lag", "6");
});

scene("a confirmed seek goes to the offsets previewed, and says what moved", { refusals: [404] }, async ({ page, client, open }) => {
  await fill(client, "orders", values(500), { partitions: 1 });
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders" }] });
  await open("/groups/billing");

  let confirmation = await previewSeek(page, "latest");
  await see(confirmation, "500 skipped");
  await send(client, "orders", values(2000));
  await press(confirmation, "Move the group");
  await see(page, "Moved billing: it gets 0 records again, and skipped 500 records.");
  assert.equal((await summaryOf(client, "billing")).lag, 2000n);

  confirmation = await previewSeek(page, "latest");
  await see(confirmation, "2,000 skipped");
  await client.admin.seekGroup({ name: "billing", to: { at: { case: "offset", value: 2400n } } });
  await press(confirmation, "Move the group");
  await page.getByText("skipped 100 records. The preview said 0 records and 2,000 records").waitFor();
  await press(page, "Dismiss");

  confirmation = await previewSeek(page, 3);
  await see(confirmation, "2,497 again");
  await client.admin.deleteTopic({ name: "orders" });
  await fill(client, "orders", values(5), { partitions: 1 });
  await press(confirmation, "Move the group");
  await confirmation.getByText("was deleted and made again since the preview").waitFor();
  assert.equal((await summaryOf(client, "billing")).lag, 5n);
});

scene("the record that holds a queue up is rejected from the group's page", {}, async (stage) => {
  const { page, client, open } = stage;
  const { processed, consumer } = await stuckQueue(stage);
  await open("/groups/workers");

  const confirmation = page.getByRole("dialog", { name: "Reject this record?" });
  await page.getByRole("button", { name: "Reject…" }).press("Enter");
  await see(confirmation, "jobs 0:10");
  await page.keyboard.press("Enter");
  await confirmation.waitFor({ state: "detached" });
  assert.equal((await summaryOf(client, "workers")).deadLetters, 0n);

  await press(page, "Reject…");
  await type(confirmation, "Reason", "bad address");
  await page.keyboard.press("Enter");
  assert.equal(await page.locator(":focus").textContent(), "Reject the record");
  await page.keyboard.press("Enter");
  await see(page, "jobs 0:10 is now a dead letter.");
  await seeStat(page, "Lag", "0");
  await consumer.close();
  assert.equal(processed.length, 199);
  const { deadLetters } = await client.admin.listDeadLetters({ group: "workers" });
  assert.deepEqual(deadLetters.map((letter) => [letter.sourceOffset, letter.error]), [[10n, "bad address; last error: Error: cannot parse"]]);
});

const rules = rulesOf({ viewer: [{ allow: ["consume"], topics: ["*"], groups: ["*"] }] });

scene("seeking and rejecting need admin on the group", { rules, token: tokenOf("ops"), refusals: [401, 403] }, async (stage) => {
  const { page, open } = stage;
  const { consumer } = await stuckQueue(stage);
  await consumer.close();
  await open("/groups/workers");
  await signIn(page, tokenOf("viewer"));
  for (const name of ["Seek…", "Reject…"]) {
    const control = page.getByRole("button", { name, disabled: true });
    assert.match(await control.getAttribute("title"), /admin/);
    await control.press("Enter");
    assert.equal(await page.getByRole("dialog").count(), 0);
  }
});
