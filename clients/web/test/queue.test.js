// What the conformance scenarios in /tests do not cover of queue groups.
/* global arus, client, fate, gate, meddle, network, overhear, until, consumer, story, held */
import { deepEqual, equal } from "node:assert/strict";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.js")),
});

/** Makes the queue q of the topic t, with records given as KEY:VALUE. */
function fill(broker, ...records) {
  broker.run("topic create t");
  broker.run("group create q --mode queue --bind t --backoff 0s");
  broker.run("produce t --key-separator :", records.join("\n"));
}

function checkAllSettled(broker) {
  const [{ lag, members }] = broker.json("group describe q");
  deepEqual({ lag, members }, { lag: 0, members: 0 });
}

test("a consumer takes its group's mode, or insists on its own", async ({ broker, page }) => {
  fill(broker, "k:a");
  const modes = await page.evaluate(async () => {
    const modeOf = async (group, mode) => {
      const consumer = await client.consumer({ group, topics: ["t"], mode }, () => {});
      await consumer.close();
      return consumer.mode;
    };
    const found = [await modeOf("q"), await modeOf("new"), await modeOf("newer", "queue")];
    return [...found, await fate(modeOf("q", "stream")), await fate(modeOf("new", "queue"))];
  });
  deepEqual(modes, ["queue", "stream", "queue", "MODE_MISMATCH", "MODE_MISMATCH"]);
});

test("keys stay in order and in one hand, through failures and cut connections", async ({ broker, page }) => {
  const [keys, total] = [40, 2000];
  fill(broker, ...Array.from({ length: total }, (_, n) => `${n % keys}:${n}`));
  const { calls, faults, most } = await page.evaluate(
    async ([keys, total]) => {
      const [net, inHand, next, faults] = [network(), new Set(), new Map(), []];
      let [calls, done, most] = [0, 0, 0];
      const consumer = await client.consumer({ group: "q", topics: ["t"], concurrency: 16 }, async (record, { attempt }) => {
        const [key, n] = [Number(record.keyText()), Number(record.text())];
        if (inHand.has(key) || n !== (next.get(key) ?? key)) faults.push(n);
        most = Math.max(most, inHand.add(key).size);
        if (++calls % 170 === 0) {
          net.cut();
          net.mend();
        }
        await new Promise((resolve) => setTimeout(resolve, n % 3));
        inHand.delete(key);
        if (n % 10 === 0 && attempt < 3) throw new Error("not yet");
        next.set(key, n + keys);
        done++;
      });
      await until(() => done >= total);
      await consumer.close();
      return { calls, faults, most };
    },
    [keys, total],
  );
  deepEqual({ calls, faults, most }, { calls: total + (2 * total) / 10, faults: [], most: 16 });
  checkAllSettled(broker);
});

test("a handler outlives a short lease, and what waits behind it goes to another member", async ({ broker, page }) => {
  fill(broker, "a:slow", "b:b", "c:c");
  const story = await page.evaluate(async () => {
    const [story, slow, commands] = [[], gate(), overhear()];
    const options = { group: "q", topics: ["t"], prefetch: 10, onDisconnect: (error) => story.push(error.reason) };
    const first = await client.consumer({ ...options, progressTimeoutMs: 900 }, (record, { attempt }) => {
      story.push(`first ${record.text()}#${attempt}`);
      return slow;
    });
    await until(() => story.length === 1);
    const second = await client.consumer(options, (record, { attempt }) => story.push(`second ${record.text()}#${attempt}`));
    await until(() => story.length >= 3 && commands.filter((command) => command.case === "extend").length > 6);
    slow.open();
    await Promise.all([first.close(), second.close()]);
    return story;
  });
  deepEqual(story.sort(), ["first slow#1", "second b#1", "second c#1"]);
  checkAllSettled(broker);
});

