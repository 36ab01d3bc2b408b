// What the library refuses to do: read a batch that it does not understand, and send a token in the clear.
import { deepEqual, doesNotThrow, rejects, throws } from "node:assert/strict";
import { test } from "node:test";
import { create, toBinary } from "@bufbuild/protobuf";
import { SubscribeResponseSchema } from "../dist/gen/arus/v1/consume_pb.js";
import { Client } from "../dist/index.js";

/** Has every Subscribe give these events and stay open, as a newer broker might. */
function playEvents(t, kinds) {
  const frames = kinds.map((kind) => {
    const message = toBinary(SubscribeResponseSchema, create(SubscribeResponseSchema, { event: { kind } }));
    const prefix = Buffer.alloc(5);
    prefix.writeUInt32BE(message.length, 1);
    return Buffer.concat([prefix, message]);
  });
  const body = () => new ReadableStream({ start: (stream) => frames.forEach((frame) => stream.enqueue(frame)) });
  t.mock.method(globalThis, "fetch", async () => new Response(body(), { headers: { "content-type": "application/connect+proto" } }));
}

const record = { value: Uint8Array.of(1) };
const delivery = (batch) => ({ case: "delivery", value: { epoch: 1n, topic: "t", batches: [{ count: 1, ...batch }] } });
const opening = [
  { case: "opened", value: { sessionId: "s" } },
  { case: "assigned", value: { assignments: [{ epoch: 1n, topic: "t" }] } },
];
const unreadable = {
  "an unknown flag": { flags: 4, records: [record] },
  "compression that it did not ask for": { compression: 1, compressedRecords: Uint8Array.of(1) },
};
const needsUpgrade = { reason: "STORAGE_FAILED", retryable: false, message: /offset 1 .*newer version/ };

for (const [name, batch] of Object.entries(unreadable)) {
  test(`a reader stops at a batch with ${name}`, { timeout: 10_000 }, async (t) => {
    playEvents(t, [...opening, delivery({ records: [record] }), delivery({ baseOffset: 1n, ...batch }), delivery({ baseOffset: 2n, records: [record] })]);
    const reader = await new Client({ url: "http://127.0.0.1:1" }).reader({ topics: ["t"] });
    const offsets = [];
    await rejects(async () => {
      for await (const { offset } of reader) {
        offsets.push(offset);
        if (offset === 2n) return;
      }
    }, needsUpgrade);
    deepEqual(offsets, [0n]);
  });

  test(`a consumer stops at a batch with ${name}`, { timeout: 10_000 }, async (t) => {
    playEvents(t, [...opening, delivery({ baseOffset: 1n, ...batch })]);
    const handled = [];
    await rejects(async () => {
      const options = { group: "g", topics: ["t"], signal: t.signal };
      const consumer = await new Client({ url: "http://127.0.0.1:1" }).consumer(options, ({ offset }) => void handled.push(offset));
      await consumer.closed;
    }, needsUpgrade);
    deepEqual(handled, []);
  });
}

// A client connects only when it is used, so none of these addresses is dialled.
test("a token goes in the clear only to loopback, unless that is allowed", () => {
  const remote = ["http://broker.example", "HTTP://192.0.2.1:7450", "http://[2001:db8::1]", "http://127.0.0.1.example", "http://localhost.example"];
  for (const url of remote) {
    for (const token of ["sesame", () => "sesame"]) {
      throws(() => new Client({ url, token }), { reason: "INVALID_REQUEST", message: /in the clear.*allowPlaintextTokens/ }, url);
      doesNotThrow(() => new Client({ url, token, allowPlaintextTokens: true }), url);
    }
    doesNotThrow(() => new Client({ url }), url);
    doesNotThrow(() => new Client({ url, token: "" }), url);
  }
  for (const url of ["https://broker.example", "http://127.0.0.1:7450", "http://127.1.2.3", "http://LOCALHOST", "http://arus.localhost", "http://[::1]:7450"]) {
    doesNotThrow(() => new Client({ url, token: "sesame" }), url);
  }
});

test("invisible characters around a token do not count", async (t) => {
  const sent = [];
  t.mock.method(globalThis, "fetch", async (_, { headers }) => {
    sent.push(headers.get("authorization"));
    return new Response(new Uint8Array(), { headers: { "content-type": "application/proto" } });
  });
  for (const token of ["\ufeffsesame\r\n", () => "sesame\u00a0\u200b"]) await new Client({ url: "http://127.0.0.1:1", token }).admin.listTopics({});
  deepEqual(sent, ["Bearer sesame", "Bearer sesame"]);
});
