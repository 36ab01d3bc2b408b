import assert from "node:assert/strict";
import { asKafkaGroup } from "../../clients/web/test/kafka-group.js";
import { PHONE, scene } from "./stage.mjs";
import { assertNoMarkup, fill, markup, numbered, press, see, seeStat, send, type } from "./steps.mjs";

const describe = (client, name) => client.admin.describeGroup({ name });
const groupNamed = async (client, name) => (await describe(client, name)).summary.group;
const rowWith = (page, text) => page.getByRole("row").filter({ hasText: text });
const cardOf = (page, title) => page.locator(`.card:has(> h2:text-is("${title}"))`);

/** Joins a group with a member that finishes no record. Returns a function that stops it, as the end of the test also does. */
async function stuckMember(client, signal, options) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const member = await client.consumer(options, () => released);
  const stop = () => {
    release();
    return member.close();
  };
  signal.addEventListener("abort", () => void stop());
  return stop;
}

scene("a group is created with its bindings and settings, changed and deleted", { refusals: [400, 404] }, async ({ page, client, open, run, signal }) => {
  const records = [{ route: "eu.paid" }, { route: "us.paid" }, { key: "vip", headers: [{ name: "url", value: "http://x" }] }, { key: "vip" }];
  await fill(client, "orders", records.map((record) => ({ value: "v", ...record })), { retentionBytes: 1n << 30n });
  await open("/groups");
  await press(page, "New group");
  const dialog = page.getByRole("dialog");
  const [first, second] = [0, 1].map((i) => dialog.getByRole("group", { name: "Binding" }).nth(i));
  await type(dialog, "Name", "shipping");
  await dialog.getByLabel("Mode").selectOption("queue");
  await type(first, "Topic", "odrers");
  await type(first, "Route pattern", "eu.#");
  await press(dialog, "Add a binding");
  await type(second, "Topic", "orders");
  await type(second, "Key", "vip");
  await press(second, "Add a header");
  await type(second, "Header name", "url");
  await type(second, "Header value", "http://x");
  await dialog.getByText("More settings").click();
  await type(dialog, "Attempts", "5");
  await type(dialog, "Backoff", "1500 ms");
  await dialog.getByLabel("Keep each key in order").uncheck();
  await press(dialog, "Create");
  await dialog.getByText('There is no topic "odrers"').waitFor();
  await type(first, "Topic", "orders");
  await press(dialog, "Create");
  await page.getByRole("alert").getByText("drops its oldest records above its size limit").waitFor();
  await press(page, "Dismiss");
  await seeStat(page, "Lag", "2");
  const shown = () => {
    const { mode, max_attempts, backoff_seconds, key_order, retains } = JSON.parse(run(["group", "list", "--output", "json"]));
    return [mode, max_attempts, backoff_seconds, key_order, retains];
  };
  assert.deepEqual(shown(), ["queue", 5, 1.5, false, true]);

  await page.getByRole("link", { name: "Settings" }).click();
  await press(page, "Change settings");
  await client.admin.updateGroup({ name: "shipping", config: { backoff: { seconds: 9n } } }); // The form must not undo this.
  await type(dialog, "Attempts", "0");
  await dialog.getByLabel("Retain unsettled records").uncheck();
  await press(dialog, "Save");
  await page.getByText("which has 2 records left to process there").waitFor();
  assert.deepEqual(shown(), ["queue", 5, 9, false, true]);
  await press(page, "Change group");
  await see(page, "No limit");
  assert.deepEqual(shown(), ["queue", 0, 9, false, false]);

  const stop = await stuckMember(client, signal, { group: "shipping", topics: ["orders"], mode: "queue" });
  await press(page, "Delete group");
  await type(dialog, "Type shipping to confirm", "shipping");
  await press(dialog, "Delete group");
  await dialog.getByText("has connected members").waitFor();
  await stop();
  await press(dialog, "Delete group");
  await see(page, "No groups yet");
});

