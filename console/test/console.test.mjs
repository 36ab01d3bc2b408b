import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { Reject, wire } from "../../clients/web/dist/index.js";
import { REMOTE_NAME } from "../../clients/web/test/browser.js";
import { withFlags } from "../../clients/web/test/flags.js";
import { scene } from "./stage.mjs";

const markup = (name) => `<img src=x onerror="alert('${name}')"><b>${name}</b>`;

const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
const type = (scope, label, text) => scope.getByLabel(label, { exact: true }).fill(text);
const see = (scope, text) => scope.getByText(text, { exact: true }).first().waitFor();
const seeStat = (page, label, value) => page.locator(`.stats > div:has(dt:text-is("${label}")):has(.value:text-is("${value}"))`).waitFor();
const offsets = (page) => page.locator("tbody td:first-child").allTextContents();
const numbered = (count, make) => Array.from({ length: count }, (_, i) => make(i));

async function assertNoMarkup(page) {
  assert.equal(await page.locator(":is(main, dialog) :is(img, b:not(.key b))").count(), 0);
}

async function fill(client, topic, records, config) {
  await client.admin.createTopic({ name: topic, config });
  await send(client, topic, records);
}

async function send(client, topic, records) {
  const producer = await client.producer({ topic });
  await Promise.all(records.map((record) => producer.send(record)));
  await producer.close();
}

