// Tokens, their expiry and the admin calls, against a broker with access rules.
/* global arus, client, clientWith, fate, jwt, take, until, reader, breaks */
import { deepEqual, equal, match, ok } from "node:assert/strict";
import { join } from "node:path";
import { bundle } from "./browser.js";
import { stage } from "./stage.js";

const grants = [
  { to: ["login:staff"], allow: ["admin", "produce", "consume"], topics: ["*"], groups: ["*"] },
  { to: ["login:*"], allow: ["consume"], topics: ["t"], key: "{sub}" },
];
const test = stage(
  {
    "/": '<!doctype html><script type="module" src="page.js"></script>',
    "/page.js": await bundle(join(import.meta.dirname, "page.js")),
  },
  grants,
);

test("a producer, members and a reader of one key lose and repeat nothing while tokens expire", async ({ page }) => {
  const { sent, offsets, seen, breaks, attempts, lags } = await page.evaluate(async () => {
    // Every token expires with the second in which it was made.
    const [staff, ayu] = ["staff", "ayu"].map((sub) => clientWith(() => jwt(sub, 1)));
    await staff.admin.createTopic({ name: "t" });
    const [seen, breaks, attempts] = [{ reader: [], stream: [], queue: [] }, { reader: [], stream: [], queue: [] }, new Set()];
    const optionsOf = (name) => ({ topics: ["t"], onDisconnect: (why) => breaks[name].push(why.reason) });

    const reader = await ayu.reader(optionsOf("reader"));
    const reading = (async () => {
      for await (const record of reader) seen.reader.push(`${record.keyText()}:${record.text()}`);
    })();
    const join = (mode) =>
      staff.consumer({ ...optionsOf(mode), group: mode, mode }, async (record, { attempt }) => {
        attempts.add(attempt);
        seen[mode].push(`${record.keyText()}:${record.text()}`);
        // Each member holds its first record through an expiry.
        await until(() => breaks[mode].length > 0);
      });
    const members = [await join("stream"), await join("queue")];

    const [producer, sent, offsets] = [await staff.producer({ topic: "t" }), [], []];
    const send = async (key) => {
      offsets.push(Number((await producer.send({ key, value: String(sent.length) })).offset));
      sent.push(`${key}:${sent.length}`);
    };
    while (Object.values(breaks).some(({ length }) => length < 2)) for (const key of ["budi", "ayu"]) await send(key);
    await send("ayu");

    await until(() => seen.reader.includes(sent.at(-1)) && seen.stream.length >= sent.length && seen.queue.length >= sent.length);
    reader.close();
    await Promise.all([reading, producer.close(), ...members.map((member) => member.close())]);
    const { groups } = await staff.admin.listGroups({});
    return { sent, offsets, seen, breaks, attempts: [...attempts], lags: groups.map(({ lag }) => lag) };
  });
  const of = (key, records) => records.filter((record) => record.startsWith(`${key}:`));
  deepEqual(offsets, [...sent.keys()]);
  deepEqual(seen.reader, of("ayu", sent));
  deepEqual(seen.stream, sent);
  for (const key of ["ayu", "budi"]) deepEqual(of(key, seen.queue), of(key, sent));
  deepEqual(new Set(Object.values(breaks).flat()), new Set(["TOKEN_EXPIRED"]));
  deepEqual({ attempts, lags }, { attempts: [1], lags: [0n, 0n] });
});

test("a fixed token outlives a change of the rules", async ({ broker, page }) => {
  await page.evaluate(async () => {
    const staff = clientWith(await jwt("staff", 600));
    await staff.admin.createTopic({ name: "t" });
    globalThis.breaks = [];
    globalThis.reader = await staff.reader({ topics: ["t"], onDisconnect: (why) => breaks.push(why.reason) });
  });
  broker.allow(grants.slice(0, 1));
  const story = await page.evaluate(async () => {
    const next = take(reader, 1);
    await until(() => breaks.length > 0);
    await (await clientWith(await jwt("staff", 600)).producer({ topic: "t" })).send({ value: "after" });
    return [...breaks, (await next)[0].text()];
  });
  deepEqual(story, ["TOKEN_EXPIRED", "after"]);
});