scene("bindings are added, edited and removed one at a time, and the group keeps its offsets", {}, async ({ page, client, open }) => {
  const binaryKey = { case: "keyBase64", value: Uint8Array.of(0xff, 0x00) };
  await fill(client, "orders", [{ value: "a" }, { value: "b", route: "eu.paid", key: binaryKey.value }]);
  await fill(client, "refunds", [{ value: "c" }]);
  const start = { at: { case: "offset", value: 1n } };
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders", start }, { topic: "orders", filter: { route: "eu.#", keyForm: binaryKey } }] });
  const bindings = async () => (await groupNamed(client, "billing")).bindings.map(({ topic, filter }) => [topic, filter?.route, filter?.keyForm.value]);
  const offsets = async () => (await describe(client, "billing")).partitions.map((p) => `${p.topic} ${p.committedOffset}`);
  await open("/groups/billing/settings");
  const dialog = page.getByRole("dialog");

  await press(rowWith(page, "All records"), "Remove");
  await dialog.getByText('pass over all records in orders, stored already or not, unless they match: route "eu.#" and key 0xff00').waitFor();
  await press(dialog, "Remove binding");
  await see(page, "Removed the binding to orders");
  assert.deepEqual(await bindings(), [["orders", "eu.#", binaryKey.value]]);

  await press(page, "Edit");
  await type(dialog, "Route pattern", "*.paid");
  await press(dialog, "Save");
  await press(page, "Change binding");
  await see(page, 'route "*.paid" and key 0xff00');
  assert.deepEqual(await bindings(), [["orders", "*.paid", binaryKey.value]]);

  await press(page, "Add binding");
  await type(dialog, "Topic", "refunds");
  await type(dialog, "Key", markup("key"));
  await dialog.getByLabel("Start at").selectOption("latest");
  await press(dialog, "Add");
  await see(page, "Bound billing to refunds");
  assert.deepEqual(await offsets(), ["orders 1", "refunds 1"]);
  await assertNoMarkup(page);

  // What was confirmed is no longer true once somebody else has added a binding.
  await press(rowWith(page, "refunds"), "Remove");
  await dialog.getByText("This drops the group's offsets in refunds").waitFor();
  await client.admin.updateGroup({ name: "billing", bind: [{ topic: "refunds" }] });
  await press(dialog, "Remove binding");
  await dialog.getByText("were changed after this dialog opened").waitFor();
  await press(dialog, "Cancel");

  await press(rowWith(page, "*.paid"), "Remove");
  await press(dialog, "Remove binding");
  await see(page, "Removed the binding to orders");
  assert.deepEqual(await offsets(), ["refunds 1"]);
});

scene("the group and the partition with the most lag come first, however many there are", {}, async ({ page, client, open, run }) => {
  await client.admin.createTopic({ name: "wide", config: { partitions: 120 } });
  run(["produce", "wide", "--partition", "117"], { input: "a\nb\n" });
  await Promise.all(numbered(210, (i) => client.admin.createGroup({ name: `idle-${100 + i}` })));
  await client.admin.createGroup({ name: "last-by-name", bindings: [{ topic: "wide" }] });
  const firstRow = (scope) => scope.locator("tbody tr").first().locator("td").allTextContents();

  await open("/groups");
  await page.getByText("1 to 100 of 211").waitFor();
  assert.equal((await firstRow(page))[0], "last-by-name");
  await press(page, "Name");
  assert.equal((await firstRow(page))[0], "idle-100");
  await press(page, "Next");
  await press(page, "Next");
  await page.getByRole("link", { name: "last-by-name" }).click();

  const partitions = cardOf(page, "Partitions");
  await partitions.getByText("1 to 100 of 120").waitFor();
  const cells = await firstRow(partitions);
  assert.deepEqual([cells[1], cells.at(-1)], ["117", "2"]);
});

