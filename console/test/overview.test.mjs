import { scene } from "./stage.mjs";
import { fill, numbered, see, seeStat, send } from "./steps.mjs";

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
