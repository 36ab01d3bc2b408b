import assert from "node:assert/strict";
import { Reject, wire } from "../../clients/web/dist/index.js";
import { PHONE, scene } from "./stage.mjs";
import { assertNoMarkup, markup, numbered, press, rulesOf, see, seeStat, send, signIn, tokenOf, type } from "./steps.mjs";

const PAGE = "/groups/workers/dead-letters";

/** Its error is its message, with no name before it. */
class PlainReject extends Reject {
  toString() {
    return this.message;
  }
}

/** A queue whose dead letters a test makes. Each record's value is the error with which it is rejected. */
async function queueOf({ client, until, signal }) {
  const { admin } = client;
  const group = "workers";
  const list = async () => (await admin.listDeadLetters({ group, keysOnly: true })).deadLetters;
  const queue = {
    async create() {
      await admin.createTopic({ name: "jobs", config: { partitions: 1 } });
      await admin.createGroup({ name: group, mode: wire.GroupMode.QUEUE, config: { keyOrder: false }, bindings: [{ topic: "jobs" }] });
    },
    async remove() {
      await admin.deleteGroup({ name: group });
      await admin.deleteTopic({ name: "jobs" });
    },
    lag: async () => (await admin.describeGroup({ name: group })).summary.lag,
    /** Sends records, and rejects them and any that were redriven. */
    async reject(records) {
      await send(client, "jobs", records);
      const consumer = await client.consumer({ group, topics: ["jobs"], concurrency: 1, signal }, (record) => {
        throw new PlainReject(record.text().trimEnd());
      });
      await until(async () => (await queue.lag()) === 0n);
      await consumer.close();
    },
    errors: async () => (await list()).map(({ error }) => error),
  };
  await queue.create();
  return queue;
}

const failing = (...errors) => errors.map((value) => ({ value }));
const rowOf = (page, text) => page.locator(".letter-list tbody tr").filter({ has: page.getByText(text, { exact: true }) });
const question = (page) => page.locator("dialog:has(.danger)");

/** Waits until the list shows just these errors, in this order. */
function seeRows(page, errors) {
  const shows = (wanted) => JSON.stringify([...document.querySelectorAll(".letter-list tbody .error")].map((cell) => cell.textContent)) === wanted;
  return page.waitForFunction(shows, JSON.stringify(errors));
}

