import assert from "node:assert/strict";
import { wire } from "../../clients/web/dist/index.js";
import { scene } from "./stage.mjs";
import { fill, numbered, press, rulesOf, see, seeStat, send, signIn, tokenOf, type } from "./steps.mjs";
import { openProducer } from "./producers.mjs";

const values = (page) => page.locator("tbody td.fill").allTextContents();
const rowOf = (page, text) => page.getByRole("row").filter({ hasText: text });

scene("a transaction that holds a topic back is shown once it is old by the broker's clock, and is aborted", {}, async ({ page, url, client, open }) => {
  await client.admin.createTopic({ name: "orders", config: { partitions: 2 } });
  await client.admin.createGroup({ name: "billing", mode: wire.GroupMode.STREAM, bindings: [{ topic: "orders" }] });
  const checkout = await openProducer(url, "checkout");
  const began = new Date();
  await checkout.send("orders", 1, "a", "b", "c");

  // The browser's clock is an hour ahead, and the broker's seems to stand still.
  await page.clock.setFixedTime(began.getTime() + 3_600_000);
  await page.route("**/Metadata", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, headers: { ...response.headers(), date: began.toUTCString() } });
  });
  await open("/topics/orders/partitions");
  await seeStat(page, "Records", "3");
  assert.equal(await page.getByText("checkout").count(), 0);
  await page.unrouteAll({ behavior: "wait" });
  const notice = page.getByText(/^Producer checkout has held back 3 offsets in partition 1 of orders for \d+ s\.$/);
  await notice.waitFor();
  await page.getByRole("cell", { name: /^checkout 3 offsets from 0, for \d+ s$/ }).waitFor();

  await open("/groups/billing");
  await seeStat(page, "Lag", "0");
  await notice.getByRole("link").click();
  await rowOf(page, "checkout").getByText("orders partition 1").waitFor();
  await press(page, "Abort…");
  await press(page.getByRole("dialog"), "Abort transaction");
  await see(page, "Aborted the transaction of checkout");
  await see(page, "No producer of such a name has a transaction under way");
  await assert.rejects(checkout.commit(), /an operator aborted it/);
});

scene("the list and a record's page stop at an open transaction, and pass over an aborted one", {}, async ({ page, url, client, open }) => {
  await fill(client, "orders", [{ value: "first" }]);
  const checkout = await openProducer(url, "checkout");
  await checkout.send("orders", 0, ...numbered(1000, () => "dropped"));
  await send(client, "orders", [{ value: "behind" }]);

  await open("/topics/orders/0/1001");
  await see(page, "This offset cannot be read yet. An open transaction of producer checkout holds back partition 0 of orders from offset 1 on.");
  await open("/topics/orders/0/1002");
  await see(page, "There is no such record yet. The next one in partition 0 of orders will have offset 1002.");
  await open("/topics/orders?from=earliest");
  await see(page, "1 record, oldest first.");
  await see(page, "Oldest first.");
  await open("/topics/orders");
  await see(page, "1 record, newest first.");

  await checkout.abort();
  await see(page, "2 records, newest first.");
  await checkout.send("orders", 0, ...numbered(150, (i) => `kept ${i}`));
  await checkout.commit();
  await checkout.send("orders", 0, ...numbered(1000, () => "dropped"));
  await checkout.abort();
  await checkout.send("orders", 0, "open");
  await see(page, "kept 149");
  await open("/topics"); // The list starts afresh, so that it has passed the aborted records before it is paused.
  await open("/topics/orders");
  await see(page, "kept 149");
  await press(page, "Load older");
  await see(page, "152 records, newest first.");
  assert.deepEqual(await values(page), ["first", "behind", ...numbered(150, (i) => `kept ${i}`)].reverse());
  await see(page, "Paused.");

  await open("/topics/orders/0/500");
  await page.getByText("The offset may be that of an aborted record").waitFor();
  await open("/topics/orders/0/2152");
  await page.getByText("This offset cannot be read yet.").waitFor();
  await checkout.commit();
  await page.locator("pre").getByText("open").waitFor();
});

const rules = rulesOf({
  app: [{ allow: ["produce"], topics: ["*"], producers: ["*"] }],
  shop: [{ allow: ["produce"], topics: ["orders"], producers: ["shop-*"] }],
});

scene("aborting and deleting follow the grants, and an abort spares the next transaction", { rules, token: tokenOf("ops"), refusals: [401] }, async ({ page, url, client, open }) => {
  await client.admin.createTopic({ name: "orders" });
  const [importer, till, other] = await Promise.all(["shop-import", "shop-till", "other"].map((name) => openProducer(url, name, tokenOf("app"))));
  await importer.commit("line 42");
  await till.send("orders", 0, "a");
  await other.send("orders", 0, "b");
  const dialog = page.getByRole("dialog");

  await open("/transactions");
  await signIn(page, tokenOf("shop"));
  await page.getByRole("button", { name: "Abort…" }).press("Enter");
  await see(page, "This needs the admin grant on producer shop-till, which token:shop does not have.");
  await page.getByLabel("Show idle names").check();
  await see(rowOf(page, "shop-import"), "7 B");
  assert.deepEqual(await page.locator("tbody td.name").allTextContents(), ["shop-till", "shop-import"]);
  await press(rowOf(page, "shop-import"), "Delete name…");
  await dialog.getByText("This deletes its checkpoint (7 B) for good.").waitFor();
  await type(dialog, "Type shop-import to confirm", "shop-import");
  await press(dialog, "Delete name");
  await see(page, "Deleted the name shop-import");
  assert.equal((await openProducer(url, "shop-import", tokenOf("app"))).checkpoint, undefined);

  await press(page, "Sign out");
  await signIn(page, tokenOf("ops"));
  await page.getByRole("link", { name: "Transactions" }).click();
  await press(rowOf(page, "shop-till"), "Abort…");
  await till.commit();
  await till.send("orders", 0, "c");
  await press(dialog, "Abort transaction");
  await page.getByText("That transaction of shop-till had already ended. Nothing was aborted.").waitFor();
  await till.commit();
});
