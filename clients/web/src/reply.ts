import type { Connection } from "./connection.js";
import { asArusError } from "./errors.js";
import type { Record as WireRecord } from "./gen/arus/v1/record_pb.js";
import { type Handler, type HandlerContext, Reject } from "./handler.js";
import { type Data, type OutgoingRecord, type ReceivedRecord, toText, toWire } from "./record.js";

/** A reply's value alone, or its value and headers. Null or undefined is an empty reply. */
export type OutgoingReply = Data | Pick<OutgoingRecord, "value" | "headers"> | null | undefined;

/**
 * A {@link Handler} that returns the reply to a request. If it throws, the request is retried as usual, and its caller gets the
 * last failure. Throw {@link Reject} to fail the request at once.
 */
export type ReplyHandler = (request: ReceivedRecord, context: HandlerContext) => OutgoingReply | Promise<OutgoingReply>;

const REPLY_TO = "arus-reply-to";
/** Any producer can set the header, so it is cut to a size that a call can carry. */
const MAX_ADDRESS_BYTES = 256;

/**
 * @internal Returns a handler that sends each reply. A record that was handled is committed even if its reply cannot be
 * delivered, since another attempt would only repeat the work.
 */
export function replying(connection: Connection, handler: ReplyHandler): Handler {
  return async (request, context) => {
    const { topic, partition, offset } = request;
    const warn = (why: string) => console.warn(`arus: a reply was not delivered: ${why}`, { topic, partition, offset });
    const address = request.headers.find(({ name }) => name === REPLY_TO)?.value.slice(0, MAX_ADDRESS_BYTES);
    const reply = await handler(request, context);
    if (!address) return warn("the record is not a request");

    const message = { replyTo: toText(address), form: { case: "record", value: encode(reply) } } as const;
    const { signal } = context;
    try {
      await connection.open(signal, () => connection.call(signal, (rpc, call) => rpc.reply(message, call)));
    } catch (thrown) {
      const error = asArusError(thrown);
      if (error.reason === "RECORD_TOO_LARGE") throw rejection(error.message);
      warn(error.message);
    }
  };
}

function encode(reply: OutgoingReply): WireRecord {
  const record = reply == null || typeof reply === "string" || reply instanceof Uint8Array ? { value: reply } : reply;
  // An object with other fields was probably meant as the value, and would otherwise be sent as an empty reply.
  if (typeof record !== "object" || !("value" in record || "headers" in record)) {
    throw rejection("return a string, such as JSON.stringify gives, a Uint8Array, or { value, headers }");
  }
  try {
    return toWire({ value: record.value, headers: "headers" in record ? record.headers : undefined }).wire;
  } catch (error) {
    throw rejection(asArusError(error).message);
  }
}

function rejection(why: string): Reject {
  return new Reject(`the handler's reply cannot be sent: ${why}`);
}