scene("a topic is created, and a published record arrives as it was typed", {}, async ({ page, client, open }) => {
  await open("/topics");
  await see(page, "No topics yet");
  await press(page, "New topic");
  const dialog = page.getByRole("dialog");
  await type(dialog, "Name", "orders");
  await type(dialog, "Partitions", "3");
  await press(dialog, "Create");
  await see(page, "No records here");
  assert.equal((await client.admin.describeTopic({ name: "orders" })).partitions.length, 3);

  const note = JSON.stringify(markup("value"));
  await press(page, "Publish");
  await type(dialog, "Key", markup("key"));
  await type(dialog, "Value", `{"id":9007199254740993,"2":1.10,"1":[1e400,{ }],"1":"a\\",b","note":${note}}`);
  await type(dialog, "Headers", "no colon");
  await press(dialog, "Publish");
  await dialog.getByText("line 1 of the headers").waitFor();
  await type(dialog, "Headers", `${markup("name")}: ${markup("header")}`);
  await press(dialog, "Publish");

  await page.getByRole("cell", { name: markup("key") }).click();
  const indented = `{\n  "id": 9007199254740993,\n  "2": 1.10,\n  "1": [\n    1e400,\n    { }\n  ],\n  "1": "a\\",b",\n  "note": ${note}\n}`;
  assert.equal(await dialog.locator("pre").textContent(), indented);
  for (const name of ["key", "name", "header"]) await see(dialog, markup(name));
  await assertNoMarkup(page);
  await press(dialog, "Hex");
  assert.match(await dialog.locator("pre").textContent(), /^0000 {2}7b 22 69 64 22 3a 39 .* {2}\{"id":9007199254\n/);

  await dialog.getByRole("link").click();
  await page.reload();
  assert.equal(await page.locator("pre").textContent(), indented);
  assert.deepEqual((await client.admin.listGroups({})).groups, []);
});

scene("the browser pages, jumps and filters, and its live tail is bounded", {}, async ({ page, client, open }) => {
  await fill(client, "log", numbered(250, (i) => ({ key: `k${i}`, value: `v${i}`, headers: [{ name: "tens", value: String(Math.floor(i / 10)) }] })));
  await open("/topics/log");
  await see(page, "v249");
  await press(page, "Load older");
  await see(page, "v50");
  assert.deepEqual(await offsets(page), numbered(200, (i) => `0:${249 - i}`));

  await type(page, "Key", "k3");
  await press(page, "Search");
  await see(page, "v3");
  assert.deepEqual(await offsets(page), ["0:3"]);

  await type(page, "Key", "");
  await type(page, "Header", "tens=12");
  await page.getByRole("combobox").selectOption("offset");
  await type(page, "Offset", "127");
  await press(page, "Search");
  await see(page, "v127");
  assert.deepEqual(await offsets(page), ["0:127", "0:128", "0:129"]);

  await open("/topics/log");
  await see(page, "v249");
  const between = new Date();
  await send(client, "log", numbered(5000, (i) => ({ value: `flood${i}` })));
  await see(page, "flood4999");
  assert.deepEqual(await offsets(page), numbered(100, (i) => `0:${5249 - i}`));
  await press(page, "Load older");
  await see(page, "flood4800");
  assert.deepEqual(await offsets(page), numbered(200, (i) => `0:${5249 - i}`));

  await open(`/topics/log?from=${between.toISOString()}`);
  await see(page, "flood0");
  await press(page, "Load newer");
  await see(page, "flood199");
  assert.deepEqual(await offsets(page), numbered(200, (i) => `0:${250 + i}`));
});

scene("paging over several partitions gives each record once, in either direction", {}, async ({ page, client, open }) => {
  await fill(client, "wide", numbered(280, (i) => ({ key: `k${i % 7}`, value: `v${i}` })), { partitions: 3 });
  const lists = [];
  for (const [from, order, more] of [["earliest", "oldest", "Load newer"], ["latest", "newest", "Load older"]]) {
    await open(`/topics/wide?from=${from}`);
    for (const shown of [100, 200]) {
      await page.getByText(`${shown} records, ${order} first.`).waitFor();
      await press(page, more);
    }
    await see(page, `280 records, ${order} first.`);
    lists.push(await offsets(page));
  }
  assert.equal(new Set(lists[0]).size, 280);
  assert.deepEqual(lists[1].reverse(), lists[0]);
});

scene("a huge or deep value is cut short in the page, and downloads whole", {}, async ({ page, client, open }) => {
  const values = [JSON.stringify(numbered(400_000, (i) => i)), "[".repeat(20_000) + "]".repeat(20_000)];
  await fill(client, "big", values.map((value) => ({ value })), { maxRecordBytes: 4 << 20 });
  for (const [offset, value] of values.entries()) {
    await open(`/topics/big/0/${offset}`);
    await see(page, `0:${offset}`);
    await see(page, "Only the start is shown. Download has all of it.");
    assert.ok((await page.locator("pre").textContent()).length < 300_000);
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
    assert.ok(readFileSync(await download.path(), "utf8") === value);
  }
});

scene("a group's lag is shown, and a seek moves it only as previewed", {}, async ({ page, client, open }) => {
  await fill(client, "orders", numbered(7, (i) => ({ value: `v${i}` })));
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders" }] });
  const lag = async () => (await client.admin.describeGroup({ name: "billing" })).summary.lag;
  await open("/groups");
  await page.getByRole("link", { name: "billing" }).click();
  await seeStat(page, "Lag", "7");

  await press(page, "Seek…");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Move to").selectOption("latest");
  await press(dialog, "Preview");
  await see(dialog, "7 skipped");
  await dialog.getByLabel("Move to").selectOption("offset");
  await type(dialog, "Offset", "5");
  await press(dialog, "Preview");
  await see(dialog, "5 skipped");
  assert.equal(await lag(), 7n);
  await press(dialog, "Move the group");
  await seeStat(page, "Lag", "2");
});

scene("a topic names the queue that holds it back, and the queue shows the topic once it is missing", {}, async ({ page, client, open }) => {
  await client.admin.createTopic({ name: "jobs", config: { retention: { rule: { case: "age", value: { seconds: 1n } } } } });
  await client.admin.createGroup({ name: "workers", mode: wire.GroupMode.QUEUE, bindings: [{ topic: "jobs" }] });
  await send(client, "jobs", [{ value: "job" }]);
  await open("/topics/jobs/partitions");
  await see(page, "Held back by");
  await page.getByRole("link", { name: "workers" }).click();
  await seeStat(page, "Lag", "1");

  await client.admin.deleteTopic({ name: "jobs" });
  await see(page, "Missing topics");
  await open("/groups");
  await see(page, "Topic missing");
});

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

scene("the overview and the list of topics follow traffic", {}, async ({ page, client, open }) => {
  await fill(client, "orders", [], { partitions: 4 });
  await open("/");
  await see(page, "Healthy");
  await seeStat(page, "Partitions", "4");
  await send(client, "orders", numbered(1234, () => ({ value: "v" })));
  await page.locator(".key.line0 b").first().filter({ hasText: /[1-9]/ }).waitFor();
  await open("/topics");
  await see(page, "1,234");
});

const tokens = { ops: "ops-0123456789abcdef", clerk: "clerk-0123456789abcdef" };
const rules = {
  tokens: Object.entries(tokens).map(([name, token]) => ({ name, sha256: createHash("sha256").update(token).digest("hex") })),
  grants: [
    { to: ["token:ops"], allow: ["admin", "produce"], topics: ["*"] },
    { to: ["token:clerk"], allow: ["consume"], topics: ["orders"] },
  ],
};

scene("a token signs in, gets what it is granted, and is forgotten", { rules, token: tokens.ops, refusals: [401, 403] }, async ({ page, client, open }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  await open("/topics/orders");
  await type(page, "Token", "wrong-0123456789abcdef");
  await press(page.locator("form"), "Sign in");
  await page.getByRole("alert").waitFor();
  await type(page, "Token", tokens.clerk);
  await press(page.locator("form"), "Sign in");
  await see(page, "token:clerk");
  await see(page, "2 coffees");
  await page.reload();
  await see(page, "2 coffees");
  assert.ok(!page.url().includes(tokens.clerk));

  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByRole("alert").getByText("Not allowed").waitFor();

  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await page.evaluate(() => [sessionStorage.length, localStorage.length, document.cookie]), [0, 0, ""]);
});

scene("off loopback and with no TLS, a token is sent only if the user allows it", { rules, token: tokens.ops, refusals: [401] }, async ({ page, url, client }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  let tokensSent = 0;
  page.on("request", (request) => request.headers().authorization && tokensSent++);
  await page.goto(`${url.replace("127.0.0.1", REMOTE_NAME)}/#/topics/orders`);
  await type(page, "Token", `${tokens.clerk}\u200b`);
  await press(page.locator("form"), "Sign in");
  await page.getByRole("alert").getByText("would travel in the clear").waitFor();
  assert.equal(tokensSent, 0);

  await page.getByRole("checkbox").check();
  await press(page.locator("form"), "Sign in");
  await see(page, "2 coffees");
  await page.reload();
  await see(page, "2 coffees");
});

scene("a batch with an unknown flag is an error, and not shown", {}, async ({ page, client, open }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  await page.route("**/Fetch", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, body: withFlags(await response.body()) });
  });
  await open("/topics/orders");
  await page.getByRole("alert").getByText("needs a newer version").waitFor();
  assert.equal(await page.getByText("2 coffees").count(), 0);
});
