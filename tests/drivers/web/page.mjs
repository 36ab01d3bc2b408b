// The half of the driver that runs in the browser.
import { Client } from "@arusmq/client";

const producers = new Map();
const closers = new Map();
const gates = new Map();

// A call to Node is slow, so each takes all the events that came during the last.
let lines = "";
let written = Promise.resolve();

function emit(id, event, fields) {
  if (lines === "") {
    written = written.then(() => {
      const text = lines;
      lines = "";
      return globalThis.write(text);
    });
  }
  lines += JSON.stringify({ id, event, ...fields }) + "\n";
}

const describe = (error) => ({ error: error.reason ?? "", message: error.message, unknown: error.outcomeUnknown });
const fromBase64 = (text) => (text == null ? null : Uint8Array.from(atob(text), (c) => c.charCodeAt(0)));
const toBase64 = (bytes) => bytes && btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
const clientOf = ({ server }) => new Client({ url: `http://${server}` });

function outgoing({ key, value, headers, route, producer_time_ms: time }) {
  return {
    key: fromBase64(key),
    value: fromBase64(value),
    headers: headers?.map((h) => ({ name: h.name, value: fromBase64(h.value) })),
    route,
    producerTime: time == null ? null : new Date(time),
  };
}

function filterOf({ key, route, headers, any_header: anyHeader }) {
  return { key: fromBase64(key) ?? undefined, route, headers: headers?.map((h) => ({ name: h.name, value: fromBase64(h.value) })), anyHeader };
}

function contents({ value, headers }) {
  return { value: toBase64(value), headers: headers.map((h) => ({ name: h.name, value: h.isNull && h.value.length === 0 ? null : toBase64(h.value) })) };
}

function report(id, r, attempt) {
  const record = {
    key: toBase64(r.key),
    ...contents(r),
    route: r.route,
    producer_time_ms: r.producerTime?.getTime() ?? null,
  };
  emit(id, "record", { record, topic: r.topic, partition: r.partition, offset: Number(r.offset), attempt });
}

const operations = {
  async produce(command) {
    const { id, topic, compression, mandatory } = command;
    if (compression !== "none") throw new Error(`the browser client does not offer ${compression}`);
    const producer = await clientOf(command).producer({ topic, mandatory });
    producers.set(id, producer);
    closers.set(id, () => producer.close());
    emit(id, "opened");
  },

  send({ id, records }) {
    const stored = ({ partition, offset }) => ({ partition, offset: Number(offset) });
    const sends = records.map((record) => producers.get(id).send(outgoing(record)).then(stored, describe));
    Promise.all(sends).then((results) => emit(id, "sent", { results }));
  },

  request(command) {
    const { id, topic, records, timeout_ms: timeoutMs } = command;
    const client = clientOf(command);
    const calls = records.map((record) => client.request({ topic, timeoutMs, ...outgoing(record) }).then((reply) => ({ record: contents(reply) }), describe));
    Promise.all(calls).then((results) => emit(id, "replied", { results }));
  },

  async read(command) {
    const { id, topic } = command;
    const reader = await clientOf(command).reader({ topics: [topic], filters: command.filters?.map(filterOf) });
    closers.set(id, () => reader.close());
    const readAll = async () => {
      for await (const record of reader) report(id, record, 0);
    };
    readAll().catch((error) => emit(id, "failed", describe(error)));
  },

  async copy(command) {
    const { id, topic, to, count } = command;
    const client = clientOf(command);
    const producer = await client.producer({ topic: to });
    let copied = 0;
    for await (const record of await client.reader({ topics: [topic] })) {
      await producer.send({ key: record.key, value: record.value, headers: record.headers });
      if (++copied === count) break;
    }
    await producer.close();
    emit(id, "copied");
  },

  async join(command) {
    const { id, topic, group, member, hang } = command;
    const options = {
      group,
      topics: [topic],
      memberId: member,
      sessionTimeoutMs: command.session_timeout_ms,
      mode: command.mode,
      concurrency: command.concurrency || undefined,
      prefetch: command.prefetch || undefined,
    };
    const gate = new Promise((open) => gates.set(id, open));
    const consumer = await clientOf(command)[command.reply ? "replyingConsumer" : "consumer"](options, async (record, { attempt }) => {
      report(id, record, attempt);
      if (hang && record.text() === "hang") await new Promise(() => {});
      if (record.text() === "gate") await gate;
      if (record.text() === "poison") throw new Error("poisoned");
      return { value: record.text() === "large" ? new Uint8Array(2048) : record.value, headers: record.headers.filter((h) => !h.name.startsWith("arus-")) };
    });
    closers.set(id, () => consumer.close());
    consumer.closed.catch((error) => emit(id, "failed", describe(error)));
  },

  open: ({ id }) => gates.get(id)(),

  // It does not hold up the next command, which may open a gate that the close waits for.
  close({ id }) {
    Promise.resolve(closers.get(id)())
      .catch((error) => emit(id, "failed", describe(error)))
      .then(() => emit(id, "closed"));
  },
};

globalThis.flush = () => written;

globalThis.obey = async (line) => {
  const command = JSON.parse(line);
  try {
    await operations[command.op](command);
  } catch (error) {
    emit(command.id, "failed", describe(error));
  }
};
