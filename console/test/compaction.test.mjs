import assert from "node:assert/strict";
import { scene } from "./stage.mjs";
import { fill, numbered, press, see, seeStat, send, type } from "./steps.mjs";

const configOf = async (client, name) => (await client.admin.describeTopic({ name })).topic.config;
const cleanupOf = ({ compact, tombstoneRetention, retention, retentionBytes }) => [compact, tombstoneRetention?.seconds, retention.rule.case, retentionBytes];
const offsets = (page) => page.locator("tbody td:first-child").allTextContents();

scene("a compacted topic is created, refuses a record with no key, and is compacted on request", { refusals: [400] }, async ({ page, client, open }) => {
  await open("/topics");
  await press(page, "New topic");
  const dialog = page.getByRole("dialog");
  await type(dialog, "Name", "prices");
  await dialog.getByLabel("Compact").check();
  await type(dialog, "Tombstone retention", "2 h");
  await press(dialog, "Create");
  await see(page, "Keeps the last record of each key, and tombstones for 2 h. Uncompacted: 0% (0 B).");
  assert.deepEqual(cleanupOf(await configOf(client, "prices")), [true, 7200n, "forever", 0n]);

  await press(page, "Publish");
  await press(dialog, "Publish");
  await dialog.getByText("has no key").waitFor();
  await press(dialog, "Cancel");

  await send(client, "prices", [...numbered(50, (i) => ({ key: "tea", value: `${i}` })), { key: "milk" }, { key: "water", value: "" }]);
  await page.getByText("Uncompacted: 100%").waitFor();
  await press(page, "Compact now");
  await press(dialog, "Compact");
  await page.getByText(/^Compacted prices from .* to .*\.$/).waitFor();
  await page.getByText("Uncompacted: 0%").waitFor();
  await seeStat(page, "Records", "≤ 52");

  await page.reload();
  await see(page, "3 records, newest first.");
  assert.deepEqual(await page.locator("tbody td.fill").allTextContents(), ["empty", "Tombstone", "49"]);
  await page.getByRole("cell", { name: "milk" }).click();
  await see(dialog, "Tombstone");
  await open("/topics/prices/0/7");
  await page.getByText("compaction or an erasure may have removed its record.").waitFor();

  await open("/topics");
  await page.getByRole("row").filter({ hasText: "Compacted" }).getByText("≤ 52").waitFor();
  await open("/topics/prices/settings");
  await press(page, "Delete topic");
  await dialog.getByText("This deletes up to 52 records").waitFor();
  await press(dialog, "Cancel");
  await press(page, "Trim…");
  await dialog.getByLabel("Delete before").selectOption("latest");
  await press(dialog, "Preview");
  await dialog.getByText("This deletes up to 52 records").waitFor();
});

scene("turning compaction on previews what goes, and gives the retention that the form shows", {}, async ({ page, client, open }) => {
  const records = [...numbered(10, (i) => ({ key: `k${i % 3}`, value: "v" })), { key: "gone" }, { value: "no key" }];
  await fill(client, "prices", records, { retentionBytes: 1n << 30n });
  await open("/topics/prices/settings");
  await press(page, "Change settings");
  const form = page.getByRole("dialog", { name: "Settings of prices" });
  const question = page.getByRole("dialog", { name: "Change prices?" });
  const limits = () => Promise.all(["Keep records", "Size limit"].map((label) => form.getByLabel(label).inputValue()));
  await form.getByLabel("Compact").check();
  assert.deepEqual(await limits(), ["forever", ""]);
  await form.getByLabel("Compact").uncheck();
  assert.deepEqual(await limits(), ["age", "1 GiB"]);

  await form.getByLabel("Compact").check();
  await press(form, "Save");
  const said = ["remove 7 of the topic's 12 records", "1 record with no value", "1 such record", "Retention goes from 7 d to forever", "limit of 1 GiB is removed"];
  for (const text of said) await question.getByText(text).waitFor();
  await press(question, "Cancel");
  assert.deepEqual(cleanupOf(await configOf(client, "prices")), [undefined, undefined, "age", 1n << 30n]);

  // The retention is now as the form first showed it, and must be sent all the same.
  await form.getByLabel("Keep records").selectOption("age");
  await press(form, "Save");
  await question.getByText("Retention stays 7 d").waitFor();
  await press(question, "Change topic");
  await form.waitFor({ state: "detached" });
  assert.deepEqual(cleanupOf(await configOf(client, "prices")), [true, 86_400n, "age", 0n]);

  await press(page, "Change settings");
  const { partitions } = await configOf(client, "prices");
  await type(form, "Partitions", `${partitions + 1}`);
  await press(form, "Save");
  await form.getByText("compacted topic cannot gain partitions").waitFor();
  await type(form, "Partitions", `${partitions}`);
  await type(form, "Tombstone retention", "1 min");
  await press(form, "Save");
  await question.getByText("Tombstones will be removed after 1 min").waitFor();
  await press(question, "Change topic");
  await form.waitFor({ state: "detached" });
  await press(page, "Change settings");
  await form.getByLabel("Compact").uncheck();
  await press(form, "Save");
  await form.waitFor({ state: "detached" });
  assert.deepEqual(cleanupOf(await configOf(client, "prices")), [false, 60n, "age", 0n]);
});

