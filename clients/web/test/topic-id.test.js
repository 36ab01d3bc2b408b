import { deepEqual, rejects } from "node:assert/strict";
import { test } from "node:test";
import { Client } from "../dist/index.js";

test("a topic's id is not sent to a broker that would ignore it", async (t) => {
  const calls = [];
  // Every reply is empty, so the broker lists no feature.
  t.mock.method(globalThis, "fetch", async (url) => {
    calls.push(String(url).split("/").at(-1));
    return new Response(new Uint8Array(), { headers: { "content-type": "application/proto" } });
  });
  const { admin } = new Client({ url: "http://127.0.0.1:1" });
  await rejects(admin.updateTopic({ name: "t", topicId: "id" }), { reason: "UPGRADE_REQUIRED" });
  await rejects(admin.deleteTopic({ name: "t", topicId: "id" }), { reason: "UPGRADE_REQUIRED" });
  await rejects(admin.trimTopic({ name: "t", topicId: "id" }), { reason: "UPGRADE_REQUIRED" });
  await admin.deleteTopic({ name: "t" });
  deepEqual(calls, ["Metadata", "Metadata", "Metadata", "DeleteTopic"]);
});
