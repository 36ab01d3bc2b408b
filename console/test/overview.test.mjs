import assert from "node:assert/strict";
import { scene } from "./stage.mjs";
import { fill, numbered, press, see, seeStat, send, type } from "./steps.mjs";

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

scene("a page whose broker freezes is marked out of date, and links to the other brokers", { brokers: 3, refusals: [503] }, async ({ page, brokers, open }) => {
  await open("/");
  await see(page, "Healthy");
  await seeStat(page, "Brokers ready", "3 of 3");

  brokers[0].freeze();
  await page.getByRole("alert").getByText("Broker 1 has not answered since").waitFor();
  await see(page, "Out of date");
  assert.equal(await page.getByText("Healthy").isVisible(), false);
  const links = await page.getByRole("alert").getByRole("link").evaluateAll((all) => all.map((link) => link.href));
  assert.deepEqual(links, [`${brokers[1].url}/#/`, `${brokers[2].url}/#/`]);

  await page.getByRole("link", { name: "Open broker 2" }).click();
  await seeStat(page, "Brokers ready", "2 of 3");
  await page.getByText("unknown for 1 broker").waitFor();
  brokers[0].unfreeze();
  await see(page, "Healthy");
});

scene("a lost broker is reported in plain words, and the page recovers", { outages: true }, async ({ page, brokers: [broker], open }) => {
  await open("/topics");
  await press(page, "New topic");
  const dialog = page.getByRole("dialog");
  await type(dialog, "Name", "orders");
  await broker.kill();
  await press(dialog, "Create");
  await dialog.getByRole("alert").getByText("The broker did not answer. If you asked for a change, it may have been made").waitFor();
  await see(page, "Out of date");
  assert.doesNotMatch(await page.locator("body").textContent(), /fetch|TypeError|unavailable/i);

  await broker.start();
  await page.getByText("Out of date", { exact: true }).waitFor({ state: "hidden" });
  await press(dialog, "Create");
  await page.getByRole("heading", { name: "orders" }).waitFor();
});

scene("a rate is not an average over the time that the page was away", {}, async ({ page, client, open }) => {
  await fill(client, "orders", []);
  await page.clock.install();
  await open("/");
  const rate = page.locator(".key.line0 b").first();
  await rate.getByText("0", { exact: true }).waitFor();

  await open("/groups");
  await see(page, "No groups yet");
  await send(client, "orders", numbered(6000, () => ({ value: "v" })));
  await page.clock.fastForward(60_000);
  await open("/");
  await rate.getByText("0", { exact: true }).waitFor();
  const samples = await page.locator(".chart").first().locator(".probe text").allTextContents();
  assert.ok(samples.length > 1);
  for (const sample of samples) assert.match(sample, /In 0 /);

  await page.getByRole("group", { name: "Records per second" }).press("ArrowLeft");
  assert.match(await page.locator(".probe:focus").textContent(), /In 0 /);
});
