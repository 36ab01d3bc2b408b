import assert from "node:assert/strict";
import { wire } from "../../clients/web/dist/index.js";
import { scene } from "./stage.mjs";
import { fill, numbered, press, rulesOf, see, seeStat, send, signIn, tokenOf, type } from "./steps.mjs";

const topicNamed = async (client, name) => (await client.admin.describeTopic({ name })).topic;
const ageOf = (seconds, nanos = 0) => ({ rule: { case: "age", value: { seconds, nanos } } });

scene("a topic names the queue that holds it back, and the queue shows the topic once it is missing", { refusals: [404] }, async ({ page, client, open }) => {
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

scene("a topic is created with each setting, and a change sends only what was changed", { refusals: [400] }, async ({ page, client, open }) => {
  await open("/topics");
  await press(page, "New topic");
  const dialog = page.getByRole("dialog");
  await type(dialog, "Name", "orders");
  await type(dialog, "Time", "90 min");
  await dialog.getByText("More settings").click();
  await type(dialog, "Size limit", "1000001");
  await type(dialog, "Segment size", "a lot");
  await type(dialog, "Largest record", "2 KiB");
  await dialog.getByLabel("Partitioner").selectOption("java-hashcode");
  await press(dialog, "Create");
  await dialog.getByText("Segment size: “a lot” is not a size").waitFor();
  await type(dialog, "Segment size", "1 KiB");
  await press(dialog, "Create");
  await dialog.getByText("must be from 4 KiB to 1 GiB").waitFor();
  await type(dialog, "Segment size", "1 MiB");
  await press(dialog, "Create");
  await seeStat(page, "Retention", "1 h 30 min");
  const { config } = await topicNamed(client, "orders");
  assert.deepEqual(
    [config.retention.rule.value.seconds, config.retentionBytes, config.segmentBytes, config.maxRecordBytes, config.partitioner],
    [5400n, 1_000_001n, 1n << 20n, 2048, wire.Partitioner.JAVA_HASHCODE],
  );

  await page.getByRole("link", { name: "Settings" }).click();
  await press(page, "Change settings");
  assert.equal(await dialog.getByLabel("Size limit").inputValue(), "1000001 B");
  // Somebody else changes a setting that the form shows.
  await client.admin.updateTopic({ name: "orders", config: { retention: ageOf(5401n, 7) } });
  const expected = { ...(await topicNamed(client, "orders")).config, maxRecordBytes: 4096 };
  await type(dialog, "Largest record", "4 KiB");
  await press(dialog, "Save");
  await see(page, "Changed orders");
  assert.deepEqual((await topicNamed(client, "orders")).config, expected);
  await see(page, "4 KiB");
});

scene("a change that removes records or moves keys says so, and Enter does not confirm it", {}, async ({ page, client, open }) => {
  await client.admin.createTopic({ name: "orders" });
  const before = await topicNamed(client, "orders");
  await open("/topics/orders/partitions");
  await press(page, "Add partitions");
  const form = page.getByRole("dialog", { name: "Settings of orders" });
  const question = page.getByRole("dialog", { name: "Change orders?" });
  await type(form, "Partitions", "3");
  await type(form, "Size limit", "5 MiB");
  await type(form, "Time", "1h");
  await page.keyboard.press("Enter");
  for (const risk of ["from 1 to 3 partitions", "Records older than 1 h will be deleted", "A partition over 5 MiB will delete"]) await question.getByText(risk).waitFor();
  await page.keyboard.press("Enter");
  await question.waitFor({ state: "detached" });
  assert.deepEqual(await topicNamed(client, "orders"), before);

  await form.getByLabel("Keep records").selectOption("untilAcked");
  await press(form, "Save");
  await question.getByText("have all settled or passed over will be deleted").waitFor();
  assert.equal(await question.getByText("A partition over").count(), 0); // Such a topic refuses records at its limit.
  await press(question, "Change topic");
  await form.waitFor({ state: "detached" });
  const { config } = await topicNamed(client, "orders");
  assert.deepEqual([config.partitions, config.retention.rule.case, config.retentionBytes], [3, "untilAcked", 5n << 20n]);
});

scene("a dialog leaves a topic that was created again alone, and the page shows the new one", { refusals: [404] }, async ({ page, client, open }) => {
  const createAgain = async (records) => {
    await client.admin.deleteTopic({ name: "orders" });
    await fill(client, "orders", records);
    return topicNamed(client, "orders");
  };
  await fill(client, "orders", [{ value: "a" }]);
  await open("/topics/orders/settings");
  await press(page, "Change settings");
  await type(page.getByRole("dialog"), "Partitions", "2");
  await press(page, "Save");
  const question = page.getByRole("dialog", { name: "Change orders?" });
  await question.waitFor();
  const second = await createAgain([{ value: "b" }, { value: "c" }]);
  await see(page, "Topic orders was deleted and created again. This is the new one.");
  await press(question, "Change topic");
  await question.getByText("was deleted and made again").waitFor();
  assert.deepEqual(await topicNamed(client, "orders"), second);
  await press(question, "Cancel");
  await press(page.getByRole("dialog", { name: "Settings of orders" }), "Cancel");
  await seeStat(page, "Records", "2");

  const dialog = page.getByRole("dialog");
  await press(page, "Delete topic");
  await dialog.getByText("This deletes 2 records").waitFor();
  await press(dialog, "Delete topic");
  await see(dialog, "Type orders to confirm.");
  const third = await createAgain([]);
  await type(dialog, "Type orders to confirm", "orders");
  await press(dialog, "Delete topic");
  await dialog.getByText("was deleted and made again").waitFor();
  await press(dialog, "Cancel");

  await see(page, third.id);
  await press(page, "Delete topic");
  await type(dialog, "Type orders to confirm", "orders");
  await page.keyboard.press("Enter");
  await see(page, "No topics yet");
});

const viewer = rulesOf({ viewer: [{ allow: ["monitor"], topics: ["*"], groups: ["*"] }] });

scene("each control says which grant it needs, and what is deleted leaves the screen", { rules: viewer, token: tokenOf("ops"), refusals: [401, 403, 404] }, async ({ page, client, open }) => {
  const refusesWith = async (label, grant) => {
    await page.getByRole("button", { name: label, exact: true }).press("Enter");
    await see(page, `This needs the ${grant}, which token:viewer does not have.`);
    assert.equal(await page.getByRole("dialog").count(), 0);
  };
  await client.admin.createTopic({ name: "orders", config: { compact: true } });
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders" }] });
  await open("/topics");
  await signIn(page, tokenOf("viewer"));
  await refusesWith("New topic", "admin grant on a topic");
  await open("/groups");
  await refusesWith("New group", "admin grant on a group");
  await open("/groups/billing/settings");
  for (const label of ["Change settings", "Delete group", "Add binding", "Edit", "Remove"]) await refusesWith(label, "admin grant on group billing");
  await client.admin.deleteGroup({ name: "billing" });
  await page.getByText("There is no group").waitFor();
  assert.equal(await page.locator("main :is(.stats, .card, button)").count(), 0);

  await open("/topics/orders/settings");
  await refusesWith("Publish", "produce grant on topic orders");
  for (const label of ["Change settings", "Delete topic", "Erase a key…", "Compact now"]) await refusesWith(label, "admin grant on topic orders");
  await client.admin.deleteTopic({ name: "orders" });
  await page.getByText("There is no topic").waitFor();
  assert.equal(await page.locator("main :is(.stats, .card)").count(), 0);
});

scene("an offline partition is unknown and not zero, until it is back", { brokers: 3, refusals: [503] }, async ({ page, client, open, brokers, run, until }) => {
  const cellsOf = (text) => page.getByRole("row").filter({ hasText: text }).locator("td").allTextContents();
  await until(async () => (await client.admin.describeCluster({}).catch(() => undefined))?.settled);
  await client.admin.createTopic({ name: "orders", config: { partitions: 3, replicas: 1 } });
  const { partitions } = await client.admin.describeTopic({ name: "orders" });
  const [kept, lost] = [1n, 3n].map((id) => partitions.find((p) => p.replicas[0] === id).partition);
  run(["produce", "orders", "--partition", String(kept)], { input: "a\n" });
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders", start: { at: { case: "edge", value: wire.Edge.LATEST } } }] });
  run(["produce", "orders", "--partition", String(lost)], { input: "b\nc\n" });
  await brokers[2].kill();

  await open("/topics");
  await see(page, "1 offline");
  assert.equal((await cellsOf("orders"))[4], "1 + ?");
  await open("/topics/orders/partitions");
  await seeStat(page, "Records", "1 + ?");
  await seeStat(page, "Rate", "unknown");
  assert.deepEqual((await cellsOf("no leader")).slice(-3), ["unknown", "unknown", "unknown"]);
  await open("/topics/orders/settings");
  await press(page, "Delete topic");
  await page.getByText("an unknown number of records in 1 offline partition").waitFor();

  await open("/groups");
  await page.getByRole("link", { name: "billing" }).waitFor();
  assert.deepEqual((await cellsOf("billing")).slice(4, 6), ["unknown", "unknown"]);
  await open("/groups/billing");
  await seeStat(page, "Lag", "unknown");
  await see(page, "1 partition cannot be read");
  assert.equal(await page.getByText("caught up").count(), 0);
  assert.deepEqual((await cellsOf("no leader")).slice(-3), ["unknown", "unknown", "unknown"]);

  await brokers[2].start();
  await seeStat(page, "Lag", "2");
});

scene("a question about deleting counts what the broker has now, and not what the page last showed", {}, async ({ page, client, open }) => {
  await fill(client, "orders", []);
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders" }] });
  // The page's timers stand still, so it does not refresh.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
  const questions = [
    ["/topics/orders/settings", "Delete topic", "This deletes 10 records"],
    ["/groups/billing/settings", "Remove", "where it has 20 records left"],
    ["/groups/billing/settings", "Delete group", "It has 30 records left"],
  ];
  for (const [path, button, says] of questions) {
    await open(path);
    await page.getByRole("button", { name: button, exact: true }).waitFor();
    await send(client, "orders", numbered(10, () => ({ value: "v" })));
    await press(page, button);
    await page.getByRole("dialog").getByText(says).waitFor();
    await press(page.getByRole("dialog"), "Cancel");
  }
});

scene("a trim deletes the records of its preview, and no later ones", {}, async ({ page, client, open }) => {
  await fill(client, "orders", numbered(10, () => ({ value: "v" })), { partitions: 1 });
  await client.admin.createGroup({ name: "billing", bindings: [{ topic: "orders" }] });
  await open("/topics/orders/settings");
  await press(page, "Trim…");
  const form = page.getByRole("dialog", { name: "Trim orders" });
  await form.getByLabel("Delete before").selectOption("latest");
  await press(form, "Preview");
  const question = page.getByRole("dialog", { name: /^Delete records/ });
  await question.getByText("Group billing loses 10 records").waitFor();

  await send(client, "orders", [{ value: "later" }]);
  await type(question, "Type orders to confirm", "orders");
  await press(question, "Delete records");
  await see(page, "Deleted 10 records from orders");
  await seeStat(page, "Records", "1");
});
