import { create, type Message, toBinary } from "@bufbuild/protobuf";
import { type Client as RpcClient, createClient } from "@connectrpc/connect";
import type { Connection } from "./connection.js";
import { ArusError, invalid } from "./errors.js";
import {
  AdminService,
  type Binding,
  type CreateGroupRequest,
  type CreateTopicRequest,
  type DeleteTopicRequest,
  type ListDeadLettersRequest,
  type PurgeDeadLettersRequest,
  type RedriveDeadLettersRequest,
  type SeekGroupRequest,
  type UpdateGroupRequest,
  type UpdateTopicRequest,
} from "./gen/arus/v1/admin_pb.js";
import type { GroupConfig } from "./gen/arus/v1/group_pb.js";
import type { TopicConfig } from "./gen/arus/v1/topic_pb.js";
import { checkRange } from "./options.js";

/** The calls of the broker's AdminService. Each rejects with an ArusError, and is repeated only for an expired token. */
export type Admin = RpcClient<typeof AdminService>;

/** Admin calls get a longer timeout than others, because some wait for the whole cluster. */
const TIMEOUT_MS = 60_000;
/** These calls read a whole topic, which can take hours. Their default timeout is the longest that a timer can hold, about 25 days. */
const LONG_CALLS = new Set(["CompactTopic", "EraseKey"]);
const LONG_TIMEOUT_MS = 2 ** 31 - 1;

const setsCompaction = (config: TopicConfig | undefined) => config?.compact === true || config?.tombstoneRetention !== undefined;

/** Every broker that has "priority" also has "expiry". */
function queueFeature(config: GroupConfig | undefined, bindings: Binding[]): string | false {
  return bindings.some(({ priority }) => priority !== undefined) ? "priority" : config?.ttl !== undefined && "expiry";
}

/** Maps a call to the feature that its request needs, if any. It lists the calls with fields that an older broker would ignore. */
const NEEDS: Record<string, (request: never) => string | false> = {
  CreateTopic: ({ config }: CreateTopicRequest) => setsCompaction(config) && "compaction",
  // Every broker that has "compaction" also has "topic-id-checks".
  UpdateTopic: ({ config, topicId }: UpdateTopicRequest) => (setsCompaction(config) ? "compaction" : topicId !== "" && "topic-id-checks"),
  DeleteTopic: ({ topicId }: DeleteTopicRequest) => topicId !== "" && "topic-id-checks",
  TrimTopic: () => "trim-topic",
  CompactTopic: () => "compaction",
  EraseKey: () => "compaction",
  CreateGroup: ({ config, bindings }: CreateGroupRequest) => queueFeature(config, bindings),
  UpdateGroup: ({ config, bind }: UpdateGroupRequest) => queueFeature(config, bind),
  SeekGroup: ({ moves, count }: SeekGroupRequest) => (moves.length > 0 || count) && "seek-preview",
  RejectRecord: () => "reject-record",
  ListDeadLetters: ({ filter, pageSize, newestFirst, startOffset, keysOnly }: ListDeadLettersRequest) =>
    (filter !== undefined || pageSize !== 0 || newestFirst || startOffset !== undefined || keysOnly) && "dead-letter-search",
  CountDeadLetters: () => "dead-letter-search",
  RedriveDeadLetters: ({ selection, topicId }: RedriveDeadLettersRequest) => (selection !== undefined || topicId !== "") && "dead-letter-search",
  PurgeDeadLetters: ({ selection, topicId }: PurgeDeadLettersRequest) => (selection !== undefined || topicId !== "") && "dead-letter-search",
  ListScheduledRecords: () => "scheduling",
  CancelScheduledRecords: () => "scheduling",
  ListTransactions: () => "transactions",
  ForceAbortTransaction: () => "transactions",
};

/** Fails if a request needs a feature that the broker does not list. */
async function checkSupported(connection: Connection, method: string, request: Message, signal: AbortSignal | undefined): Promise<void> {
  const feature = NEEDS[method]?.(request as never);
  if (feature) await requireFeature(connection, feature, signal);
}

/** Fails unless the broker lists a feature. */
export async function requireFeature(connection: Connection, feature: string, signal: AbortSignal | undefined): Promise<void> {
  const { features } = await connection.call(signal, (rpc, call) => rpc.metadata({}, call));
  if (!features.includes(feature)) throw new ArusError("UPGRADE_REQUIRED", `this request needs the feature "${feature}"; upgrade every broker of the cluster`);
}

/** Calls DeleteProducer, which is for operators too, though it is not part of the AdminService. */
export async function deleteProducer(connection: Connection, name: string, signal: AbortSignal | undefined): Promise<boolean> {
  if (typeof name !== "string" || name === "") throw invalid("deleteProducer needs a name");
  await requireFeature(connection, "transactions", signal);
  const { found } = await connection.call(signal, (rpc, call) => rpc.deleteProducer({ name }, call), TIMEOUT_MS);
  return found;
}

export function adminOf(connection: Connection): Admin {
  return createClient(AdminService, {
    async unary(method, signal, timeoutMs, extra, input) {
      try {
        toBinary(method.input, create(method.input, input)); // Checked first, since the transport's own encoding error would look like a network failure.
      } catch (error) {
        throw invalid(String(error));
      }
      await checkSupported(connection, method.name, create(method.input, input), signal);
      return connection.call(
        signal,
        (_, call) => connection.transport.unary(method, call.signal, undefined, { ...Object.fromEntries(new Headers(extra)), ...call.headers }, input),
        checkRange("timeoutMs", timeoutMs ?? (LONG_CALLS.has(method.name) ? LONG_TIMEOUT_MS : TIMEOUT_MS)),
      );
    },
    stream: () => Promise.reject(invalid("the admin service has no streams")),
  });
}
