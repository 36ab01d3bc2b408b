import { deepEqual, equal } from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const example = join(import.meta.dirname, "../../../examples/web");
const test = stage({
  "/": readFileSync(join(example, "index.html")),
  "/style.css": readFileSync(join(example, "style.css")),
  "/dist/app.js": await bundle(join(example, "app.js")),
});

test("the example shows orders as text, and places one", async ({ broker, page }) => {
  await page.getByRole("alert").getByText("orders").waitFor(); // There is no such topic yet.
  broker.run("topic create orders");
  await page.reload();
  await page.getByRole("status").getByText("Live").waitFor();

  const markup = "<img src=x onerror=alert(1)><b>bold</b>";
  broker.run("produce orders", `${markup}\n${JSON.stringify({ customer: markup, item: { toString: 1 }, quantity: 2 })}\nnull\n`);
  await page.getByLabel("Customer").fill("Dewi");
  await page.getByRole("button").click();
  await page.getByRole("cell", { name: "Dewi" }).waitFor();

  const rows = await page.locator("tbody tr").evaluateAll((rows) => rows.map((row) => [...row.cells].slice(1).map((cell) => cell.textContent)));
  deepEqual(rows, [
    ["Dewi", "Kopi tubruk", "1", "0 · 3"],
    ["", "null", "", "0 · 2"],
    [markup, '{"toString":1}', "2", "0 · 1"],
    ["", markup, "", "0 · 0"],
  ]);
  equal(await page.locator("td *").count(), 0);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT, animations: "disabled" });

  await broker.kill();
  await page.getByRole("status").getByText("Reconnecting").waitFor();
});