test("results that come with no connection are sent on the next, and nothing is begun meanwhile", async ({ broker, page }) => {
  fill(broker, "a:good", "b:bad", "c:running", "d:waiting");
  const story = await page.evaluate(async () => {
    const [story, net, cut, back] = [[], network(), gate(), gate()];
    const options = { group: "q", topics: ["t"], concurrency: 3, prefetch: 10, onDisconnect: cut.open, onReconnect: back.open };
    const consumer = await client.consumer(options, async (record, { attempt, signal }) => {
      story.push(`${record.text()}#${attempt}`);
      await (record.text() === "running" ? back : cut);
      if (record.text() === "bad" && attempt === 1) throw new Error("not yet");
      story.push(`${record.text()} ${signal.aborted ? "lost" : "done"}`);
    });
    await until(() => story.length === 3);
    net.cut();
    await until(() => story.length === 4);
    story.push("mended");
    net.mend();
    await until(() => story.length >= 10);
    await consumer.close();
    return story;
  });
  deepEqual(story.slice(0, 5), ["good#1", "bad#1", "running#1", "good done", "mended"]);
  deepEqual(story.slice(5).sort(), ["bad done", "bad#2", "running done", "waiting done", "waiting#1"]);
  checkAllSettled(broker);
});

test("a member cut off past its session timeout aborts its handler, and runs nothing beside it", async ({ broker, page }) => {
  fill(broker, "a:a");
  const story = await page.evaluate(async () => {
    const [story, net, back] = [[], network(), gate()];
    const options = { group: "q", topics: ["t"], concurrency: 4, sessionTimeoutMs: 200, progressTimeoutMs: 900, onReconnect: back.open };
    const commands = overhear();
    const consumer = await client.consumer(options, async (record, { signal }) => {
      if (story.push(record.text()) > 1) return;
      net.cut();
      await until(() => signal.aborted);
      story.push(signal.reason.reason);
      net.mend();
      await back;
      // The record has come again, and has waited unbegun for so long that it is given back.
      commands.length = 0;
      await until(() => commands.filter((command) => command.case === "release").length > 1);
      story.push("returned");
      throw new arus.Reject("a lost record is never settled");
    });
    await until(() => story.length >= 4);
    await consumer.close();
    return story;
  });
  deepEqual(story, ["a", "NOT_ASSIGNED", "returned", "a"]);
  deepEqual(broker.json("dlq list q"), []);
  checkAllSettled(broker);
});

test("a page that is frozen past its lease is evicted, and joins again", async ({ broker, page }) => {
  fill(broker, "a:a");
  const story = await page.evaluate(async () => {
    const story = [];
    const consumer = await client.consumer({ group: "q", topics: ["t"], progressTimeoutMs: 300 }, async (record, { signal }) => {
      if (story.push(record.text()) > 1) return;
      for (const end = performance.now() + 1500; performance.now() < end; );
      await until(() => signal.aborted);
      story.push(signal.reason.reason);
    });
    await until(() => story.length >= 3);
    await consumer.close();
    return story;
  });
  deepEqual(story, ["a", "MEMBER_EVICTED", "a"]);
  checkAllSettled(broker);
});

test("a close that begins with no broker settles its records once the broker is back", async ({ broker, page }) => {
  fill(broker, "a:good", "b:bad", "c:waiting");
  await page.evaluate(async () => {
    Object.assign(globalThis, { story: [], held: gate() });
    const options = { group: "q", topics: ["t"], concurrency: 2, prefetch: 10, sessionTimeoutMs: 60_000, onDisconnect: () => story.push("gone") };
    globalThis.consumer = await client.consumer(options, async (record) => {
      story.push(record.text());
      await held;
      if (record.text() === "bad") throw new arus.Reject("not an order");
    });
    await until(() => story.length === 2);
  });
  await broker.kill();
  await page.evaluate(async () => {
    await until(() => story.length === 3);
    void consumer.close();
    held.open();
  });
  await broker.start();
  deepEqual(await page.evaluate(async () => [await fate(consumer.closed), ...story]), ["ok", "good", "bad", "gone"]);
  equal(broker.run("consume --group q"), "waiting\n");
  deepEqual(broker.json("dlq list q").map((letter) => [letter.value, letter.attempts]), [["bad", 1]]);
});