test("a token that stays expired ends in an error", async ({ page }) => {
  const { fixed, lapsing, cached, sends, asked } = await page.evaluate(async () => {
    const [good, expired] = [await jwt("staff", 600), await jwt("staff", -1)];
    await clientWith(good).admin.createTopic({ name: "t", config: { partitions: 8 } });
    const failure = (promise) => promise.then(String, ({ reason, retryable, message }) => `${reason} ${retryable}: ${message}`);
    const follow = async (client) => take(await client.reader({ topics: ["t"] }), 1);

    const stale = clientWith(expired);
    const member = stale.consumer({ group: "g", topics: ["t"] }, () => {});
    const fixed = await Promise.all([member, stale.producer({ topic: "t" }), follow(stale), stale.admin.listTopics({})].map(failure));

    let [token, asked] = [good, 0];
    const forgetful = clientWith(() => token);
    const producer = await forgetful.producer({ topic: "t" });
    token = expired;
    const [lapsing, cached, ...sends] = await Promise.all([
      failure(follow(clientWith(await jwt("staff", 2)))),
      failure(follow(forgetful)),
      ...Array.from({ length: 40 }, (_, n) => fate(producer.send({ key: String(n) }))),
    ]);
    await clientWith(() => (++asked < 3 ? expired : good)).admin.listTopics({});
    return { fixed, lapsing, cached, sends, asked };
  });
  for (const error of [...fixed, lapsing]) match(error, /^TOKEN_EXPIRED false: the token has expired; give the client a fresh one/);
  match(cached, /^TOKEN_EXPIRED false: the token function has given only expired tokens/);
  deepEqual(new Set(sends), new Set(["TOKEN_EXPIRED"]));
  equal(asked, 3);
});

test("refusals are final, name their cause and never quote the token", async ({ page }) => {
  const { fates, thrown, malformed } = await page.evaluate(async () => {
    const [{ admin }, ayu] = [clientWith(await jwt("staff", 600)), clientWith(await jwt("ayu", 600))];
    for (const name of ["t", "private"]) await admin.createTopic({ name });
    const calls = {
      "no token": client.reader({ topics: ["t"] }),
      "an empty token": clientWith(() => "").admin.listTopics({}),
      "an unknown token": clientWith("0123456789abcdef").producer({ topic: "t" }),
      "another topic": ayu.reader({ topics: ["private"] }),
      "a send": ayu.producer({ topic: "t" }).then((producer) => producer.send({})),
      "a join": ayu.consumer({ group: "g", topics: ["t"] }, () => {}),
      "a deletion": ayu.admin.deleteTopic({ name: "t" }),
      "a missing topic": admin.describeTopic({ name: "missing" }),
      "a bad request": admin.createTopic({ name: "half", config: { partitions: 0.5 } }),
      "no string": clientWith(() => undefined).admin.listTopics({}),
      "a function that hangs": clientWith(() => new Promise(() => {})).admin.listTopics({}, { signal: AbortSignal.timeout(1) }),
    };
    const fates = Object.fromEntries(await Promise.all(Object.entries(calls).map(async ([name, call]) => [name, await fate(call)])));

    const cause = new Error("signed out");
    const error = await clientWith(() => Promise.reject(cause)).reader({ topics: ["t"] }).catch((error) => error);
    const attempts = ["secret\nsecret", "secret☃", "Bearer secret"].flatMap((token) => [token, () => token]);
    return {
      fates,
      thrown: [error instanceof arus.ArusError, error.reason, error.message, error.cause === cause],
      malformed: await Promise.all(attempts.map(async (token) => clientWith(token).admin.listTopics({})).map((call) => call.catch(String))),
    };
  });
  deepEqual(fates, {
    "no token": "UNAUTHENTICATED",
    "an empty token": "UNAUTHENTICATED",
    "an unknown token": "UNAUTHENTICATED",
    "another topic": "FORBIDDEN",
    "a send": "FORBIDDEN",
    "a join": "FORBIDDEN",
    "a deletion": "FORBIDDEN",
    "a missing topic": "TOPIC_NOT_FOUND",
    "a bad request": "INVALID_REQUEST",
    "no string": "INVALID_REQUEST",
    "a function that hangs": "ABORTED",
  });
  deepEqual(thrown, [true, "UNAUTHENTICATED", "the token function failed: Error: signed out", true]);
  for (const message of malformed) ok(message.includes("printable ASCII") && !message.includes("secret"), message);
});
