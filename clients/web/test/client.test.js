// What the conformance scenarios in /tests do not cover.
/* global arus, client, fate, gate, meddle, network, overhear, overhearOpens, take, until, producer, reader, consumer, seen, sends */
import { deepEqual, equal, match, ok } from "node:assert/strict";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.js")),
});

const range = (n) => Array.from({ length: n }, (_, i) => i);
const openProducer = (page, options) =>
  page.evaluate(async (options) => void (globalThis.producer = await client.producer({ topic: "t", ...options })), options);

function countCalls(page, method) {
  const calls = { total: 0 };
  page.on("request", (request) => (calls.total += Number(request.method() === "POST" && request.url().endsWith(`/${method}`))));
  return calls;
}

test("many partitions and topics share one stream, through a small window", async ({ broker, page }) => {
  broker.run("topic create a --partitions 24");
  broker.run("topic create b --partitions 8");
  const [streams, publishes] = [countCalls(page, "Subscribe"), countCalls(page, "Publish")];
  const { sent, read } = await page.evaluate(async () => {
    const reader = await client.reader({ topics: ["a", "b"], bufferBytes: 1024 });
    const sends = [];
    for (const topic of ["a", "b"]) {
      const producer = await client.producer({ topic });
      for (let n = 0; n < 500; n++) sends.push(producer.send({ key: `${n}`, value: `${n}` }).then((r) => `${topic} ${r.partition} ${r.offset} ${n}`));
    }
    const read = (await take(reader, 1000)).map((r) => `${r.topic} ${r.partition} ${r.offset} ${r.text()}`);
    return { read, sent: await Promise.all(sends) };
  });
  deepEqual(read.sort(), sent.sort());
  deepEqual([streams.total, publishes.total], [1, 32]);
});

test("partitions are added under a producer and a reader", async ({ broker, page }) => {
  broker.run("topic create t --partitions 2");
  await openProducer(page);
  await page.evaluate(async () => void (globalThis.reader = await client.reader({ topics: ["t"], from: "latest" })));
  broker.run("topic update t --partitions 7");
  const { read, placed } = await page.evaluate(async () => {
    for (let n = 0; n < 200; n++) producer.send({ key: `${n % 10}`, value: `${n}` });
    const read = (await take(reader, 200)).map((r) => ({ key: Number(r.keyText()), n: Number(r.text()), partition: r.partition }));
    const fresh = await client.producer({ topic: "t" });
    return { read, placed: await Promise.all([..."0123456789"].map(async (key) => (await fresh.send({ key })).partition)) };
  });
  for (const key of range(10)) {
    deepEqual(read.filter((r) => r.key === key), range(20).map((turn) => ({ key, n: 10 * turn + key, partition: placed[key] })));
  }
});

test("a record limit that changes fails only the records over it", async ({ broker, page }) => {
  broker.run("topic create t");
  await openProducer(page);
  const send = (sizes) => page.evaluate((sizes) => Promise.all(sizes.map((n) => fate(producer.send({ value: new Uint8Array(n) })))), sizes);
  broker.run("topic update t --max-record-bytes 1KiB");
  deepEqual(await send([1, 1025, 1024]), ["ok", "RECORD_TOO_LARGE", "ok"]);
  broker.run("topic update t --max-record-bytes 2KiB");
  deepEqual(await send([1025, 17 << 20, 1]), ["ok", "RECORD_TOO_LARGE", "ok"]);
});

test("a batch whose answer is lost is stored once", async ({ broker, page }) => {
  broker.run("topic create t");
  const offsets = await page.evaluate(async () => {
    const producer = await client.producer({ topic: "t" });
    const realFetch = fetch;
    globalThis.fetch = async (...request) => {
      globalThis.fetch = realFetch;
      await realFetch(...request);
      throw new TypeError("the answer was lost");
    };
    return [(await producer.send({ value: "a" })).offset, (await producer.send({ value: "b" })).offset];
  });
  deepEqual(offsets, [0n, 1n]);
  equal(broker.run("consume t"), "a\nb\n");
});

test("a batch in doubt is not repeated after a long sleep", async ({ broker, page }) => {
  broker.run("topic create t");
  await openProducer(page);
  const result = await page.evaluate(() => {
    const [realFetch, realNow] = [fetch, Date.now];
    globalThis.fetch = async (...request) => {
      globalThis.fetch = realFetch;
      await realFetch(...request);
      Date.now = () => realNow() + 3_600_000;
      throw new TypeError("the laptop slept");
    };
    return fate(producer.send({ value: "a" }));
  });
  equal(result, "DELIVERY_TIMEOUT?");
});