scene("each member's lag is shown, and on a phone a partition's owner", PHONE, async ({ page, client, open, signal }) => {
  const owner = "billing-7d9c5b6f4d-x2x9z.eu-west-1.internal.example";
  await fill(client, "orders", numbered(3, () => ({ value: "v" })));
  await fill(client, "refunds", [{ value: "v" }]);
  const stops = [
    await stuckMember(client, signal, { group: "billing", topics: ["orders"], memberId: owner }),
    await stuckMember(client, signal, { group: "billing", topics: ["refunds"], memberId: "another" }),
  ];
  await open("/groups/billing");
  const shown = cardOf(page, "Partitions").getByText(owner);
  await shown.waitFor();
  await cardOf(page, "Partitions").getByText("another").waitFor();
  assert.deepEqual(await cardOf(page, "Members").locator("tbody td:last-child").allTextContents(), ["3", "1"]);
  const [name, line] = await Promise.all([shown, shown.locator("..")].map((part) => part.boundingBox()));
  assert.ok(name.x + name.width <= line.x + line.width + 1, "the owner's id is cut off");
  assert.ok(line.x + line.width <= PHONE.viewport.width, "the owner is off the screen");
  const overflows = await page.locator(".table").evaluateAll((tables) => tables.map((table) => table.scrollWidth - table.clientWidth));
  assert.deepEqual(overflows, [0, 0], "the lag is off the screen");
  await Promise.all(stops.map((stop) => stop()));
});

scene("a group of Kafka's clients is said to get no retries or dead letters", {}, async ({ page, client, open }) => {
  await client.admin.createTopic({ name: "orders" });
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders" }], config: { maxAttempts: 3 } });
  await open("/groups/billing/settings");
  await see(page, "after 3 attempts");
  await page.route("**/DescribeGroup", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, body: asKafkaGroup(await response.body()) });
  });
  await see(page, "Kafka's clients get no retries or dead letters");
  await see(page, "3. It does not apply to Kafka's clients.");
  await page.unrouteAll({ behavior: "wait" });
});

scene("a group that waits at a cut shows what it has yet to finish", {}, async ({ page, client, open, run }) => {
  await fill(client, "orders", [{ value: "old" }, { value: "older" }]);
  run(["group", "create", "billing", "--bind", "orders"]);
  run(["topic", "update", "orders", "--partitions", "2", "--yes"]);
  await send(client, "orders", [..."abcdefgh"].map((key) => ({ key, value: "new" })));
  await open("/groups/billing");
  const card = cardOf(page, "Cuts to finish");
  await card.getByText("from 1 to 2 partitions").waitFor();
  await card.getByText("first finishes partition 0 up to offset 2.").waitFor();
  await page.getByText("Waits at a cut").waitFor();

  run(["group", "seek", "billing", "--to", "latest", "--yes"]);
  await card.waitFor({ state: "detached" });
});

scene("a queue is given a time to live and priorities, and a record is published with one", {}, async ({ page, client, open }) => {
  await fill(client, "jobs", [{ value: "a" }]);
  await open("/groups");
  await press(page, "New group");
  const dialog = page.getByRole("dialog");
  await type(dialog, "Name", "workers");
  await type(dialog, "Topic", "jobs");
  await dialog.getByLabel("Mode").selectOption("queue");
  await type(dialog, "Priority", "7");
  await dialog.getByText("More settings").click();
  await type(dialog, "Time to live", "2 h");
  await press(dialog, "Create");
  await seeStat(page, "Lag", "1");
  const stored = async () => {
    const { config, bindings } = await groupNamed(client, "workers");
    return [config.ttl?.seconds, bindings.map(({ priority }) => priority)];
  };
  assert.deepEqual(await stored(), [7200n, [7]]);

  await page.getByRole("link", { name: "Settings" }).click();
  await see(page, "2 h");
  await press(rowWith(page, "All records"), "Edit");
  await type(dialog, "Priority", "200");
  await press(dialog, "Save");
  await rowWith(page, "200").waitFor();
  await press(page, "Change settings");
  await type(dialog, "Time to live", "1 h");
  await press(dialog, "Save");
  await page.getByText("Those older than 1 h become dead letters at once").waitFor();
  await press(page, "Change group");
  await see(page, "Changed workers");
  assert.deepEqual(await stored(), [3600n, [200]]);

  await open("/topics/jobs");
  await press(page, "Publish");
  await type(dialog, "Time to live", "1 ms");
  await press(dialog, "Publish");
  await open("/groups/workers/dead-letters");
  await page.getByText("expired after its time to live of 1ms").first().waitFor();
});
