// The globals of the page that the tests drive.
import * as arus from "@arusmq/client";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { ControlRequestSchema, ControlResponseSchema, SubscribeRequestSchema } from "../dist/gen/arus/v1/consume_pb.js";
import { Reason } from "../dist/gen/arus/v1/error_pb.js";

const url = new URLSearchParams(location.search).get("broker");

Object.assign(globalThis, {
  arus,
  client: new arus.Client({ url }),
  clientWith: (token) => new arus.Client({ url, token }),

  /** A promise for handlers to wait on, and the function that resolves it. */
  gate() {
    const { promise, resolve } = Promise.withResolvers();
    return Object.assign(promise, { open: resolve });
  },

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

  /** Puts a network between the page and the broker, which cut() breaks until mend(). Call it before opening a stream. */
  network() {
    const realFetch = fetch;
    let link = new AbortController();
    globalThis.fetch = (url, init) => realFetch(url, { ...init, signal: AbortSignal.any([init.signal, link.signal]) });
    return { cut: () => link.abort(new TypeError("the network is down")), mend: () => (link = new AbortController()) };
  },

  /** Returns the commands that the page sends from now on, as they leave. */
  overhear() {
    const [commands, realFetch] = [[], fetch];
    globalThis.fetch = (url, init) => {
      if (url.endsWith("/Control")) commands.push(...fromBinary(ControlRequestSchema, init.body).commands.map(({ kind }) => kind));
      return realFetch(url, init);
    };
    return commands;
  },

  /** The same for the Open of each stream. */
  overhearOpens() {
    const [opens, realFetch, envelopeBytes] = [[], fetch, 5];
    globalThis.fetch = (url, init) => {
      if (url.endsWith("/Subscribe")) opens.push(fromBinary(SubscribeRequestSchema, init.body.subarray(envelopeBytes)).open);
      return realFetch(url, init);
    };
    return opens;
  },

  async until(holds) {
    while (!holds()) await new Promise((resolve) => setTimeout(resolve, 5));
  },
});
