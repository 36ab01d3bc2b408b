import { create } from "@bufbuild/protobuf";
import { ArusError, invalid } from "./errors.js";
import type { Delivery } from "./gen/arus/v1/consume_pb.js";
import { type Batch, type Header as WireHeader, RecordSchema, type Record as WireRecord } from "./gen/arus/v1/record_pb.js";
import { checkTtl, TTL_HEADER, ttlHeaders } from "./ttl.js";
import { checkSchedule, type Schedule, scheduleHeaders } from "./schedule.js";

/** Bytes, or text to be sent as UTF-8. */
export type Data = Uint8Array | string;

/** A record to send. An absent key or value (null or undefined) differs from an empty one. */
export interface OutgoingRecord extends Schedule {
  /** Decides the partition, and so the order. A compacted topic refuses a record with no key. */
  key?: Data | null;
  /** In a compacted topic, a record with no value is a tombstone, which deletes its key. */
  value?: Data | null;
  /** In order, with repeats allowed. At most 1,024. A value is null if it is given as null, or is empty and has isNull. */
  headers?: readonly { name: string; value: Data | null; isNull?: boolean }[];
  /** Its time to live, up to ten years. Once that has passed since its append, groups dead-letter it instead of delivering it. */
  ttlMs?: number | null;
  /** Dot-separated words that classify the record, such as "orders.eu.paid". At most 255 bytes. */
  route?: string;
  /** When it happened. The broker only stores it. */
  producerTime?: Date | null;
}

export interface Header {
  name: string;
  /** Empty if the value is null. */
  value: Uint8Array;
  /** Set only if the value is null, which Kafka's clients tell apart from an empty one. */
  isNull?: true;
}

/** A stored record. Its bytes are views of the message that brought it: copy those that you keep for long. */
export class ReceivedRecord {
  readonly topic: string;
  readonly partition: number;
  readonly offset: bigint;
  readonly key: Uint8Array | null;
  readonly value: Uint8Array | null;
  readonly headers: readonly Header[];
  readonly route: string;
  readonly producerTime: Date | null;
  /** When the broker stored it. */
  readonly time: Date;
  /** Whether it comes back from the dead letters. Its topic, partition and offset are those that it had at first. */
  readonly redriven: boolean;

  /** @internal */
  constructor(delivery: Delivery, batch: Batch, record: WireRecord, offset: bigint) {
    this.topic = delivery.topic;
    this.partition = delivery.partition;
    this.offset = delivery.sourceOffset ?? offset;
    this.key = record.key ?? null;
    this.value = record.value ?? null;
    this.headers = record.headers.map(headerOf);
    this.route = record.route;
    this.producerTime = record.producerTimeMs === undefined ? null : new Date(Number(record.producerTimeMs));
    this.time = new Date(Number(batch.appendTimeMs));
    this.redriven = delivery.sourceOffset !== undefined;
  }

  /** The value as UTF-8 text, or null if it is absent. */
  text(): string | null {
    return this.value && toText(this.value);
  }

  /** The key as UTF-8 text, or null if it is absent. */
  keyText(): string | null {
    return this.key && toText(this.key);
  }

  /** The last header of that name as UTF-8 text, or null if there is none. A null value gives "". */
  headerText(name: string): string | null {
    const header = this.headers.findLast((h) => h.name === name);
    return header ? toText(header.value) : null;
  }
}

/** @internal */
export function headerOf({ name, value, nullValue }: WireHeader): Header {
  return nullValue && value.length === 0 ? { name, value, isNull: true } : { name, value };
}

/** @internal A record with the epoch and offset that commands use for it. For a redriven record that offset is not its own. */
export interface Entry {
  record: ReceivedRecord;
  epoch: bigint;
  offset: bigint;
}

/** @internal */
export function* entriesOf(delivery: Delivery): Generator<Entry, void> {
  for (const batch of delivery.batches) {
    let offset = batch.baseOffset;
    for (const record of batch.records) {
      yield { record: new ReceivedRecord(delivery, batch, record, offset), epoch: delivery.epoch, offset };
      offset++;
    }
  }
}

const MAX_HEADERS = 1024;
const MAX_ROUTE_BYTES = 255;
/** No topic's limit is higher. */
const MAX_RECORD_BYTES = 16 << 20;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** @internal Decodes UTF-8, and keeps a leading U+FEFF. */
export function toText(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

/**
 * @internal Copies a record and measures it as a topic's limit does. It refuses a record that would make the broker
 * refuse its whole batch.
 */
export function toWire(record: OutgoingRecord): { wire: WireRecord; size: number } {
  if (typeof record !== "object" || record === null || ArrayBuffer.isView(record)) {
    throw invalid('send takes a record, such as { key: "k", value: "v" }');
  }
  const { key, value, headers: given = [], route = "", producerTime } = record;
  const headers: NonNullable<OutgoingRecord["headers"]> = isHeaderList(given) ? [...given, ...ttlHeaders(record.ttlMs), ...scheduleHeaders(record)] : given;
  if (!isHeaderList(headers)) {
    throw invalid(`the record's headers are not valid; use an array of at most ${MAX_HEADERS} { name, value }`);
  }
  if (typeof route !== "string" || byteLength(route) > MAX_ROUTE_BYTES) {
    throw invalid(`the record's route is not valid; use a string of at most ${MAX_ROUTE_BYTES} bytes`);
  }
  if (producerTime != null && !(producerTime instanceof Date && Number.isFinite(producerTime.getTime()))) {
    throw invalid("the record's producerTime is not a valid Date");
  }
  const wire = create(RecordSchema, {
    key: key == null ? undefined : toBytes("the record's key", key),
    value: value == null ? undefined : toBytes("the record's value", value),
    headers: headers.map(({ name, value, isNull }) => {
      const bytes = toBytes("the record's header value", value === null ? "" : value);
      if (name === TTL_HEADER) checkTtl(toText(bytes));
      return { name, value: bytes, nullValue: value === null || (isNull === true && bytes.length === 0) };
    }),
    route,
    producerTimeMs: producerTime == null ? undefined : BigInt(producerTime.getTime()),
  });
  checkSchedule(wire.headers);
  let size = (wire.key?.length ?? 0) + (wire.value?.length ?? 0) + byteLength(route);
  for (const h of wire.headers) size += byteLength(h.name) + h.value.length;
  if (size > MAX_RECORD_BYTES) {
    throw new ArusError("RECORD_TOO_LARGE", `the record has ${size} bytes, and no topic takes over ${MAX_RECORD_BYTES}; send less`);
  }
  return { wire, size };
}

/** @internal */
export function isHeaderList(headers: unknown): boolean {
  return Array.isArray(headers) && headers.length <= MAX_HEADERS && headers.every((h?: Partial<Header>) => typeof h?.name === "string");
}

/** @internal Copies bytes, or encodes text. */
export function toBytes(what: string, data: Data): Uint8Array {
  if (typeof data === "string") return encoder.encode(data);
  if (data instanceof Uint8Array) return new Uint8Array(data);
  throw invalid(`${what} is of type ${typeof data}; use a string, such as JSON.stringify gives, or a Uint8Array`);
}

function byteLength(text: string): number {
  return text === "" ? 0 : encoder.encode(text).length;
}
