// The globals of the page that client.test.js drives.
import * as arus from "@arusmq/client";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { ControlRequestSchema, ControlResponseSchema } from "../dist/gen/arus/v1/consume_pb.js";
import { Reason } from "../dist/gen/arus/v1/error_pb.js";

Object.assign(globalThis, {
  arus,
  client: new arus.Client({ url: new URLSearchParams(location.search).get("broker") }),

  /** How a promise ended, as text. */
  fate: (promise) =>
    promise.then(
      () => "ok",
      (error) => (error instanceof arus.ArusError ? error.reason + (error.outcomeUnknown ? "?" : "") : String(error)),
    ),

  /** The next n records of a reader, which stays open. */
  async take(reader, n) {
    const [records, iterator] = [[], reader[Symbol.asyncIterator]()];
    while (records.length < n) records.push((await iterator.next()).value);
    return records;
  },

  /**
   * Answers the first command of each kind as a broker does whose coordinator moves just then, before or after it is
   * carried out. Returns the kinds that are still to come.
   */
  meddle(kinds, carriedOut) {
    const [planned, realFetch] = [new Set(kinds), fetch];
    globalThis.fetch = async (url, init) => {
      const commands = url.endsWith("/Control") ? fromBinary(ControlRequestSchema, init.body).commands : [];
      if (!commands.some(({ kind }) => planned.delete(kind.case))) return realFetch(url, init);
      if (carriedOut) await realFetch(url, init);
      const error = { reason: carriedOut ? Reason.OUTCOME_UNKNOWN : Reason.UNAVAILABLE, message: "the coordinator has moved", retryable: true };
      const response = create(ControlResponseSchema, { replies: commands.map(() => ({ error })) });
      return new Response(toBinary(ControlResponseSchema, response), { headers: { "content-type": "application/proto" } });
    };
    return planned;
  },

  async until(holds) {
    while (!holds()) await new Promise((resolve) => setTimeout(resolve, 5));
  },
});
