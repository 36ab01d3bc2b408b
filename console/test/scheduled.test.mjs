import assert from "node:assert/strict";
import { scene } from "./stage.mjs";
import { assertNoMarkup, fill, markup, press, see, type } from "./steps.mjs";

const HOUR_MS = 3_600_000;

scene("scheduled records are listed by page and by key, and cancelled", {}, async ({ page, client, open }) => {
  const key = markup("key");
  const later = Array.from({ length: 55 }, (_, i) => ({ key: "budi", value: `reminder ${i}`, delayMs: (2 + i) * HOUR_MS }));
  await fill(client, "orders", [{ key, value: markup("value"), delayMs: HOUR_MS }, { key, value: "second", delayMs: HOUR_MS }, ...later]);
  const total = async () => (await client.admin.listScheduledRecords({ topic: "orders" })).total;
  const dialog = page.getByRole("dialog");

  await open("/topics/orders");
  await page.getByRole("link", { name: "Scheduled 57" }).click();
  await see(page, markup("value"));
  await assertNoMarkup(page);
  await press(page, "Later");
  await see(page, "reminder 54");
  await press(page, "Earlier");

  await press(page.getByRole("row").filter({ hasText: "second" }), "Cancel…");
  await assertNoMarkup(page);
  await press(dialog, "Cancel record");
  await page.getByText(/^Cancelled record \d+@\d+$/).waitFor();
  assert.equal(await total(), 56n);

  const search = page.getByLabel("Find a key");
  await search.fill("budi");
  await search.press("Enter");
  await press(page, "Cancel all of this key…");
  await dialog.getByText("This discards 55 scheduled records,").waitFor();
  await press(dialog, "Cancel records");
  await see(page, "No scheduled record has this key");
  assert.equal(await total(), 1n);

  await search.fill("");
  await search.press("Enter");
  await press(page, "Cancel all…");
  await type(dialog, "Type orders to confirm", "orders");
  await press(dialog, "Cancel records");
  await see(page, "No record is scheduled");
  assert.equal(await total(), 0n);
});
