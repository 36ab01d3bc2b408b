import { ArusError } from "./errors.js";
import { type Batch, Compression } from "./gen/arus/v1/record_pb.js";

/**
 * Throws if a batch has a flag or is compressed. This library knows no flag and asks for no compression,
 * so it would give wrong records for such a batch, or none.
 */
export function checkBatches(topic: string, partition: number, batches: readonly Batch[]): void {
  const unreadable = batches.find((batch) => batch.flags !== 0 || batch.compression !== Compression.UNSPECIFIED);
  if (!unreadable) return;
  const where = `offset ${unreadable.baseOffset} of partition ${partition} of topic ${JSON.stringify(topic)}`;
  throw new ArusError("STORAGE_FAILED", `the batch at ${where} needs a newer version of this client; upgrade it`);
}
