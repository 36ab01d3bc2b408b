import { deepEqual, rejects } from "node:assert/strict";
import { test } from "node:test";
import { Client } from "../dist/index.js";

test("a filter of dead letters is not sent to a broker that would ignore it", async (t) => {
  const calls = [];
  // Every reply is empty, so the broker lists no feature.
  t.mock.method(globalThis, "fetch", async (url) => {
    calls.push(String(url).split("/").at(-1));
    return new Response(new Uint8Array(), { headers: { "content-type": "application/proto" } });
  });
  const { admin } = new Client({ url: "http://127.0.0.1:1" });
  const filter = { errorForm: { case: "errorContains", value: "timeout" } };
  const refusal = { reason: "UPGRADE_REQUIRED" };
  await rejects(admin.listDeadLetters({ group: "g", filter }), refusal);
  await rejects(admin.countDeadLetters({ group: "g" }), refusal);
  await rejects(admin.redriveDeadLetters({ group: "g", selection: { filter } }), refusal);
  await rejects(admin.purgeDeadLetters({ group: "g", all: true, selection: { filter } }), refusal);
  await admin.purgeDeadLetters({ group: "g", all: true });
  deepEqual(calls, ["Metadata", "Metadata", "Metadata", "Metadata", "PurgeDeadLetters"]);
});