test("a batch in doubt that is repeated after its topic has grown is partitioned again", async ({ broker, page }) => {
  broker.run("topic create t");
  await openProducer(page);
  await page.exposeFunction("grow", () => broker.run("topic update t --partitions 7 --yes"));
  const [first, second] = await page.evaluate(async () => {
    const realFetch = fetch;
    globalThis.fetch = async () => {
      globalThis.fetch = realFetch;
      await globalThis.grow();
      throw new TypeError("the request was lost");
    };
    const send = async () => (await producer.send({ key: "k", value: "v" })).partition;
    return [await send(), await send()];
  });
  deepEqual([first, second !== 0], [second, true]);
});

test("with no broker the buffer stays bounded, and records fail in time", async ({ broker, page }) => {
  broker.run("topic create t");
  await openProducer(page, { bufferBytes: 30_000, deliveryTimeoutMs: 1500 });
  await broker.kill();
  const fates = await page.evaluate(async () => {
    const sends = Array.from({ length: 5 }, () => fate(producer.send({ value: new Uint8Array(10_000) })));
    await producer.ready();
    return Promise.all(sends);
  });
  deepEqual(fates, ["DELIVERY_TIMEOUT?", "DELIVERY_TIMEOUT?", "DELIVERY_TIMEOUT?", "BUFFER_FULL", "BUFFER_FULL"]);
  await broker.start();
  equal(await page.evaluate(async () => (await producer.send({ value: "back" })).offset), 0n);
});

test("a signal ends sends, a close, a reader and a consumer", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("produce t", "first\n");
  const fates = await page.evaluate(async () => {
    const controller = new AbortController();
    const { signal } = controller;
    const producer = await client.producer({ topic: "t" });
    const reader = await client.reader({ topics: ["t"], from: "latest", signal });
    let handlerSignal;
    const consumer = await client.consumer({ group: "g", topics: ["t"], signal }, (_, context) => {
      handlerSignal = context.signal;
      return new Promise(() => {});
    });
    await until(() => handlerSignal);
    const ended = [take(reader, 1), consumer.closed, producer.send({ value: "withdrawn" }, { signal })].map(fate);
    controller.abort();
    ended.push(fate(client.reader({ topics: ["t"], signal })), handlerSignal.aborted);
    await producer.send({ value: "second" });
    globalThis.producer = producer;
    return Promise.all(ended);
  });
  deepEqual(fates, ["ABORTED", "ABORTED", "ABORTED", "ABORTED", true]);
  equal(broker.run("consume t"), "first\nsecond\n");

  broker.signal("SIGSTOP");
  const away = page.waitForRequest("**/Publish");
  await page.evaluate(() => void (globalThis.sends = [fate(producer.send({ value: "away" }))]));
  await away;
  const closing = () => Promise.all([...sends, ...[producer.send({}), producer.close({ signal: AbortSignal.abort() }), producer.send({})].map(fate)]);
  deepEqual(await page.evaluate(closing), ["CLOSED?", "CLOSED", "ABORTED", "CLOSED"]);
});

test("a reader takes a silent stream for dead, and resumes where it was", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("produce t", "old\n");
  await page.evaluate(async () => {
    globalThis.seen = [];
    globalThis.reader = await client.reader({ topics: ["t"], from: "latest", onDisconnect: (error) => seen.push(error.message) });
    globalThis.sends = take(reader, 2);
  });
  broker.signal("SIGSTOP");
  await page.evaluate(() => until(() => seen.length > 0));
  match(await page.evaluate(() => seen[0]), /silent/);
  await broker.kill();
  await broker.start();
  broker.run("produce t", "a\nb\n");
  deepEqual(await page.evaluate(async () => (await sends).map((r) => r.text())), ["a", "b"]);
});

test("a reader ends when its topic is deleted, or its loop is left", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("produce t", "a\n");
  await page.evaluate(async () => {
    // More than a browser has connections, so each must have let go of its own.
    for (let n = 0; n < 8; n++) for await (const record of await client.reader({ topics: ["t"] })) if (record) break;
    globalThis.reader = await client.reader({ topics: ["t"], from: "latest" });
  });
  broker.run("topic delete t");
  broker.run("topic create t");
  equal(await page.evaluate(() => fate(take(reader, 1))), "TOPIC_NOT_FOUND");
});

