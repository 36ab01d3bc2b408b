import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { wire } from "../../clients/web/dist/index.js";
import { partitionOf } from "../../clients/web/dist/partitioner.js";
import { withFlags } from "../../clients/web/test/flags.js";
import { PHONE, scene } from "./stage.mjs";
import { assertNoMarkup, fill, markup, numbered, press, rulesOf, see, send, signIn, tokenOf, type } from "./steps.mjs";

const offsets = (page) => page.locator("tbody td:first-child").allTextContents();
const values = (page) => page.locator("tbody td.fill").allTextContents();
const call = (url, method, request) =>
  fetch(`${url}/arus.v1.BrokerService/${method}`, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) });

/** Stores records in a partition of the test's choice, later than all that was stored before. Returns them as a list names them. */
async function put(url, topic, partition, records) {
  const response = await call(url, "Publish", { topic, partition, records });
  assert.equal(response.status, 200);
  const first = Number((await response.json()).outcomes[0].stored.baseOffset);
  for (const now = Date.now(); Date.now() === now; ) await new Promise(setImmediate);
  return records.map((_, i) => `${partition}:${first + i}`);
}

/** Waits until the list has asked about its topic a few more times, and so has had the chance to change. */
async function letListRefresh(page, times) {
  for (let i = 0; i < times; i++) await page.waitForResponse("**/DescribeTopic");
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
  await type(dialog, "Header value", markup("header"));
  await press(dialog, "Publish");
  await see(dialog, "Header 1 has a value and no name.");
  await type(dialog, "Header name", markup("name"));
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
  await type(page, "Header name", "tens");
  await type(page, "Header value", "12");
  await page.getByRole("combobox").selectOption("offset");
  await type(page, "Offset", "127");
  await press(page, "Search");
  await see(page, "v127");
  assert.deepEqual(await offsets(page), ["0:127", "0:128", "0:129"]);

  await page.mouse.move(0, 0);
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
  const texts = [JSON.stringify(numbered(400_000, (i) => i)), "[".repeat(20_000) + "]".repeat(20_000)];
  await fill(client, "big", texts.map((value) => ({ value })), { maxRecordBytes: 4 << 20 });
  for (const [offset, value] of texts.entries()) {
    await open(`/topics/big/0/${offset}`);
    await see(page, `0:${offset}`);
    await see(page, "Only the start is shown. Download has all of it.");
    assert.ok((await page.locator("pre").textContent()).length < 300_000);
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
    assert.ok(readFileSync(await download.path(), "utf8") === value);
  }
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

scene("a list of 48 partitions has no holes, newest first, oldest first and live", {}, async ({ page, client, url, open, until }) => {
  await fill(client, "wide", [], { partitions: 48 });
  const stored = [];
  const round = async (records) => {
    for (let i = 0; i < 48; i++) stored.push(...(await put(url, "wide", (i * 7) % 48, numbered(records, () => ({ value: "v" })))));
  };
  await round(1);
  await open("/topics/wide?from=earliest");
  await see(page, "48 records, oldest first.");
  assert.deepEqual(await offsets(page), stored);
  await open("/topics/wide");
  await see(page, "48 records, newest first.");
  assert.deepEqual(await offsets(page), stored.toReversed());

  await round(3);
  await until(async () => isDeepStrictEqual(await offsets(page), stored.toReversed().slice(0, 100)));
  await press(page, "Load older");
  await see(page, "192 records, newest first.");
  assert.deepEqual(await offsets(page), stored.toReversed());
});

scene("a list of large records is shorter, and has no holes", {}, async ({ page, client, url, open }) => {
  await fill(client, "large", [], { partitions: 2 });
  const stored = [];
  const value = "x".repeat(400_000);
  for (const partition of [0, 1]) {
    for (let i = 0; i < 6; i++) stored.push(...(await put(url, "large", partition, numbered(4, () => ({ value })))));
  }
  for (const [from, order, more, all] of [["latest", "newest", "Load older", stored.toReversed()], ["earliest", "oldest", "Load newer", stored]]) {
    await open(`/topics/large?from=${from}`);
    await page.getByText(`42 records, ${order} first.`).waitFor();
    assert.deepEqual(await offsets(page), all.slice(0, 42));
    await press(page, more);
    await see(page, `48 records, ${order} first.`);
    assert.deepEqual(await offsets(page), all);
  }
});

scene("paging past 500 rows takes rows off the top, and Reload keeps the place", {}, async ({ page, client, open }) => {
  await fill(client, "log", numbered(650, (i) => ({ value: `v${i}` })));
  await open("/topics/log");
  for (let last = 550; last > 50; last -= 100) {
    await see(page, `v${last}`);
    await press(page, "Load older");
  }
  for (const step of [() => undefined, () => page.reload()]) {
    await step();
    await page.getByText("500 records, newest first. Newer ones were taken off the top").waitFor();
    assert.deepEqual(await offsets(page), numbered(500, (i) => `0:${549 - i}`));
  }
  await press(page, "Live");
  await see(page, "v649");
  assert.deepEqual(await offsets(page), numbered(100, (i) => `0:${649 - i}`));
});

scene("a search goes through 200,000 records by itself, shows its progress, and can be stopped", {}, async ({ page, client, open, run }) => {
  await fill(client, "big", [], { partitions: 8 });
  run(["produce", "big", "--key-separator", ":"], { input: numbered(200_000, (i) => `k${i}:v${i}\n`).join("") });
  for (const [from, order, i] of [["latest", "newest", 17], ["earliest", "oldest", 199_983]]) {
    await open(`/topics/big?from=${from}&key=k${i}`);
    await see(page, `1 record, ${order} first.`);
    assert.deepEqual(await values(page), [`v${i}`]);
  }
  await open("/topics/big?key=absent");
  await see(page, "No record matches");

  // The first eight calls are answered, and the others wait.
  let calls = 0;
  await page.route("**/Fetch", (route) => (++calls <= 8 ? route.continue() : undefined));
  await open("/topics/big?key=k17");
  await see(page, "Searched 8,000 of 200,000 offsets…");
  await press(page, "Stop");
  await see(page, "Stopped, with 192,000 offsets still to search.");
  await see(page, "Nothing found so far");
  await letListRefresh(page, 1);
  assert.equal(calls, 8 + 3);
  await page.unroute("**/Fetch");
  await press(page, "Continue");
  await see(page, "1 record, newest first.");
  assert.deepEqual(await values(page), ["v17"]);
});

scene("a search names the partitions that are offline, and finds their records when they return", { brokers: 3, refusals: [503] }, async ({ page, client, brokers, url, open, until }) => {
  await fill(client, "orders", [], { partitions: 3, replicas: 1 });
  const statuses = async () => (await client.admin.describeTopic({ name: "orders" })).partitions;
  const lost = (await statuses()).find(({ replicas }) => replicas[0] === 3n).partition;
  const stored = [];
  for (const partition of [(lost + 1) % 3, lost, (lost + 2) % 3]) stored.push(...(await put(url, "orders", partition, [{ key: `in ${partition}`, value: "order" }])));
  await brokers[2].kill();
  await until(async () => (await statuses().catch(() => []))[lost]?.error);

  const paused = await page.context().browser().newPage();
  await paused.goto(`${url}/#/topics/orders?live=off`);
  await see(paused, "2 records, newest first. 1 partition could not be searched.");
  await open(`/topics/orders?from=earliest&key=in ${lost}`);
  await page.getByRole("alert").getByText(`Partition ${lost} could not be searched`).waitFor();
  await see(page, "Nothing found so far");
  assert.equal(await page.getByText("No record matches").count(), 0);

  // A publish that waits for the partition is cancelled, and so must not be stored when it returns.
  const key = numbered(100, String).find((text) => partitionOf(wire.Partitioner.MURMUR2, Buffer.from(text), 3) === lost);
  await press(page, "Publish");
  await type(page.getByRole("dialog"), "Key", key);
  await Promise.all([page.waitForRequest("**/Publish"), press(page.getByRole("dialog"), "Publish")]);
  await press(page, "Cancel");
  await page.getByText(/may yet be stored|The record was not stored/).waitFor();

  await brokers[2].start();
  await see(page, "1 record, oldest first.");
  assert.deepEqual(await offsets(page), [`${lost}:0`]);
  assert.equal(await page.getByText("could not be searched").count(), 0);
  await press(paused, "Add its records");
  await see(paused, "3 records, newest first.");
  assert.deepEqual(await offsets(paused), stored.toReversed());
  assert.equal((await statuses())[lost].endOffset, 1n);
  await paused.close();
});

scene("a topic that is deleted and made again loses its old rows, and their links open no other record", { refusals: [404] }, async ({ page, client, open }) => {
  await fill(client, "orders", [{ value: "old order" }]);
  await open("/topics/orders?live=off");
  const oldLink = await page.getByRole("link", { name: "0:0" }).getAttribute("href");
  await page.getByRole("cell", { name: "old order" }).click();
  const dialog = page.getByRole("dialog");
  await see(dialog, "old order");

  await client.admin.deleteTopic({ name: "orders" });
  await fill(client, "orders", [{ value: "new order" }]);
  const gone = "This record is gone: it was in a topic named orders that has been deleted.";
  await see(dialog, gone);
  await see(page, "new order");
  assert.equal(await page.getByText("old order").count(), 0);

  await open(oldLink.slice(1));
  await see(page.getByRole("main"), gone);
  assert.equal(await page.getByText("new order").count(), 0);
  await page.getByRole("link", { name: "Browse from here" }).click();
  await see(page, "orders was deleted and made again. This list is of the new topic.");

  // Release 1's links have no id.
  await open("/topics/orders/0/0");
  await page.locator("pre").getByText("new order").waitFor();
  await open("/topics/orders");
  await page.getByRole("cell", { name: "new order" }).waitFor();
  await client.admin.deleteTopic({ name: "orders" });
  await page.getByText("new order").waitFor({ state: "detached" });
});

scene("a cancelled publish is not sent again, and says whether it may yet be stored", {}, async ({ page, client, open }) => {
  await fill(client, "orders", []);
  await open("/topics/orders");
  const dialog = page.getByRole("dialog");
  const cancelDuring = async (method) => {
    await press(page, "Publish");
    await type(dialog, "Value", `cancelled during ${method}`);
    await page.route(`**/${method}`, () => undefined);
    const isOwn = (request) => request.url().endsWith(method) && request.postDataBuffer().includes("orders");
    await Promise.all([page.waitForRequest(isOwn), press(dialog, "Publish")]);
    await Promise.all([page.waitForEvent("requestfailed", isOwn), press(dialog, "Cancel")]);
    await page.unroute(`**/${method}`);
  };
  await cancelDuring("Metadata");
  await see(page, "Cancelled. The record was not stored.");
  await cancelDuring("Publish");
  await page.getByRole("alert").getByText("may yet be stored").waitFor();
  await letListRefresh(page, 2);
  assert.equal((await client.admin.describeTopic({ name: "orders" })).partitions[0].endOffset, 0n);
});

scene("a null header value is shown apart from an empty one", {}, async ({ page, client, open }) => {
  await fill(client, "t", [{ value: "v", headers: [{ name: "a", value: null }, { name: "b", value: "" }] }]);
  await open("/topics/t/0/0");
  await see(page, "Headers");
  assert.deepEqual(await page.locator("h3 + dl > *").allTextContents(), ["a", "null", "b", "empty"]);
});

scene("headers and binary keys are published, shown and searched in the same form", {}, async ({ page, client, url, open }) => {
  await fill(client, "links", [{ key: "0x00ff", value: "text key", headers: [{ name: "url=http", value: "//x" }, { name: "note", value: "" }] }]);
  await open("/topics/links");
  await press(page, "Publish");
  const dialog = page.getByRole("dialog");
  await type(dialog, "Key", "00f");
  await press(dialog, "Key in hex");
  await type(dialog, "Value", "binary key");
  await type(dialog, "Header name", "url");
  await type(dialog, "Header value", "http://x");
  await press(dialog, "Add a header");
  for (const [text, key] of [["trace", "Tab"], ["80 01", "Tab"], ["", "Space"]]) {
    await page.keyboard.type(text);
    await page.keyboard.press(key);
  }
  await press(dialog, "Publish");
  await dialog.getByText("The key is not hex").waitFor();
  await type(dialog, "Key", "00ff");
  await press(dialog, "Publish");
  await see(page, "binary key");
  const [record] = (await (await call(url, "Fetch", { topic: "links", start: { offset: 1 }, text: true })).json()).records;
  assert.deepEqual([record.keyBase64, record.headers], ["AP8=", [{ name: "url", value: "http://x" }, { name: "trace", valueBase64: "gAE=" }]]);

  assert.deepEqual(await page.locator("tbody .binary").allTextContents(), ["0x00ff"]);
  await page.getByRole("cell", { name: "binary key" }).click();
  await see(dialog, "0x8001");
  assert.deepEqual(await dialog.locator(".binary").allTextContents(), ["0x00ff", "0x8001"]);
  await press(dialog, "Close");

  const find = async (fields, hex) => {
    await open("/topics/links?from=earliest");
    await see(page, "2 records, oldest first.");
    for (const [label, text] of Object.entries(fields)) await type(page, label, text);
    if (hex) await press(page, `${hex} in hex`);
    await press(page, "Search");
    await see(page, "1 record, oldest first.");
    await page.reload();
    await see(page, "1 record, oldest first.");
    return values(page);
  };
  assert.deepEqual(await find({ Key: "0x00ff" }), ["text key"]);
  assert.deepEqual(await find({ Key: "0x00ff" }, "Key"), ["binary key"]);
  assert.deepEqual(await find({ "Header name": "url", "Header value": "http://x" }), ["binary key"]);
  assert.deepEqual(await find({ "Header name": "url=http" }), ["text key"]);
  assert.deepEqual(await find({ "Header name": "trace", "Header value": "8001" }, "Header value"), ["binary key"]);

  // Release 1's links join a header's name and value.
  for (const [header, value] of [["note=", "text key"], ["url=http://x", "binary key"], ["note", "text key"]]) {
    await open(`/topics/links?header=${encodeURIComponent(header)}`);
    await see(page, value);
    assert.deepEqual(await values(page), [value]);
  }
});

scene("a Protobuf value is shown as its numbered fields, within bounds", {}, async ({ page, client, open }) => {
  const message = Buffer.from("089601 1203617975 1a0b08ffffffffffffffffff01 250000c03f 29000000000000f83f 3202ff00".replaceAll(" ", ""), "hex");
  let deep = Buffer.of(8, 1);
  for (let i = 0; i < 40; i++) deep = Buffer.of(10, deep.length, ...deep);
  const long = Buffer.alloc(600_000, Buffer.of(8, 1));
  await fill(client, "events", [message, deep, long, message.subarray(0, 6)].map((value) => ({ value })));
  const lines = async (offset, view) => {
    await open(`/topics/events/0/${offset}`);
    await see(page, `events 0:${offset}`);
    return (await page.locator(`pre.${view}`).textContent()).trimEnd().split("\n");
  };
  assert.deepEqual(await lines(0, "protobuf"), [
    "1: 150",
    '2: "ayu"',
    "3 {",
    "  1: 18446744073709551615 (signed -1)",
    "}",
    "4: 1069547520 (float 1.5)",
    "5: 4609434218613702656 (double 1.5)",
    "6: 0xff00",
  ]);
  assert.equal((await lines(1, "protobuf")).length, 16 + 1 + 16);
  assert.equal((await lines(2, "protobuf")).length, 2000);
  await see(page, "Only the start is shown. Download has all of it.");
  assert.match((await lines(3, "hex"))[0], /^0000 {2}08 96 01 12 03 61 /);
  assert.equal(await page.getByRole("button", { name: "Protobuf" }).count(), 0);
});

scene("a tail holds still under the pointer and the focus, and a paused one stays as it is after Back", {}, async ({ page, client, open }) => {
  await fill(client, "log", numbered(60, (i) => ({ value: `v${i}` })));
  await open("/topics/log");
  const holds = [
    [() => page.getByRole("cell", { name: "v59" }).hover(), () => page.mouse.move(0, 0)],
    [() => page.getByRole("button", { name: "Live" }).press("Tab"), () => page.keyboard.press("Shift+Tab")],
  ];
  for (const [i, [hold, release]] of holds.entries()) {
    await hold();
    await see(page, "The rows stay still while you are on one.");
    const before = await page.getByRole("cell", { name: "v59" }).boundingBox();
    await send(client, "log", [{ value: `fresh${i}` }]);
    await see(page, "1 newer record not listed. The rows stay still while you are on one.");
    await letListRefresh(page, 1);
    assert.deepEqual(await page.getByRole("cell", { name: "v59" }).boundingBox(), before);
    await release();
    await see(page, `fresh${i}`);
  }

  await page.keyboard.press("Enter");
  await see(page, "Paused.");
  const paused = await offsets(page);
  await send(client, "log", numbered(150, () => ({ value: "later" })));
  await see(page, "Paused. 150 newer records not listed.");
  await page.getByRole("link", { name: "0:5", exact: true }).press("Enter");
  await page.locator("pre").getByText("v5").waitFor();
  await page.goBack();
  await see(page, "Paused. 150 newer records not listed.");
  assert.deepEqual(await offsets(page), paused);
  assert.deepEqual(await page.evaluate(() => [document.activeElement.textContent, scrollY > 0]), ["0:5", true]);

  await page.getByLabel("Key", { exact: true }).press("Enter");
  await see(page, "later");
  await see(page, "Paused.");
  assert.equal(await page.locator("input:focus").count(), 1);
  await press(page, "Live");
  await page.mouse.move(0, 0);
  await send(client, "log", [{ value: "live again" }]);
  await see(page, "live again");
});

scene("on a phone records can be listed and opened, and that is not counted as traffic", PHONE, async ({ page, client, open }) => {
  await fill(client, "orders", [{ key: "a key that is much too long for a phone's list", value: "2 coffees ".repeat(30) }]);
  await open("/topics/orders");
  await page.getByRole("cell", { name: "2 coffees" }).click();
  await see(page.getByRole("dialog"), "a key that is much too long for a phone's list");
  const overflowing = await page.locator("html, dialog, .records .table").evaluateAll((all) => all.filter((e) => e.scrollWidth > e.clientWidth).length);
  assert.equal(overflowing, 0);
  const [{ traffic }] = (await client.admin.describeCluster({})).brokers;
  assert.deepEqual([traffic.recordsIn, traffic.recordsOut, traffic.bytesOut], [1n, 0n, 0n]);
});

const clerkMay = (allow, more) => rulesOf({ clerk: [{ allow: [allow], topics: ["orders"], ...more }] });

scene("records leave a paused list and a drawer when their grant is narrowed or withdrawn", { rules: clerkMay("consume", { key: "ayu" }), token: tokenOf("ops"), refusals: [401, 403] }, async ({ page, client, open, setRules }) => {
  await fill(client, "orders", ["ayu", "budi"].map((key) => ({ key, value: `order of ${key}` })));
  await open("/topics/orders?live=off");
  await signIn(page, tokenOf("clerk"));
  await page.getByRole("cell", { name: "order of ayu" }).click();
  await see(page.getByRole("dialog"), "order of ayu");
  setRules(clerkMay("consume", { key: "budi" }));
  await page.getByRole("cell", { name: "order of budi" }).click();
  await see(page.getByRole("dialog"), "order of budi");
  assert.equal(await page.getByText("order of ayu").count(), 0);

  setRules(clerkMay("produce"));
  await page.getByRole("alert").getByText("Not allowed").waitFor();
  assert.equal(await page.getByText("order of").count(), 0);
});

scene("a bad route pattern is an error of the search, and not an outage", { refusals: [400] }, async ({ page, client, open }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  await open("/topics/orders?route=eu*");
  await page.getByRole("alert").getByText("eu*").waitFor();
  assert.equal(await page.getByText("could not be searched").count(), 0);
});
