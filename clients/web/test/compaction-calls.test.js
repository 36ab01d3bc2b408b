// What the calls of compaction, erasure and transactions do before the broker answers.
import { deepEqual, rejects } from "node:assert/strict";
import { test } from "node:test";
import { create, toBinary } from "@bufbuild/protobuf";
import { MetadataResponseSchema } from "../dist/gen/arus/v1/broker_pb.js";
import { Client } from "../dist/index.js";

const keyForm = { case: "key", value: "k" };
const methodOf = (url) => String(url).split("/").at(-1);

/** The reply of a broker with these features. It is empty for any call but Metadata. */
function replyTo(url, features) {
  const body = methodOf(url) === "Metadata" ? toBinary(MetadataResponseSchema, create(MetadataResponseSchema, { features })) : new Uint8Array();
  return new Response(body, { headers: { "content-type": "application/proto" } });
}

test("compaction is not asked of a broker that lacks it", async (t) => {
  const calls = [];
  t.mock.method(globalThis, "fetch", async (url) => {
    calls.push(methodOf(url));
    return replyTo(url, ["topic-id-checks"]);
  });
  const { admin } = new Client({ url: "http://127.0.0.1:1" });
  const refusal = { reason: "UPGRADE_REQUIRED", message: /"compaction"/ };
  for (const config of [{ compact: true }, { tombstoneRetention: {} }]) {
    await rejects(admin.createTopic({ name: "t", config }), refusal);
    await rejects(admin.updateTopic({ name: "t", topicId: "id", config }), refusal);
  }
  await rejects(admin.compactTopic({ name: "t" }), refusal);
  await rejects(admin.eraseKey({ name: "t", keyForm }), refusal);
  deepEqual(new Set(calls.splice(0)), new Set(["Metadata"]));

  await admin.createTopic({ name: "t", config: { compact: false } });
  deepEqual(calls, ["CreateTopic"]);
});

test("transactions are not asked of a broker that lacks them", async (t) => {
  const calls = new Set();
  t.mock.method(globalThis, "fetch", async (url) => {
    calls.add(methodOf(url));
    return replyTo(url, ["compaction"]);
  });
  const client = new Client({ url: "http://127.0.0.1:1" });
  const refusal = { reason: "UPGRADE_REQUIRED", message: /"transactions"/ };
  await rejects(client.publishAtomically({ topic: "t", records: [{ value: "v" }] }), refusal);
  await rejects(client.deleteProducer({ name: "p" }), refusal);
  await rejects(client.admin.listTransactions({}), refusal);
  await rejects(client.admin.forceAbortTransaction({ producer: "p" }), refusal);
  deepEqual(calls, new Set(["Metadata"]));
});

test("compacting and erasing outlast the default timeout, but not the caller's", async (t) => {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const answers = [];
  t.mock.method(globalThis, "fetch", async (url, { signal }) => {
    if (methodOf(url) === "Metadata") return replyTo(url, ["compaction"]);
    return new Promise((resolve, reject) => {
      answers.push(() => resolve(replyTo(url)));
      signal.addEventListener("abort", () => reject(signal.reason));
    });
  });
  const { admin } = new Client({ url: "http://127.0.0.1:1" });
  const calls = [
    admin.compactTopic({ name: "t" }),
    admin.eraseKey({ name: "t", keyForm }),
    admin.eraseKey({ name: "t", keyForm }, { timeoutMs: 1000 }),
    admin.listTopics({}),
  ];
  const results = Promise.allSettled(calls);
  while (answers.length < calls.length) await new Promise(setImmediate);
  t.mock.timers.tick(48 * 3_600_000);
  for (const answer of answers) answer();
  deepEqual((await results).map(({ reason }) => reason?.reason ?? "ok"), ["ok", "ok", "UNAVAILABLE", "UNAVAILABLE"]);
});

test("expiry and priority are not asked of a broker that lacks them", async (t) => {
  t.mock.method(globalThis, "fetch", async (url) => replyTo(url, ["compaction"]));
  const { admin } = new Client({ url: "http://127.0.0.1:1" });
  await rejects(admin.createGroup({ name: "q", config: { ttl: { seconds: 1n } } }), { reason: "UPGRADE_REQUIRED", message: /"expiry"/ });
  await rejects(admin.updateGroup({ name: "q", bind: [{ topic: "t", priority: 0 }] }), { reason: "UPGRADE_REQUIRED", message: /"priority"/ });
});