test("records that retention removed are reported as a gap", async ({ broker, page }) => {
  broker.run("topic create t --segment-bytes 4KiB --retention-bytes 8KiB");
  await openProducer(page);
  const early = await page.evaluate(async () => {
    globalThis.seen = [];
    globalThis.reader = await client.reader({ topics: ["t"], bufferBytes: 1, onGap: (gap) => seen.push([gap.startOffset, gap.endOffset]) });
    await producer.send({ value: new Uint8Array(4096) });
    const [first] = await take(reader, 1); // Until the next is asked for, the window stays shut.
    for (let n = 0; n < 9; n++) await producer.send({ value: new Uint8Array(4096) });
    return first.offset;
  });
  equal(early, 0n);
  while (broker.json("topic describe t")[0].partition_status[0].start_offset < 2) await page.waitForTimeout(50);
  const [next, gaps] = await page.evaluate(async () => [(await take(reader, 1))[0].offset, seen]);
  ok(next > 1n);
  deepEqual(gaps, [[1n, next]]);
});

test("a handler rejects, or names its own delay", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("group create g --backoff 1h");
  broker.run("produce t", "bad\nlater\nlast\n");
  const story = await page.evaluate(async () => {
    const story = [];
    const consumer = await client.consumer({ group: "g", topics: ["t"] }, (record, { attempt }) => {
      story.push(`${record.text()}#${attempt}`);
      if (record.text() === "bad") throw new arus.Reject("not an order");
      if (record.text() === "later" && attempt === 1) throw new arus.RetryAfter(10);
    });
    await until(() => story.length === 4);
    await consumer.close();
    return story;
  });
  deepEqual(story, ["bad#1", "later#1", "later#2", "last#1"]);
  deepEqual(broker.json("dlq list g").map((letter) => [letter.value, letter.error]), [["bad", "Reject: not an order"]]);
  equal(broker.json("group describe g")[0].lag, 0);
});

test("a delay of two days is kept, and one that is not a number is refused", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("produce t", "later\n");
  const refusal = await page.evaluate(async () => {
    let handled = false;
    const consumer = await client.consumer({ group: "g", topics: ["t"], mode: "queue" }, () => {
      handled = true;
      throw new arus.RetryAfter(48 * 3_600_000);
    });
    await until(() => handled);
    await consumer.close();
    try {
      return new arus.RetryAfter(NaN).name;
    } catch (error) {
      return error.reason;
    }
  });
  equal(refusal, "INVALID_REQUEST");
  equal(Math.round(broker.json("group describe g")[0].partition_status[0].blocker.retry_in_seconds / 3600), 48);
});

test("a slow partition does not hold up another, and a broken stream repeats nothing", async ({ broker, page }) => {
  broker.run("topic create slow");
  broker.run("topic create fast");
  broker.run("produce slow", "s0\ns1\n");
  const story = await page.evaluate(async () => {
    const story = [];
    const slow = gate();
    const onDisconnect = () => {
      throw new Error("a fault in a callback must not end the consumer");
    };
    const options = { group: "g", topics: ["slow", "fast"], bufferBytes: 1024, onDisconnect, onReconnect: () => story.push("back") };
    const consumer = await client.consumer(options, async (record) => {
      story.push(record.text());
      if (record.text() === "s0") await slow;
    });
    await until(() => story.length === 1);
    const realFetch = fetch;
    globalThis.fetch = (url, init) => {
      if (!url.endsWith("/Control")) return realFetch(url, init);
      globalThis.fetch = realFetch;
      return Promise.reject(new TypeError("the commit was lost"));
    };
    await (await client.producer({ topic: "fast" })).send({ value: "f0" });
    await until(() => story.includes("back"));
    slow.open();
    await until(() => story.includes("s1"));
    await consumer.close();
    return story;
  });
  deepEqual(story, ["s0", "f0", "back", "s1"]);
  equal(broker.json("group describe g")[0].lag, 0);
});

test("concurrency bounds a stream group's handlers, and partitions take turns", async ({ broker, page }) => {
  broker.run("topic create t --partitions 5");
  for (const partition of range(5)) broker.run(`produce t --partition ${partition}`, "a\nb\nc\n");
  const { most, story } = await page.evaluate(async () => {
    let [running, most] = [0, 0];
    const story = [];
    const consumer = await client.consumer({ group: "g", topics: ["t"], concurrency: 2 }, async (record) => {
      most = Math.max(most, ++running);
      story.push([record.partition, record.text()]);
      await until(() => most > 1);
      await new Promise((resolve) => setTimeout(resolve));
      running--;
    });
    await until(() => story.length === 15);
    await consumer.close();
    return { most, story };
  });
  equal(most, 2);
  for (const partition of range(5)) equal(story.flatMap(([p, text]) => (p === partition ? text : [])).join(""), "abc");
  equal(broker.json("group describe g")[0].lag, 0);
});

