import { requireFeature } from "./admin.js";
import { Backoff } from "./async.js";
import { CALL_TIMEOUT_MS, type Connection } from "./connection.js";
import { abortError, ArusError, asArusError, invalid, withOutcome } from "./errors.js";
import type { Outcome } from "./gen/arus/v1/produce_pb.js";
import type { Abortable } from "./options.js";
import { MIN_BYTES_PER_MS, type Receipt } from "./producer.js";
import { type OutgoingRecord, toWire } from "./record.js";

export interface AtomicPublish extends Abortable {
  topic: string;
  /** They travel in one request, so they must fit in one batch. */
  records: readonly OutgoingRecord[];
  /** If any record matches no binding of any group, none is stored, and the call fails with UNROUTABLE. */
  mandatory?: boolean;
}

/** How long a publish is tried again while it has surely stored nothing. */
const RETRY_MS = 10_000;

/**
 * Stores records so that readers get all or none. The broker runs the transaction, so a page that closes midway holds no
 * reader back. The broker cannot recognize a repeat, so an attempt of unknown outcome is the last.
 */
export async function publishAtomically(connection: Connection, { topic, records, mandatory, signal }: AtomicPublish): Promise<Receipt[]> {
  if (!topic) throw invalid("an atomic publish needs a topic");
  if (!Array.isArray(records)) throw invalid('an atomic publish needs an array of records, such as [{ key: "k", value: "v" }]');
  const copies = records.map(toWire);
  if (copies.length === 0) return [];

  // An older broker would ignore the flag, and might store only some of the records.
  await connection.open(signal, () => requireFeature(connection, "transactions", signal));

  const request = { topic, atomic: true, mandatory: Boolean(mandatory), batch: { records: copies.map(({ wire }) => wire) } };
  const timeoutMs = CALL_TIMEOUT_MS + Math.round(copies.reduce((sum, { size }) => sum + size, 0) / MIN_BYTES_PER_MS);
  const attempt = async () => {
    if (signal?.aborted) throw abortError(signal);
    try {
      return await connection.call(signal, (rpc, call) => rpc.publish(request, call), timeoutMs);
    } catch (error) {
      throw signal?.aborted ? withOutcome(abortError(signal), true) : error;
    }
  };
  const deadline = performance.now() + RETRY_MS;
  for (const pause = new Backoff(); ; await pause.wait(signal)) {
    try {
      const { outcomes } = await connection.publishes.run(signal ?? new AbortController().signal, attempt);
      return receiptsOf(outcomes, copies.length);
    } catch (thrown) {
      const error = asArusError(thrown);
      if (!error.retryable || error.outcomeUnknown || performance.now() > deadline) throw error;
    }
  }
}

/** Returns a receipt for each record, in the order of the request. */
function receiptsOf(outcomes: Outcome[], count: number): Receipt[] {
  const receipts = new Array<Receipt>(count);
  for (const { places, result } of outcomes) {
    if (result.case !== "stored") throw withOutcome(new ArusError("INTERNAL", "the broker's answer has no offset"), true);
    const { partition, baseOffset } = result.value;
    const indexes = places.length > 0 ? places : [...receipts.keys()];
    indexes.forEach((index, n) => (receipts[index] = { partition, offset: baseOffset + BigInt(n) }));
  }
  return receipts;
}
