import { create, toBinary } from "@bufbuild/protobuf";
import { type Client as RpcClient, createClient } from "@connectrpc/connect";
import type { Connection } from "./connection.js";
import { invalid } from "./errors.js";
import { AdminService } from "./gen/arus/v1/admin_pb.js";
import { checkRange } from "./options.js";

/** The calls of the broker's AdminService. Each rejects with an ArusError, and is repeated only for an expired token. */
export type Admin = RpcClient<typeof AdminService>;

/** Longer than other calls get, since some wait for a whole cluster. */
const TIMEOUT_MS = 60_000;

export function adminOf(connection: Connection): Admin {
  return createClient(AdminService, {
    async unary(method, signal, timeoutMs, extra, input) {
      try {
        toBinary(method.input, create(method.input, input)); // The transport's own failure would look like the network's.
      } catch (error) {
        throw invalid(String(error));
      }
      return connection.call(
        signal,
        (_, call) => connection.transport.unary(method, call.signal, undefined, { ...Object.fromEntries(new Headers(extra)), ...call.headers }, input),
        checkRange("timeoutMs", timeoutMs ?? TIMEOUT_MS),
      );
    },
    stream: () => Promise.reject(invalid("the admin service has no streams")),
  });
}