test("a filtered reader resumes past what did not match", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("produce t --key-separator :", "ayu:first\n" + "dewi:other\n".repeat(50));
  const { first, resumesAt } = await page.evaluate(async () => {
    const net = network();
    const opens = overhearOpens();
    globalThis.reader = await client.reader({ topics: ["t"], filters: [{ key: "ayu" }] });
    const [first] = await take(reader, 1);
    globalThis.sends = take(reader, 1);
    const resumesAt = () => opens.at(-1).role.value.sources[0].offsets[0];
    // The position follows the record, so a cut may come between the two.
    while (!(resumesAt() > 1n)) {
      await new Promise((resolve) => setTimeout(resolve, 100));
      const before = opens.length;
      net.cut();
      net.mend();
      await until(() => opens.length > before);
    }
    return { first: first.text(), resumesAt: resumesAt() };
  });
  deepEqual([first, resumesAt], ["first", 51n]);
  broker.run("produce t --key-separator :", "dewi:other\nayu:second\n");
  deepEqual(await page.evaluate(async () => (await sends).map((r) => [r.offset, r.text()])), [[52n, "second"]]);
});

test("a filtered group's member commits a position only after the records before it", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("group create g --bind t --key ayu");
  broker.run("produce t --key-separator :", "dewi:other\nayu:slow\ndewi:other\ndewi:other\n");
  const [early, last] = await page.evaluate(async () => {
    const [commands, slow] = [overhear(), gate()];
    const commits = () => commands.flatMap((command) => (command.case === "commit" ? command.value.offset : []));
    const consumer = await client.consumer({ group: "g", topics: ["t"] }, () => slow);
    await new Promise((resolve) => setTimeout(resolve, 300)); // Time for a commit that must not come.
    const early = commits().filter((offset) => offset > 1n);
    slow.open();
    await until(() => commits().includes(4n));
    await consumer.close();
    return [early, commits().at(-1)];
  });
  deepEqual([early, last], [[], 4n]);
});

test("an empty pattern chooses the records that have no route", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("produce t --route orders", "routed\n");
  broker.run("produce t", "plain\n");
  equal(await page.evaluate(async () => (await take(await client.reader({ topics: ["t"], filters: [{ route: "" }] }), 1))[0].text()), "plain");
});

test("a mandatory batch that is refused after an attempt in doubt stays in doubt", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("group create g --bind t:wanted");
  await openProducer(page, { mandatory: true });
  const fates = await page.evaluate(async () => {
    const realFetch = fetch;
    let behind;
    globalThis.fetch = () => {
      globalThis.fetch = realFetch;
      behind = fate(producer.send({ route: "wanted" }));
      return Promise.reject(new TypeError("the request was lost"));
    };
    const batch = await Promise.all(["wanted", "stray"].map((route) => fate(producer.send({ route }))));
    return [...batch, await behind, await fate(producer.send({ route: "wanted" }))];
  });
  deepEqual(fates, ["OUTCOME_UNKNOWN?", "OUTCOME_UNKNOWN?", "EARLIER_BATCH_FAILED", "ok"]);
});

for (const carriedOut of [false, true]) {
  test(`commands that are ${carriedOut ? "left in doubt" : "refused"} in passing take effect once`, async ({ broker, page }) => {
    broker.run("topic create t");
    broker.run("produce t", "a\nb\nc\n");
    const { story, unmet } = await page.evaluate(async (carriedOut) => {
      const [story, planned] = [[], meddle(["commit", "fail", "leave"], carriedOut)];
      // With this session timeout, only a Leave removes the member.
      const consumer = await client.consumer({ group: "g", topics: ["t"], sessionTimeoutMs: 3_600_000 }, (record, { attempt }) => {
        story.push(`${record.text()}#${attempt}`);
        if (record.text() === "b" && attempt === 1) throw new arus.RetryAfter(0);
      });
      await until(() => story.length >= 4);
      await consumer.close();
      return { story, unmet: [...planned] };
    }, carriedOut);
    deepEqual({ story, unmet }, { story: ["a#1", "b#1", "b#2", "c#1"], unmet: [] });
    const [{ lag, members }] = broker.json("group describe g");
    deepEqual({ lag, members }, { lag: 0, members: 0 });
  });
}