scene("dead letters are counted by error, filtered, and paged both ways", {}, async (stage) => {
  const { page, open, until } = stage;
  const queue = await queueOf(stage);
  const jobs = numbered(120, (i) => `job ${i}`);
  await queue.reject(failing(...jobs));
  const border = Math.ceil(Date.now() / 1000) * 1000 + 1;
  await open(PAGE);

  await seeRows(page, jobs.slice(0, 50));
  await see(page, "These counts leave out 20 dead letters: there are too many different errors to list.");
  for (const [turn, from, to] of [["Next", 50, 100], ["Next", 100, 120], ["Previous", 50, 100], ["First", 0, 50], ["Last", 70, 120], ["Previous", 20, 70], ["Previous", 0, 50]]) {
    await press(page, turn);
    await seeRows(page, jobs.slice(from, to));
  }

  await until(() => Date.now() > border);
  const evil = markup("error");
  await queue.reject([{ key: "ayu", value: evil }, { key: new Uint8Array([0xff, 0]), value: evil }, { key: "ayu", value: `${evil} again` }]);
  await type(page, "Error contains", "job 11");
  await page.keyboard.press("Enter");
  await seeRows(page, ["job 11", ...jobs.slice(110)]);
  await see(page, "11 matching");
  await press(page, "Clear");

  const mostFrequent = page.locator(".letter-counts tbody tr").first();
  await mostFrequent.getByRole("cell", { name: "2", exact: true }).waitFor();
  await press(mostFrequent, evil);
  await seeRows(page, [evil, evil]);
  await assertNoMarkup(page);
  await press(page, "Key in hex");
  await type(page, "Key", "f");
  await press(page, "Filter");
  await page.getByText("The key is not hex").waitFor();
  await type(page, "Key", "ff00");
  await press(page, "Filter");
  await seeRows(page, [evil]);
  await page.reload();
  await rowOf(page, "0xff00").waitFor();
  await seeRows(page, [evil]);
  await press(page, "Clear");

  const local = new Date(border - new Date().getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace(/:00$/, "");
  await type(page, "Since", local);
  await press(page, "Filter");
  await seeRows(page, [evil, evil, `${evil} again`]);
  await type(page, "Since", "");
  await type(page, "Before", local);
  await type(page, "Key", "ayu");
  await press(page, "Filter");
  await see(page, "No dead letter matches");
});

scene("the list follows changes, and neither a key press nor a selection moves to another dead letter", { refusals: [404] }, async (stage) => {
  const { page, open, client } = stage;
  const queue = await queueOf(stage);
  await queue.reject(failing("a", "b", "c", "d"));
  let lists = 0;
  page.on("request", (request) => (lists += Number(request.url().endsWith("/ListDeadLetters"))));
  await open(PAGE);
  await seeRows(page, ["a", "b", "c", "d"]);
  const refreshed = () => page.waitForResponse((response) => response.url().endsWith("/DescribeGroup"));
  await refreshed();
  await refreshed();
  assert.equal(lists, 1, "an unchanged list is not read again");

  // The page's refreshes are held, so that it never sees the count change.
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/arus.v1.AdminService/*", (route) => released.then(() => route.continue()));
  await rowOf(page, "c").getByRole("checkbox").check();
  await rowOf(page, "a").getByRole("checkbox").check();
  await client.admin.redriveDeadLetters({ group: "workers", offsets: [0n, 1n] });
  await queue.reject([]);
  release();
  await seeRows(page, ["c", "d", "a", "b"]);
  assert.deepEqual(await page.locator(".letter-list tbody tr:has(:checked) .error").allTextContents(), ["c"]);

  await rowOf(page, "d").getByRole("button", { name: "Redrive…" }).focus();
  await page.keyboard.press("Enter");
  await page.keyboard.press("Enter");
  await question(page).waitFor({ state: "detached" });
  assert.deepEqual(await queue.errors(), ["c", "d", "a", "b"]);
  await page.keyboard.press("Enter");
  await see(question(page), "d");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await seeRows(page, ["c", "a", "b"]);
  await page.keyboard.press("Enter");
  assert.equal(await page.locator("dialog").count(), 0);
  assert.equal(await queue.lag(), 1n);

  await rowOf(page, "b").getByRole("checkbox").check();
  await press(page, "Discard selected…");
  await press(question(page), "Discard");
  await see(page, "Discarded 2 dead letters");
  assert.deepEqual(await queue.errors(), ["a"]);

  // The new group has a dead letter at the offset that is selected.
  await seeRows(page, ["a"]);
  await page.getByLabel("Select this page").check();
  await press(page, "Redrive selected…");
  await queue.remove();
  await queue.create();
  const others = numbered(5, (i) => `new ${i}`);
  await queue.reject(failing(...others));
  await press(question(page), "Redrive");
  await question(page).getByText("was deleted and made again").waitFor();
  await press(question(page), "Cancel");
  await seeRows(page, others);
  assert.equal(await page.locator(".letter-list :checked").count(), 0);

  await page.getByLabel("Select this page").check();
  await press(page, "Redrive selected…");
  await press(question(page), "Redrive");
  await see(page, "No dead letters");
  assert.equal(await queue.lag(), 5n);
});

scene("redriving or discarding all that match takes what was previewed, over a search of several calls", {}, async (stage) => {
  const { page, open, client } = stage;
  const queue = await queueOf(stage);
  const large = numbered(20, () => ({ value: "large".padEnd(900_000) })); // The broker reads 19 of these in one call.
  await queue.reject([...failing("timeout 1"), ...large, ...failing("timeout 2")]);
  await open(`${PAGE}?error=timeout`);
  await seeRows(page, ["timeout 1", "timeout 2"]);

  await press(page, "Discard all that match…");
  await see(page, "Discard 2 dead letters?");
  await queue.reject(failing("timeout 3"));
  await type(question(page), "Type workers to confirm", "workers");
  await press(question(page), "Discard");
  await see(page, "Discarded 2 dead letters");
  await seeRows(page, ["timeout 3"]);

  await press(page, "Clear");
  await press(page, "Redrive all…");
  await see(page, "Redrive 21 dead letters?");
  await queue.reject(failing("late"));
  await client.admin.purgeDeadLetters({ group: "workers", selection: { filter: { errorForm: { case: "errorEquals", value: "large" } } } });
  await press(question(page), "Redrive");
  await see(page, "Redrove 1 dead letter. Since the preview, something else had taken 20 of the 21.");
  await seeRows(page, ["late"]);
  assert.equal(await queue.lag(), 1n);
});

const rules = rulesOf({
  reader: [{ allow: ["consume"], groups: ["workers"], topics: ["jobs"] }],
  operator: [{ allow: ["admin"], groups: ["workers"] }],
});

scene("on a phone a reader sees keys and records, and an operator acts without seeing them", { ...PHONE, rules, token: tokenOf("ops"), refusals: [401, 403] }, async (stage) => {
  const { page, open } = stage;
  const queue = await queueOf(stage);
  await queue.reject([{ key: "pelanggan-7", value: "no stock", headers: [{ name: "origin", value: "till 4" }] }]);
  await open(PAGE);
  await signIn(page, tokenOf("reader"));
  await rowOf(page, "no stock").getByText("pelanggan-7").waitFor();
  assert.equal(await page.locator(".letter-list .table").evaluate((table) => table.scrollWidth - table.clientWidth), 0);
  await press(page, "View");
  await see(page.getByRole("dialog"), "till 4");
  await press(page, "Close");
  await page.getByRole("button", { name: "Discard all…" }).click({ force: true });
  await page.locator(".toast").getByText("admin").waitFor();
  assert.equal(await page.locator("dialog").count(), 0);

  await press(page, "Sign out");
  await signIn(page, tokenOf("operator"));
  await page.getByRole("heading", { name: "Groups" }).waitFor();
  await open(PAGE);
  await page.locator(".letter-list").getByText("Not allowed").waitFor();
  await seeStat(page, "Dead letters", "1");
  assert.equal(await page.getByText("no stock").count(), 0);
  await press(page, "Redrive all…");
  await press(question(page), "Redrive");
  await see(page, "Redrove 1 dead letter");
});

scene("a group's page shows a record that is failing and those that have died, and leads to the dead ones", {}, async (stage) => {
  const { page, open, client, signal } = stage;
  const queue = await queueOf(stage);
  await queue.reject(failing("dead"));
  await client.admin.updateGroup({ name: "workers", config: { keyOrder: true, backoff: { seconds: 3600n } } });
  await send(client, "jobs", numbered(2, () => ({ key: "stuck", value: "stuck" })));
  const consumer = await client.consumer({ group: "workers", topics: ["jobs"], signal }, () => {
    throw new Error(markup("blocker"));
  });

  await open("/groups/workers");
  await seeStat(page, "Blocked", "1");
  await seeStat(page, "Dead letters", "1");
  await page.getByText(markup("blocker")).waitFor();
  await assertNoMarkup(page);
  await page.getByRole("link", { name: "Dead letters" }).click();
  await seeRows(page, ["dead"]);
  await consumer.close();
});

scene("a dead letter links to its source record, and not to another topic's of that name", {}, async (stage) => {
  const { page, open, client } = stage;
  const queue = await queueOf(stage);
  await queue.reject(failing("first job"));
  await open(PAGE);
  await press(rowOf(page, "first job"), "View");
  await page.getByRole("dialog").getByRole("link", { name: "jobs 0:0" }).click();
  await page.getByRole("heading", { name: "0:0" }).waitFor();
  await see(page.locator(".open-record"), "first job");

  await client.admin.deleteTopic({ name: "jobs" });
  await client.admin.createTopic({ name: "jobs" });
  await send(client, "jobs", [{ value: "another job" }]);
  await open(PAGE);
  await press(rowOf(page, "first job"), "View");
  await page.getByRole("dialog").getByText("is no longer kept").waitFor();
  assert.equal(await page.getByRole("link", { name: "jobs 0:0" }).count(), 0);
});
