import assert from "node:assert/strict";
import { scene } from "./stage.mjs";
import { fill, numbered, press, see, seeStat, type } from "./steps.mjs";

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