test("waits stay short through restarts in a row", async ({ broker, page }) => {
  broker.run("topic create t");
  const waits = await page.evaluate(async () => {
    // Streams are refused, or cut once they are open. Short timers fire at once, and note what was asked for.
    const [waits, realFetch, realSetTimeout] = [[], fetch, setTimeout];
    let [refusals, reconnections, cut] = [0, 0];
    globalThis.fetch = (url, init) => {
      if (refusals-- > 0) return Promise.reject(new TypeError("the broker is down"));
      cut = new AbortController();
      return realFetch(url, { ...init, signal: AbortSignal.any([init.signal, cut.signal]) });
    };
    const reader = await client.reader({ topics: ["t"], onReconnect: () => reconnections++ });
    const ended = take(reader, 1);
    globalThis.setTimeout = (task, ms) => realSetTimeout(task, ms > 5 && ms <= 2000 ? (waits.push(ms), 0) : ms);
    for (let restart = 1; restart <= 3; restart++) {
      refusals = 4;
      cut.abort();
      await until(() => reconnections === restart);
    }
    reader.close();
    await ended;
    return waits;
  });
  equal(waits.length, 15);
  ok(Math.max(...waits) < 500, `${waits}`);
});

test("an evicted member joins again, and a replaced one ends", async ({ broker, page }) => {
  broker.run("topic create t");
  broker.run("produce t", "a\n");
  const story = await page.evaluate(async () => {
    const story = [];
    globalThis.consumer = await client.consumer({ group: "g", topics: ["t"], progressTimeoutMs: 500 }, async (record, { attempt, signal }) => {
      if (story.push(`${record.text()}#${attempt}`) > 1) return;
      await until(() => signal.aborted);
      story.push(signal.reason.reason);
      signal.throwIfAborted();
    });
    await until(() => story.length >= 3);
    return story.slice(0, 3);
  });
  deepEqual(story, ["a#1", "MEMBER_EVICTED", "a#1"]);
  const replaced = await page.evaluate(async () => {
    const ended = fate(consumer.closed);
    await client.consumer({ group: "g", topics: ["t"], memberId: consumer.memberId }, () => {});
    return ended;
  });
  equal(replaced, "MEMBER_REPLACED");
});

test("a leading byte order mark is text like any other", async ({ broker, page }) => {
  broker.run("topic create t");
  const text = "\uFEFFx";
  const texts = await page.evaluate(async (text) => {
    await (await client.producer({ topic: "t" })).send({ key: text, value: text, route: text, headers: [{ name: text, value: text }] });
    const [r] = await take(await client.reader({ topics: ["t"] }), 1);
    return [r.keyText(), r.text(), r.route, r.headerText(text)];
  }, text);
  deepEqual(texts, [text, text, text, text]);
});

test("mistakes get a reason, and a first failure names the address and the flag", async ({ broker, page, origin }) => {
  broker.run("topic create t");
  await openProducer(page);
  const fates = await page.evaluate(() => {
    const records = ["text", { value: {} }, { key: 1 }, { headers: { a: "b" } }, { route: "x".repeat(256) }, { producerTime: new Date(NaN) }];
    const readers = [{ topics: "t" }, { topics: ["t"], from: 3 }, { topics: ["t"], bufferBytes: 0 }];
    const filters = [{ key: "k" }, ["k"], [{ keys: "k" }], [{ key: null }], [{ route: 1 }], [{ route: "a*" }], [{ headers: { a: "b" } }]];
    const consumers = [{ mode: "fifo" }, { concurrency: 0 }, { prefetch: 10_001 }, { filters: [{ key: "k" }] }];
    const mistakes = [
      ...records.map((r) => producer.send(r)),
      ...readers.map((r) => client.reader(r)),
      ...filters.map((filters) => client.reader({ topics: ["t"], filters })),
      ...consumers.map((c) => client.consumer({ group: "g", topics: ["t"], ...c }, () => {})),
      client.consumer({ group: "g", topics: ["t"] }),
    ];
    return Promise.all([client.producer({ topic: "typo" }), ...mistakes].map(fate));
  });
  deepEqual(fates, ["TOPIC_NOT_FOUND", ...Array(21).fill("INVALID_REQUEST")]);

  await broker.kill();
  const message = await page.evaluate((url) => new arus.Client({ url }).producer({ topic: "t" }).catch((error) => error.message), broker.url);
  ok(message.includes(broker.url) && message.includes(`--cors-origin ${origin}`), message);
});