for (const carriedOut of [false, true]) {
  test(`a queue's commands that are ${carriedOut ? "left in doubt" : "refused"} in passing take effect once`, async ({ broker, page }) => {
    fill(broker, "k:a", "k:b", "k:c");
    const { story, unmet } = await page.evaluate(async (carriedOut) => {
      const [story, planned] = [[], meddle(["ack", "fail", "prefetch", "leave"], carriedOut)];
      const consumer = await client.consumer({ group: "q", topics: ["t"], sessionTimeoutMs: 3_600_000 }, (record, { attempt }) => {
        story.push(`${record.text()}#${attempt}`);
        if (record.text() === "b" && attempt === 1) throw new arus.RetryAfter(0);
      });
      await until(() => story.length >= 4);
      await consumer.close();
      return { story, unmet: [...planned] };
    }, carriedOut);
    deepEqual({ story, unmet }, { story: ["a#1", "b#1", "b#2", "c#1"], unmet: [] });
    checkAllSettled(broker);
  });
}

test("a seek under a running handler delivers its record again", async ({ broker, page }) => {
  fill(broker, "k:a", "k:b");
  await page.evaluate(async () => {
    Object.assign(globalThis, { story: [], held: gate() });
    globalThis.consumer = await client.consumer({ group: "q", topics: ["t"] }, (record) => story.push(record.text()) === 2 && held);
    await until(() => story.length === 2);
  });
  broker.run("group seek q --to earliest");
  const told = await page.evaluate(async () => {
    held.open();
    await until(() => story.length >= 4);
    await consumer.close();
    return story;
  });
  deepEqual(told, ["a", "b", "a", "b"]);
  checkAllSettled(broker);
});

for (const mode of ["queue", "stream"]) {
  test(`rejecting a record of a ${mode} group aborts its handler, and its key goes on`, async ({ broker, page }) => {
    broker.run("topic create t");
    broker.run("produce t --key-separator :", "k:a\nk:b");
    const told = await page.evaluate(async (mode) => {
      const story = [];
      const consumer = await client.consumer({ group: "q", topics: ["t"], mode }, async (record, { signal }) => {
        story.push(record.text());
        if (record.offset === 0n) await until(() => signal.aborted);
      });
      await until(() => story.length === 1);
      await client.admin.rejectRecord({ group: "q", topic: "t", partition: 0, offset: 0n });
      await until(() => story.length === 2);
      await consumer.close();
      return story;
    }, mode);
    deepEqual(told, ["a", "b"]);
    checkAllSettled(broker);
  });
}

test("a record expires, and an urgent one goes first", async ({ broker, page }) => {
  for (const topic of ["bulk", "urgent"]) broker.run(`topic create ${topic}`);
  const found = await page.evaluate(async () => {
    const bindings = [{ topic: "bulk" }, { topic: "urgent", priority: 1 }];
    await client.admin.createGroup({ name: "q", mode: 2, config: { ttl: { seconds: 3600n } }, bindings });
    const [bulk, urgent] = await Promise.all(["bulk", "urgent"].map((topic) => client.producer({ topic })));
    const bad = [{ ttlMs: 0 }, { ttlMs: NaN }, { ttlMs: "5" }, { ttlMs: 1e21 }, { headers: [{ name: "arus-ttl-ms", value: "1h" }] }];
    const fates = await Promise.all([{ value: "stale", ttlMs: 0.5 }, ...bad, { value: "plain" }].map((record) => fate(bulk.send(record))));
    await urgent.send({ value: "urgent", ttlMs: 60_000 });
    let letters = [];
    while (letters.length === 0) letters = (await client.admin.listDeadLetters({ group: "q" })).deadLetters;
    const story = [];
    const consumer = await client.consumer({ group: "q", topics: ["bulk", "urgent"], prefetch: 1 }, (record) => void story.push(record.text()));
    await until(() => story.length === 2);
    await consumer.close();
    return { fates, error: letters[0].error, story };
  });
  deepEqual(found, { fates: ["ok", ...Array(5).fill("INVALID_REQUEST"), "ok"], error: "expired after its time to live of 1ms", story: ["urgent", "plain"] });
});