scene("turning compaction on tells of keys that lie in several partitions", {}, async ({ page, client, open, run }) => {
  await fill(client, "grown", [], { partitions: 2 });
  for (const partition of ["0", "1"]) run(["produce", "grown", "--key", "tea", "--partition", partition], { input: "1" });
  await open("/topics/grown/settings");
  await press(page, "Change settings");
  await page.getByRole("dialog").getByLabel("Compact").check();
  await press(page.getByRole("dialog"), "Save");
  await page.getByText("1 key with records in more than one partition").waitFor();
});

scene("paging, jumping, searching and the tail cross wide holes, in few calls", {}, async ({ page, client, open, run }) => {
  const HOLE = 100_000;
  const produce = (lines) => run(["produce", "log", "--key-separator", ":"], { input: lines.join("\n") });
  const kept = (prefix) => numbered(150, (i) => `${prefix}${i}:${prefix}-value-${i}`);
  // The topic has 150 records, a hole, 150 more, and a hole up to its end.
  await fill(client, "log", [], { partitions: 1 });
  produce(kept("old"));
  const beforeHole = new Date();
  produce([...numbered(HOLE, () => "gone:v"), ...kept("new")]);
  const beforeTrailingHole = new Date();
  produce(numbered(HOLE, () => "gone:v"));
  await client.admin.eraseKey({ name: "log", keyForm: { case: "key", value: "gone" } });
  const all = [...numbered(150, (i) => `0:${i}`), ...numbered(150, (i) => `0:${150 + HOLE + i}`)];

  let fetches = 0;
  page.on("request", (request) => (fetches += Number(request.url().endsWith("/Fetch"))));
  for (const [from, order, more, expected] of [["earliest", "oldest", "Load newer", all], ["latest", "newest", "Load older", all.toReversed()]]) {
    fetches = 0;
    await open(`/topics/log?from=${from}`);
    for (const shown of [100, 200]) {
      await page.getByText(`${shown} records, ${order} first.`).waitFor();
      await press(page, more);
    }
    await page.getByText(`300 records, ${order} first.`).waitFor();
    assert.deepEqual(await offsets(page), expected);
    assert.ok(fetches < 40, `${fetches} calls from ${from}`);
  }

  for (const from of ["5000", beforeHole.toISOString()]) {
    await open("/topics/log?key=gone");
    await see(page, "No record matches");
    await open(`/topics/log?from=${from}`);
    await page.getByText("100 records, oldest first.").waitFor();
    assert.deepEqual(await offsets(page), all.slice(150, 250));
  }
  for (const from of [String(2 * HOLE), beforeTrailingHole.toISOString()]) {
    await open("/topics/log?key=old3");
    await see(page, "old-value-3");
    await open(`/topics/log?from=${from}`);
    await see(page, "No records here");
  }

  await page.mouse.move(0, 0);
  await open("/topics/log");
  await see(page, "new-value-149");
  await send(client, "log", [{ key: "k", value: "fresh" }]);
  await see(page, "fresh");
  assert.deepEqual(await offsets(page), [`0:${300 + 2 * HOLE}`, ...all.toReversed().slice(0, 99)]);
});

scene("partitions with holes are merged with each record once, and a paused list counts newer records as a bound", {}, async ({ page, client, open }) => {
  await fill(client, "wide", numbered(3000, (i) => ({ key: i % 20 === 0 ? `once${i}` : `often${i % 7}`, value: "v" })), { partitions: 4, compact: true });
  await client.admin.compactTopic({ name: "wide" });
  await client.admin.eraseKey({ name: "wide", keyForm: { case: "key", value: "often3" } });
  const lists = [];
  for (const [from, order, more] of [["earliest", "oldest", "Load newer"], ["latest", "newest", "Load older"]]) {
    await open(`/topics/wide?from=${from}`);
    await page.getByText(`100 records, ${order} first.`).waitFor();
    await press(page, more);
    await see(page, `156 records, ${order} first.`);
    lists.push(await offsets(page));
  }
  assert.equal(new Set(lists[0]).size, 156);
  assert.deepEqual(lists[1].reverse(), lists[0]);

  await send(client, "wide", numbered(5, () => ({ key: "k", value: "v" })));
  await see(page, "Paused. Up to 5 newer records not listed.");
});
