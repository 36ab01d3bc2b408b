// Compacted topics and erased keys: producing to them, and reading across the holes in their offsets.
/* global client, fate, network, overhearOpens, take, until */
import { deepEqual } from "node:assert/strict";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const test = stage({
  "/": '<!doctype html><script type="module" src="page.js"></script>',
  "/page.js": await bundle(join(import.meta.dirname, "page.js")),
});

const END = 3005;
/** What {@link makeHoles} leaves, as "OFFSET KEY VALUE". */
const KEPT = ["1000 a 999", "1001 b first", "2002 c null", "2003 d last"];

/** Makes the topic t, with holes at its start, in its middle and at its end. Returns what the admin calls reported. */
function makeHoles(page) {
  return page.evaluate(async () => {
    await client.admin.createTopic({ name: "t", config: { partitions: 1, compact: true } });
    const producer = await client.producer({ topic: "t" });
    const many = (key) => Array.from({ length: 1000 }, (_, n) => ({ key, value: `${n}` }));
    const records = [{ key: "a", value: "old" }, ...many("a"), { key: "b", value: "first" }, ...many("c"), { key: "c" }, { key: "d", value: "last" }];
    await Promise.all(records.map((record) => producer.send(record)));
    const { preview } = await client.admin.compactTopic({ name: "t", dryRun: true });
    const { partitions } = await client.admin.compactTopic({ name: "t" });

    // A topic that is not compacted any more keeps all 1,001 records for the erasure to find.
    await client.admin.updateTopic({ name: "t", config: { compact: false } });
    await Promise.all([...many("gone"), { key: "gone" }].map((record) => producer.send(record)));
    const keyForm = { case: "key", value: "gone" };
    const { topicId, records: found } = await client.admin.eraseKey({ name: "t", keyForm, dryRun: true });
    const { records: erased } = await client.admin.eraseKey({ name: "t", topicId, keyForm });
    return { replaced: preview.replaced, compactedOffset: partitions[0].compactedOffset, found, erased };
  });
}

test("a reader crosses holes with no gap, and resumes after a trailing one", async ({ page }) => {
  deepEqual(await makeHoles(page), { replaced: 2000n, compactedOffset: 2004n, found: 1001n, erased: 1001n });
  const result = await page.evaluate(async () => {
    const [net, opens, gaps] = [network(), overhearOpens(), []];
    const options = { topics: ["t"], onGap: (gap) => gaps.push(gap) };
    const show = (records) => records.map((r) => `${r.offset} ${r.keyText()} ${r.text()}`);
    const fromStart = await client.reader(options);
    const kept = show(await take(fromStart, 4));
    const inMiddleHole = await client.reader({ ...options, from: 1500n });
    const afterMiddleHole = show(await take(inMiddleHole, 2));
    inMiddleHole.close();
    const inTrailingHole = await client.reader({ ...options, from: 2500n });

    const next = Promise.all([take(fromStart, 1), take(inTrailingHole, 1)]);
    net.cut();
    net.mend();
    await until(() => opens.length === 5);
    await (await client.producer({ topic: "t" })).send({ key: "e", value: "new" });
    return { kept, afterMiddleHole, next: show((await next).flat()), gaps };
  });
  deepEqual(result, { kept: KEPT, afterMiddleHole: KEPT.slice(2), next: [`${END} e new`, `${END} e new`], gaps: [] });
});

for (const mode of ["stream", "queue"]) {
  test(`a ${mode} group crosses holes with no gap, and commits past a trailing one`, async ({ page }) => {
    await makeHoles(page);
    const result = await page.evaluate(
      async ([mode, end]) => {
        const [handled, gaps] = [[], []];
        const options = { group: "g", topics: ["t"], mode, onGap: (gap) => gaps.push(gap) };
        const consumer = await client.consumer(options, (r) => void handled.push(`${r.offset} ${r.keyText()} ${r.text()}`));
        let group;
        do group = await client.admin.describeGroup({ name: "g" });
        while (group.partitions[0].committedOffset < end);
        await consumer.close();
        return { handled, gaps, lag: group.summary.lag };
      },
      [mode, END],
    );
    deepEqual(result, { handled: KEPT, gaps: [], lag: 0n });
  });
}

test("a record with no key fails alone, whether compaction was on when the producer opened or not", async ({ page }) => {
  const result = await page.evaluate(async () => {
    const sendMixed = (producer) => {
      const sends = ["a", null, null, "", null, "b"].map((key) => producer.send({ key, value: "v" }));
      return Promise.all(sends.map((sent) => sent.then(({ offset }) => Number(offset), () => fate(sent))));
    };
    await client.admin.createTopic({ name: "t", config: { partitions: 1 } });
    const openedBefore = await client.producer({ topic: "t" });
    await client.admin.updateTopic({ name: "t", config: { compact: true } });
    const openedAfter = await client.producer({ topic: "t" });
    const whileOn = [await sendMixed(openedBefore), await sendMixed(openedAfter)];
    await client.admin.updateTopic({ name: "t", config: { compact: false } });
    return [...whileOn, await sendMixed(openedAfter)];
  });
  const refused = "BATCH_MALFORMED";
  deepEqual(result, [
    [0, refused, refused, 1, refused, 2],
    [3, refused, refused, 4, refused, 5],
    [6, 7, 8, 9, 10, 11],
  ]);
});
