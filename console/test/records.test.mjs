import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { withFlags } from "../../clients/web/test/flags.js";
import { scene } from "./stage.mjs";
import { assertNoMarkup, fill, markup, numbered, press, see, send, type } from "./steps.mjs";

const offsets = (page) => page.locator("tbody td:first-child").allTextContents();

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
