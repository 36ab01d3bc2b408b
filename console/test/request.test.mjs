import assert from "node:assert/strict";
import { Reject } from "../../clients/web/dist/index.js";
import { scene } from "./stage.mjs";
import { assertNoMarkup, markup, press, see, type } from "./steps.mjs";

scene("a request shows its reply, or why there is none", {}, async ({ page, client, open }) => {
  await client.admin.createTopic({ name: "prices" });
  await open("/topics/prices");
  await press(page, "Send a request");
  const dialog = page.getByRole("dialog");
  await type(dialog, "Value", "tea");
  await press(dialog, "Send");
  await dialog.getByText("matches no group's binding").waitFor();

  const handled = [];
  const worker = await client.replyingConsumer({ group: "quoting", topics: ["prices"] }, (request) => {
    handled.push(request.text());
    if (request.text() !== "tea") throw new Reject(markup("error"));
    return { value: markup("value"), headers: [{ name: "currency", value: markup("header") }] };
  });
  try {
    await press(dialog, "Send");
    const reply = dialog.getByRole("region", { name: "Reply" });
    for (const name of ["value", "header"]) await see(reply, markup(name));
    await assertNoMarkup(page);
    await press(reply, "Hex");

    await type(dialog, "Value", "caviar");
    await press(dialog, "Send");
    await dialog.getByText(markup("error")).waitFor();
    await assertNoMarkup(page);
    assert.equal(await dialog.locator("pre").count(), 0);
    assert.deepEqual(handled, ["tea", "caviar"]);
  } finally {
    await worker.close();
  }

  await type(dialog, "Timeout in seconds", "1");
  await press(dialog, "Send");
  await dialog.getByText("No reply came within").waitFor();
});
