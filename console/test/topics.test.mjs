import { wire } from "../../clients/web/dist/index.js";
import { scene } from "./stage.mjs";
import { see, seeStat, send } from "./steps.mjs";

scene("a topic names the queue that holds it back, and the queue shows the topic once it is missing", {}, async ({ page, client, open }) => {
  await client.admin.createTopic({ name: "jobs", config: { retention: { rule: { case: "age", value: { seconds: 1n } } } } });
  await client.admin.createGroup({ name: "workers", mode: wire.GroupMode.QUEUE, bindings: [{ topic: "jobs" }] });
  await send(client, "jobs", [{ value: "job" }]);
  await open("/topics/jobs/partitions");
  await see(page, "Held back by");
  await page.getByRole("link", { name: "workers" }).click();
  await seeStat(page, "Lag", "1");

  await client.admin.deleteTopic({ name: "jobs" });
  await see(page, "Missing topics");
  await open("/groups");
  await see(page, "Topic missing");
});
