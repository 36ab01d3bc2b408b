import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { FetchResponseSchema } from "../dist/gen/arus/v1/broker_pb.js";

/** Returns an encoded reply to Fetch with a flag on each batch, as a newer broker might set. */
export function withFlags(encoded) {
  const reply = fromBinary(FetchResponseSchema, encoded);
  for (const batch of reply.batches) batch.flags = 4;
  return Buffer.from(toBinary(FetchResponseSchema, reply));
}
