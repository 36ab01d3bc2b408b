import assert from "node:assert/strict";
import { Reject } from "../../clients/web/dist/index.js";
import { scene } from "./stage.mjs";
import { assertNoMarkup, fill, markup, press, see, type } from "./steps.mjs";

const formOf = (page) => page.getByRole("dialog", { name: "Erase a key from orders" });
const questionOf = (page) => page.getByRole("dialog", { name: "Erase this key from orders?" });

async function preview(page, key, encoding = "Text") {
  await type(formOf(page), "Key", key);
  await formOf(page).getByLabel("Written as").selectOption(encoding);
  await press(formOf(page), "Preview");
}

async function confirm(page) {
  await type(questionOf(page), "Type orders to confirm", "orders");
  await press(questionOf(page), "Erase key");
}

const countKey = async (client, value) => (await client.admin.eraseKey({ name: "orders", keyForm: { case: "key", value }, dryRun: true })).records;

scene("a key is erased with its dead letters, after a preview, as text or as bytes", {}, async ({ page, client, open, until }) => {
  const key = markup("key");
  await fill(client, "orders", [{ key, value: "bad" }, { key: "budi", value: "kept" }, { key, value: "good" }, { key: Uint8Array.of(0, 255), value: "binary" }]);
  const consumer = await client.consumer({ group: "billing", topics: ["orders"] }, (record) => {
    if (record.text() === "bad") throw new Reject("it is bad");
  });
  await until(async () => (await client.admin.describeGroup({ name: "billing" })).summary.deadLetters === 1n);
  await consumer.close();

  await open("/topics/orders/settings");
  await press(page, "Erase a key…");
  await preview(page, key);
  await questionOf(page).getByText("This erases 2 records and 1 dead-lettered or redriven copy,").waitFor();
  await see(questionOf(page), key);
  await assertNoMarkup(page);
  await press(questionOf(page), "Erase key");
  await see(questionOf(page), "Type orders to confirm.");
  assert.equal(await countKey(client, key), 2n);
  await confirm(page);
  await see(page, "Erased 2 records and 1 dead-lettered or redriven copy from orders.");
  await formOf(page).waitFor({ state: "detached" });

  await press(page, "Erase a key…");
  await preview(page, "not base64!", "Base64");
  await formOf(page).getByText("The key is not base64").waitFor();
  for (const [text, encoding, says] of [["AP8=", "Text", "No record has this key."], ["00ff", "Hex", "This erases 1 record,"]]) {
    await preview(page, text, encoding);
    await questionOf(page).getByText(says).waitFor();
    await press(questionOf(page), "Cancel");
  }
  await preview(page, "AP8=", "Base64");
  await see(questionOf(page), "0x00ff");
  await confirm(page);
  await see(page, "Erased 1 record from orders.");

  await open("/topics/orders");
  await see(page, "1 record, newest first.");
  await see(page, "kept");
});

scene("an erasure leaves a topic that was created again alone", { refusals: [404] }, async ({ page, client, open }) => {
  await fill(client, "orders", [{ key: "ayu", value: "old" }]);
  await open("/topics/orders/settings");
  await press(page, "Erase a key…");
  await preview(page, "ayu");
  await questionOf(page).waitFor();
  await client.admin.deleteTopic({ name: "orders" });
  await fill(client, "orders", [{ key: "ayu", value: "new" }]);
  await confirm(page);
  await questionOf(page).getByText("was deleted and made again").waitFor();
  assert.equal(await countKey(client, "ayu"), 1n);
});

scene("an erasure names the broker that is down", { brokers: 3 }, async ({ page, client, open, brokers, until }) => {
  const describeCluster = () => client.admin.describeCluster({}).catch(() => undefined);
  await until(async () => (await describeCluster())?.settled);
  await fill(client, "orders", [{ key: "ayu", value: "v" }], { replicas: 3 });
  await brokers[2].kill();
  await until(async () => (await countKey(client, "ayu").catch(() => undefined)) === 1n);

  await open("/topics/orders/settings");
  await press(page, "Erase a key…");
  await preview(page, "ayu");
  await confirm(page);
  await page.getByRole("alert").getByText("Erased 1 record from orders. Broker 3 is down").waitFor();
  await formOf(page).waitFor({ state: "detached" });
});
